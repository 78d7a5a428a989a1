//! Turns the entries of a detached job's journal into each task's news.

use std::collections::VecDeque;

use jinni_proto::v1::{
    HostRef, JobEnding, Outcome, Task, job_summary::State, journal_entry::Entry,
};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{Error, EventKind, error::inert};

#[derive(Default)]
pub(super) struct Replay {
    /// Each piece of news, with its task's place in the input.
    pub ready: VecDeque<(u64, News)>,
    /// The unanswered tasks, if the broker sends them.
    pub tasks: FxHashMap<u64, Task>,
    pub has_ended: bool,
    /// Present if events are wanted: the tasks whose current attempts have been heard of.
    started: Option<FxHashSet<u64>>,
    released: u64,
}

pub(super) enum News {
    Event(EventKind),
    Ended(Outcome),
}

impl Replay {
    /// Without this, the only news is how each task ended.
    pub fn tell_events(&mut self) {
        self.started = Some(FxHashSet::default());
    }

    /// It fails at the end of a job that was cancelled or is broken.
    pub fn take(&mut self, entry: Entry) -> Result<(), Error> {
        match entry {
            Entry::Tasks(batch) => self.tasks.extend(batch.tasks.into_iter().map(|it| (it.id, it))),
            Entry::Released(released) => {
                let ids = std::mem::replace(&mut self.released, released)..released;
                if self.started.is_some() {
                    self.ready.extend(ids.map(|id| (id, News::Event(EventKind::Queued))));
                }
            }
            Entry::Results(results) => {
                for outcome in results.outcomes {
                    self.note_start(outcome.id, results.host.as_deref());
                    self.started.as_mut().map(|started| started.remove(&outcome.id));
                    self.ready.push_back((outcome.id, News::Ended(outcome)));
                }
            }
            Entry::Output(output) if self.started.is_some() => {
                if output.first {
                    self.note_rerun(output.task, "its host or its broker was lost");
                }
                self.note_start(output.task, output.host.as_deref());
                self.ready.extend(EventKind::of(&output).map(|it| (output.task, News::Event(it))));
            }
            Entry::Rerun(rerun) => {
                rerun.ids.iter().for_each(|id| self.note_rerun(*id, &rerun.reason))
            }
            Entry::Ending(JobEnding { detail: Some(detail), .. }) => {
                let reason = inert(&detail.waiting.join("; "));
                match detail.summary.unwrap_or_default().state() {
                    State::Ended => self.has_ended = true,
                    State::Cancelled => return Err(Error::Aborted(reason)),
                    _ => return Err(Error::Job(format!("the job is broken: {reason}"))),
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn note_start(&mut self, id: u64, host: Option<&HostRef>) {
        if let (Some(started), Some(host)) = (&mut self.started, host)
            && started.insert(id)
        {
            let host = inert(&host.name).into();
            self.ready.push_back((id, News::Event(EventKind::Started { host })));
        }
    }

    fn note_rerun(&mut self, id: u64, reason: &str) {
        if self.started.as_mut().is_some_and(|started| started.remove(&id)) {
            self.ready.push_back((id, News::Event(EventKind::Retried { reason: inert(reason) })));
        }
    }
}
