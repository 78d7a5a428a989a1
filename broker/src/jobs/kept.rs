//! One detached job, as the broker's calls see it: only what is on the disk.

use std::{fs, sync::Arc};

use jinni_proto::v1::{
    FailedTask, JobDetail, JobEnding, JobPlan, JobSummary, Start, job_summary::State,
};
use tokio::sync::watch;

use super::{
    folder::{Folder, Key},
    journal::{Fault, Reader},
    ledger::Ledger,
    steward::Resumed,
    unix_nanos,
};
use crate::scheduler::shorten;

pub(super) struct Kept {
    pub key: Key,
    pub folder: Folder,
    pub standing: watch::Sender<Standing>,
    /// Why it is to be cancelled.
    pub cancellation: watch::Sender<Option<String>>,
}

#[derive(Default)]
pub(super) struct Standing {
    base: JobSummary,
    accepted_unix_nanos: u64,
    pub tally: Tally,
    /// How much of the journal is safe to read.
    pub journal_bytes: u64,
    /// Why it is paused, or broken.
    pub trouble: Option<String>,
    /// Present once it has an ending on the disk.
    pub expiry_unix_nanos: Option<u64>,
    pub is_removed: bool,
}

#[derive(Clone, Default)]
pub(super) struct Tally {
    epoch: u64,
    succeeded: u64,
    failed: u64,
    busy_nanos: u64,
    pub failures: Arc<[FailedTask]>,
}

impl Tally {
    pub fn update(&mut self, ledger: &Ledger) {
        let Ledger { epoch, succeeded, failed, busy_nanos, .. } = *ledger;
        let failures = match failed == self.failed {
            true => self.failures.clone(),
            false => ledger.failures.as_slice().into(),
        };
        *self = Self { epoch, succeeded, failed, busy_nanos, failures };
    }
}

impl Standing {
    pub fn is_running(&self) -> bool {
        self.base.state() == State::Running
    }

    /// Whether it is running, or is broken and so would be tried again at the next start.
    pub fn is_open(&self) -> bool {
        self.expiry_unix_nanos.is_none() && !self.is_removed
    }

    pub fn summary(&self) -> JobSummary {
        let (now, Tally { epoch, succeeded, failed, busy_nanos, .. }) =
            (unix_nanos(), self.tally.clone());
        let age_nanos = now.saturating_sub(self.accepted_unix_nanos);
        let is_paused = self.is_running() && self.trouble.is_some();
        JobSummary {
            state: if is_paused { State::Paused.into() } else { self.base.state },
            age_nanos,
            elapsed_nanos: if self.is_running() { age_nanos } else { self.base.elapsed_nanos },
            kept_nanos: self.expiry_unix_nanos.map(|expiry| expiry.saturating_sub(now)),
            epoch,
            succeeded,
            failed,
            busy_nanos,
            ..self.base.clone()
        }
    }

    pub fn end(&mut self, ending: &JobEnding) {
        let summary = ending.detail.as_ref().and_then(|it| it.summary.as_ref());
        let JobSummary { state, elapsed_nanos, epoch, succeeded, failed, busy_nanos, .. } =
            summary.cloned().unwrap_or_default();
        (self.base.state, self.base.elapsed_nanos) = (state, elapsed_nanos);
        self.tally = Tally { epoch, succeeded, failed, busy_nanos, failures: Arc::default() };
        (self.journal_bytes, self.trouble) = (ending.journal_bytes, None);
        self.expiry_unix_nanos = Some(ending.expiry_unix_nanos);
    }

    /// Its files stay as they are, for somebody to mend, collect from, cancel or remove.
    pub fn break_down(&mut self, reason: String) {
        tracing::error!("a detached job cannot go on: {reason}");
        self.base.set_state(State::Broken);
        (self.trouble, self.expiry_unix_nanos) = (Some(reason), None);
    }

