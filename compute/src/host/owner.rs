//! What a host's owner can see and change while it runs.

use std::time::{Duration, Instant};

use jinni_proto::{Attributes, JobId, UserId};

use super::{Host, LaneKey};
use crate::runner::Runner;

/// What a host offers from now on.
#[derive(Clone, Debug)]
pub struct Adjustment {
    /// How many tasks run at once.
    pub slots: u32,
    /// All its attributes, which say how much it has of each resource.
    pub attributes: Attributes,
    /// Whether it starts nothing.
    pub is_paused: bool,
}

/// What a host is doing.
#[derive(Clone, Debug, Default)]
pub struct Survey {
    /// The tasks that have started.
    pub running: Vec<RunningTask>,
    /// How long it has had no task, whether running or waiting; zero if it has one.
    pub idle: Duration,
}

/// A task that has started.
#[derive(Clone, Debug)]
pub struct RunningTask {
    /// The job that it is part of.
    pub job: Option<JobId>,
    /// Whose it is.
    pub user: UserId,
    /// Its place in its map, from 0.
    pub task: u64,
    /// How long it has run.
    pub elapsed: Duration,
    /// How many slots it takes up; 0 while it waits for other tasks or for its client.
    pub slots: usize,
    /// Whether it is a command.
    pub is_command: bool,
}

impl Host {
    pub(super) fn adjust(&mut self, Adjustment { slots, attributes, is_paused }: Adjustment) {
        (self.options.slots, self.surroundings.attributes, self.is_paused) =
            (slots, attributes, is_paused);
        self.broadcast(&self.welcome(false));
        for (key, lane) in &mut self.lanes {
            lane.code.cores = lane.policy.width(slots as usize);
            for runner in self.runners.values_mut().filter(|runner| runner.lane == Some(*key)) {
                lane.put_back(runner.revoke());
            }
        }
        for key in self.lanes.keys().copied().collect::<Vec<_>>() {
            self.wake(key);
            self.return_misfits(key);
        }
    }

    /// Gives back a lane's tasks if they cannot start here, and would wait at the head of the line.
    pub(super) fn return_misfits(&mut self, key: LaneKey) {
        let (slots, attributes) = (self.options.slots as usize, &self.surroundings.attributes);
        let Some(lane) = self.lanes.get(&key) else { return };
        if self.is_paused || lane.policy.shortfall(slots, attributes).is_some() {
            self.return_unstarted(key);
        }
    }

    pub(super) fn survey(&self, now: Instant) -> Survey {
        let describe = |runner: &Runner| {
            Some(RunningTask {
                job: JobId::from_wire(&runner.policy.root).ok(),
                user: runner.code.user,
                task: runner.current_task()?,
                elapsed: now - runner.last_progress,
                slots: runner.slots(),
                is_command: runner.policy.command,
            })
        };
        let has_work = self.runners.values().any(|runner| runner.lane.is_some())
            || self
                .lanes
                .values()
                .any(|it| it.queue.len() + it.arriving.len() > 0 || it.owes_results());
        Survey {
            running: self.runners.values().filter_map(describe).collect(),
            idle: if has_work { Duration::ZERO } else { now - self.last_busy },
        }
    }
}
