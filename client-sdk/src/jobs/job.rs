//! One job, as its broker described it.

use std::sync::Arc;

use jinni_lookup::Item;
use jinni_proto::{
    JobId,
    v1::{JobRef, JobSummary, job_summary},
};

use crate::Error;

/// A job as it was when its broker was asked. [`Jobs::find`](super::Jobs::find) asks again.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Job {
    /// Its id.
    pub id: JobId,
    /// The name of the broker that has it.
    pub broker: String,
    /// All that the broker said of it, for the `jinni` command.
    #[doc(hidden)]
    pub summary: JobSummary,
    pub(super) item: Arc<Item>,
}

/// Whether a job is going on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum State {
    /// Its tasks run, or wait for a host.
    Running,
    /// Its client is silent, or its broker's disk is full, so no more tasks start.
    Paused,
    /// It is over. Some of its tasks may have failed.
    Ended,
    /// It was cancelled, or its client left with tasks unanswered.
    Cancelled,
    /// Its client has taken it to a broker that has not answered.
    Moved,
    /// It is detached, and cannot go on, as when its files are damaged.
    Broken,
}

/// How many of a job's tasks are at each stage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// In all, as far as is known. That includes tasks that its client has yet to send.
    pub expected: u64,
    /// Waiting at the broker.
    pub queued: u64,
    /// On hosts.
    pub running: u64,
    /// Ended with an output.
    pub succeeded: u64,
    /// Ended with none. Unless the job is detached, each failed attempt counts.
    pub failed: u64,
}

impl Job {
    /// Its [name](crate::GridOptions::name).
    pub fn name(&self) -> &str {
        &self.summary.name
    }

    /// Whether its broker runs it from its own disk, so that it can be collected.
    pub fn is_detached(&self) -> bool {
        self.summary.detached
    }

    /// Whether it is going on.
    pub fn state(&self) -> State {
        match self.summary.state() {
            job_summary::State::Running => State::Running,
            job_summary::State::Paused => State::Paused,
            job_summary::State::Ended => State::Ended,
            job_summary::State::Cancelled => State::Cancelled,
            job_summary::State::Moved => State::Moved,
            job_summary::State::Broken => State::Broken,
        }
    }

    /// How far it is.
    pub fn counts(&self) -> Counts {
        let JobSummary { expected, queued, running, succeeded, failed, .. } = self.summary;
        Counts { expected, queued, running, succeeded, failed }
    }

    /// Whether it ended with no task, as a program does that only detaches another job.
    #[doc(hidden)]
    pub fn is_empty(&self) -> bool {
        !self.is_detached() && self.summary.expected == 0 && self.state() == State::Ended
    }

    pub(super) fn require_detached(&self) -> Result<(), Error> {
        let id = self.id.short();
        let error =
            || Error::Job(format!("job {id} is not detached, so its own client gets its results"));
        self.is_detached().then_some(()).ok_or_else(error)
    }

    pub(super) fn reference(&self) -> JobRef {
        JobRef { user: self.summary.user.clone(), id: self.id.to_wire() }
    }
}