    fn read(&mut self, folder: &Folder) -> Result<Option<Resumed>, Fault> {
        let (plan, path) = (folder.plan().inspect(|plan| self.describe(plan)), folder.journal());
        let ending = folder.ending()?;
        // It was cancelled because these files cannot be read.
        if let Some(ending) = ending.as_ref().filter(|ending| ending.journal_bytes == 0) {
            self.end(ending);
            folder.drop_inputs();
            // If they have been mended since, its results can be collected.
            if let (Ok(plan), Ok(mut journal)) = (&plan, Reader::open(&path)) {
                let _ = Ledger::new(plan).replay(&mut journal);
                self.journal_bytes = journal.offset();
            }
            return Ok(None);
        }
        let (plan, mut journal) = (plan?, Reader::open(&path)?);
        if let Some(ending) = ending {
            self.end(&ending);
            folder.drop_inputs();
            if fs::metadata(&path).map_err(Fault::at(&path))?.len() >= ending.journal_bytes {
                return Ok(None);
            }
        }
        let mut ledger = Ledger::new(&plan);
        let replayed = ledger.replay(&mut journal);
        self.tally = Tally::default();
        self.tally.update(&ledger);
        self.journal_bytes = journal.offset();
        replayed?;
        if journal.offset() < folder.floor() {
            return Err(journal.damage());
        }
        match self.base.state() {
            State::Running => Resumed::new(folder, plan, ledger, journal.offset()).map(Some),
            // Only its last seal is missing, which no sync covers.
            _ if self.has_all(folder)? => Ok(None),
            _ => Err(journal.damage()),
        }
    }

    /// Whether the journal, as read, has every outcome that the ending counts.
    fn has_all(&self, folder: &Folder) -> Result<bool, Fault> {
        let summary = folder.ending()?.and_then(|ending| ending.detail?.summary);
        let counts = summary.map(|summary| (summary.succeeded, summary.failed));
        Ok(counts == Some((self.tally.succeeded, self.tally.failed)))
    }

    fn describe(&mut self, plan: &JobPlan) {
        let Start { name, origin, .. } = plan.start.clone().unwrap_or_default();
        (self.base.name, self.base.origin) = (shorten(&name), shorten(&origin));
        (self.base.expected, self.accepted_unix_nanos) = (plan.tasks, plan.accepted_unix_nanos);
    }
}

impl Kept {
    /// Reads a job's folder, which blocks. A job that cannot be read is broken, never absent.
    pub fn load(key: Key, folder: Folder) -> (Self, Option<Resumed>) {
        let (user, id) = (key.0.to_wire(), key.1.to_wire());
        let base = JobSummary { user, id, detached: true, ..JobSummary::default() };
        let mut standing = Standing { base, accepted_unix_nanos: unix_nanos(), ..<_>::default() };
        let resumed = standing.read(&folder).unwrap_or_else(|fault| {
            standing.break_down(fault.to_string());
            None
        });
        let (standing, cancellation) = (watch::Sender::new(standing), watch::Sender::new(None));
        (Self { key, folder, standing, cancellation }, resumed)
    }

    /// All that is known without the scheduler. It blocks.
    pub fn detail(&self) -> Result<JobDetail, Fault> {
        let standing = self.standing.borrow();
        let (summary, has_ending) =
            (Some(standing.summary()), standing.expiry_unix_nanos.is_some());
        let waiting = standing.trouble.iter().cloned().collect();
        let failures = standing.tally.failures.to_vec();
        drop(standing);
        let ending = if has_ending { self.folder.ending()? } else { None };
        Ok(match ending.and_then(|ending| ending.detail) {
            Some(detail) => JobDetail { summary, ..detail },
            None => JobDetail { summary, waiting, failures, ..JobDetail::default() },
        })
    }

    /// All that is to be remembered of a broken job that has been cancelled.
    pub fn epitaph(&self, reason: String) -> JobDetail {
        let standing = self.standing.borrow();
        let summary = Some(JobSummary { state: State::Cancelled.into(), ..standing.summary() });
        let waiting = std::iter::once(reason).chain(standing.trouble.clone()).collect();
        JobDetail { summary, waiting, failures: standing.tally.failures.to_vec(), ..<_>::default() }
    }

    /// A commit is done.
    pub fn publish(&self, tally: &Tally, journal_bytes: u64) {
        self.standing.send_modify(|it| {
            (it.tally, it.journal_bytes, it.trouble) = (tally.clone(), journal_bytes, None);
        });
    }

    /// It is held up, until the next commit is done.
    pub fn report(&self, trouble: String) {
        if self.standing.borrow().trouble.is_none() {
            tracing::warn!("job {} is paused: {trouble}", self.key.1.short());
        }
        self.standing.send_modify(|standing| standing.trouble = Some(trouble));
    }
}
