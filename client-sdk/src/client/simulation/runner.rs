//! A host's runners. They work, and keep to their fences, even while the host's process is paused.

use std::time::{Duration, Instant};

use jinni_compute::Custody;

use super::ledger::{Ending, Ledger};

/// One attempt at one task.
pub struct Runner {
    pub lane: u64,
    pub task: u64,
    pub attempt: usize,
    /// Whether its host has lent its slot, since it is stopped.
    pub is_halted: bool,
    pub length: Duration,
    /// How many times it has written, and how many of those its host has read.
    pub written: u32,
    pub read: u32,
    pub ending: Option<Ending>,
    writes: u32,
    done: Duration,
    running_since: Option<Instant>,
    /// When it stops, and when it kills itself.
    fence: [Option<Instant>; 2],
}

impl Runner {
    pub fn start(
        lane: u64,
        task: u64,
        host: usize,
        custody: &Custody,
        ledger: &mut Ledger,
    ) -> Self {
        let attempt = ledger.begin(task, host);
        let plan = &ledger.tasks[task as usize].plan;
        let mut runner = Self {
            lane,
            task,
            attempt,
            is_halted: false,
            length: plan.length,
            written: 0,
            read: 0,
            ending: None,
            writes: plan.writes,
            done: Duration::ZERO,
            running_since: None,
            fence: [None; 2],
        };
        runner.set_fence(custody);
        runner
    }

    pub fn set_fence(&mut self, custody: &Custody) {
        self.fence =
            [custody.leave(), custody.expiry()].map(|it| it.filter(|_| custody.needs_leave()));
    }

    pub fn is_running(&self) -> bool {
        self.running_since.is_some()
    }

    /// Catches up with the time. It does nothing further while its machine is paused.
    pub fn advance(&mut self, now: Instant, is_paused: bool, ledger: &mut Ledger) {
        if self.ending.is_some() {
            return;
        }
        let since = self.running_since.take();
        self.done += since.map_or(Duration::ZERO, |since| now - since);
        while self.written < self.writes && self.next_step() <= self.done {
            self.written += 1;
        }
        let [has_lapsed, has_expired] = self.fence.map(|it| it.is_some_and(|at| at <= now));
        if self.done >= self.length {
            self.ending = Some(ledger.finish(self.attempt));
        } else if has_expired && !is_paused {
            self.kill(ledger);
        } else {
            self.running_since = (!has_lapsed && !is_paused).then_some(now);
            if since.is_some() != self.is_running() {
                ledger.set_running(self.attempt, self.is_running());
            }
        }
    }

    pub fn kill(&mut self, ledger: &mut Ledger) {
        if self.ending.is_none() {
            (self.ending, self.running_since) = (Some(Ending::Killed), None);
            ledger.end(self.attempt, Ending::Killed);
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        let [leave, expiry] = self.fence;
        let Some(since) = self.running_since else {
            return expiry.filter(|_| self.ending.is_none());
        };
        [Some(since + (self.next_step() - self.done)), leave, expiry].into_iter().flatten().min()
    }

    fn next_step(&self) -> Duration {
        self.length * (self.written + 1) / (self.writes + 1)
    }
}
