//! What each job that a user started has of the grid, however deep its tasks nest, and its past.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use jinni_proto::{
    JobId, UserId,
    v1::{FailedTask, Start, Stint, job_summary::State},
};
use rustc_hash::FxHashMap;

/// A client chooses its job's id, and so cannot be trusted to keep off another user's.
pub(super) type Root = (UserId, JobId);

const ENDED_JOBS: usize = 100;
const SPANS: usize = 2000;
const FAILURES: usize = 50;
const OUTPUT_BYTES: usize = 64 << 10;
const TEXT_CHARS: usize = 2000;
/// Shorter tasks that follow each other on a host share a span, up to `LONGEST_RUN`.
const SHORT_SPAN: Duration = Duration::from_millis(50);
const LONGEST_RUN: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Accounts {
    all: FxHashMap<Root, Account>,
    /// Those with no stream or lane, the oldest first.
    ended: VecDeque<Root>,
    /// The tasks answered and the time taken by each user's jobs that are forgotten.
    pub forgotten: FxHashMap<UserId, (u64, Duration)>,
    pub turns_taken: u64,
}

pub(super) struct Account {
    /// Empty if its client is on another broker, and only its tasks have come here.
    pub name: String,
    pub origin: String,
    pub epoch: u64,
    pub started: Instant,
    pub ended: Option<(State, Instant)>,
    /// The work that hosts hold for it.
    pub backlog: Duration,
    /// `turns_taken` when it was last served.
    pub last_turn: u64,
    pub history: History,
    /// Why somebody has cancelled it, if anybody has.
    pub cancellation: Option<String>,
    /// How many tasks its client has yet to run straight on hosts.
    pub bypassing: u64,
    /// How many streams and lanes it has.
    parts: usize,
}

#[derive(Default)]
pub(super) struct History {
    pub succeeded: u64,
    pub failed: u64,
    pub busy: Duration,
    pub hosts: FxHashMap<String, HostTally>,
    pub timeline: VecDeque<Stint>,
    /// How many spans have left the front of `timeline`.
    spans_dropped: usize,
    pub failures: VecDeque<FailedTask>,
    pub output: VecDeque<u8>,
    pub output_offset: u64,
}

#[derive(Default)]
pub(super) struct HostTally {
    pub succeeded: u64,
    pub failed: u64,
    /// The number of the span that its short tasks are added to.
    run: Option<usize>,
}

impl Accounts {
    pub fn get(&self, root: Root) -> Option<&Account> {
        self.all.get(&root)
    }

    pub fn get_mut(&mut self, root: Root) -> Option<&mut Account> {
        self.all.get_mut(&root)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Root, &Account)> {
        self.all.iter().map(|(root, account)| (*root, account))
    }

    /// A stream or a lane of this job has opened.
    pub fn enter(&mut self, root: Root, now: Instant) -> &mut Account {
        let account = self.all.entry(root).or_insert_with(|| {
            let (name, origin, epoch, backlog, last_turn, history, parts) = Default::default();
            Account {
                name,
                origin,
                epoch,
                started: now,
                ended: None,
                bypassing: 0,
                cancellation: None,
                backlog,
                last_turn,
                history,
                parts,
            }
        });
        if account.parts == 0 {
            self.ended.retain(|other| *other != root);
        }
        account.parts += 1;
        account
    }

    /// One has closed. The client's own stream says how the job ended.
    pub fn leave(&mut self, root: Root, state: Option<State>, now: Instant) {
        let Some(account) = self.all.get_mut(&root) else { return };
        account.parts -= 1;
        account.bypassing *= u64::from(state.is_none());
        account.ended = state.map(|state| (state, now)).or(account.ended);
        if account.parts == 0 {
            self.ended.push_back(root);
        }
        if self.ended.len() > ENDED_JOBS
            && let Some((root, Account { history, .. })) =
                self.ended.pop_front().and_then(|it| self.all.remove_entry(&it))
        {
            let (answered, busy) = self.forgotten.entry(root.0).or_default();
            *answered += history.succeeded + history.failed;
            *busy = busy.saturating_add(history.busy);
        }
    }
}

impl Account {
    pub fn describe(&mut self, start: &Start) {
        (self.name, self.origin) = (shorten(&start.name), shorten(&start.origin));
        (self.epoch, self.ended) = (start.epoch, None);
    }
}

impl History {
    pub fn note_failure(&mut self, task: u64, host: &str, message: &str) {
        self.failed += 1;
        self.failures.drain(..self.failures.len().saturating_sub(FAILURES - 1));
        self.failures.push_back(FailedTask { task, host: host.into(), message: shorten(message) });
    }

    /// Notes tasks that ran one after another, and have just ended. Failures are noted apart too.
    pub fn note_run(
        &mut self,
        host: &str,
        [succeeded, failed]: [u64; 2],
        took: Duration,
        end: Duration,
    ) {
        self.succeeded += succeeded;
        let tally = match self.hosts.get_mut(host) {
            Some(tally) => tally,
            None => self.hosts.entry(host.into()).or_default(),
        };
        tally.succeeded += succeeded;
        tally.failed += failed;
        let [start_nanos, end_nanos] =
            [end.saturating_sub(took), end].map(|it| it.as_nanos() as u64);
        let place = tally
            .run
            .filter(|_| took < SHORT_SPAN)
            .and_then(|it| it.checked_sub(self.spans_dropped));
        if let Some(run) = place.and_then(|place| self.timeline.get_mut(place))
            && start_nanos < run.end_nanos + SHORT_SPAN.as_nanos() as u64
            && end_nanos < run.start_nanos + LONGEST_RUN.as_nanos() as u64
        {
            (run.end_nanos, run.succeeded, run.failed) =
                (end_nanos, run.succeeded + succeeded, run.failed + failed);
            return;
        }
        tally.run = (took < SHORT_SPAN).then_some(self.spans_dropped + self.timeline.len());
        self.timeline.push_back(Stint {
            host: host.into(),
            start_nanos,
            end_nanos,
            succeeded,
            failed,
        });
        if self.timeline.len() > SPANS {
            self.timeline.pop_front();
            self.spans_dropped += 1;
        }
    }

    pub fn note_output(&mut self, data: &[u8]) {
        self.output.extend(data);
        let excess = self.output.len().saturating_sub(OUTPUT_BYTES);
        self.output.drain(..excess);
        self.output_offset += excess as u64;
    }
}

pub(crate) fn shorten(text: &str) -> String {
    text.chars().take(TEXT_CHARS).collect()
}
