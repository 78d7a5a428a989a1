//! Keeps a host's slots full: which lane gets a free one, which runner serves it, and when
//! runners give tasks back or end.

use std::time::{Duration, Instant};

use super::{Host, LaneKey, RunnerId};
use crate::{family, lane::FEED, process::Reporter, runner::Runner};

const IDLE_LIFETIME: Duration = Duration::from_secs(60);
const IDLE_RUNNERS_PER_SLOT: usize = 2;
const START_TIMEOUT: Duration = Duration::from_secs(30);
const SLOW_REVIEW: Duration = Duration::from_secs(2);

impl Host {
    pub(super) fn tend_slots(&mut self, now: Instant) {
        if self.next_review.take_if(|at| *at <= now).is_some() {
            self.review(now);
        }
        self.fill_free_slots(now);
        self.top_up(now);
        if !self.runners.is_empty() {
            let has_queue = self.runners.values().any(|runner| runner.load() > 1);
            let due = now + if has_queue { FEED } else { SLOW_REVIEW };
            self.next_review = Some(self.next_review.map_or(due, |at| at.min(due)));
        }
    }

    /// Moves a lane's unstarted tasks from its runners back to its queue.
    pub(super) fn revoke(&mut self, key: LaneKey) {
        let Some(lane) = self.lanes.get_mut(&key) else { return };
        for runner in self.runners.values_mut().filter(|runner| runner.lane == Some(key)) {
            lane.put_back(runner.revoke());
        }
        self.wake(key);
    }

    fn free_slots(&self) -> usize {
        let busy = self.runners.values().filter(|runner| runner.takes_slot()).count();
        (self.options.slots as usize).saturating_sub(busy)
    }

    fn fill_free_slots(&mut self, now: Instant) {
        self.turns.retain(|key| self.lanes.get(key).is_some_and(|lane| lane.is_runnable()));
        let mut free = self.free_slots();
        while free > 0
            && let Some(key) = self.turns.pop_front()
        {
            let id = match self.runner_for(key, now) {
                Ok(id) => id,
                Err(cause) => {
                    self.refuse(key, format!("the program does not start there: {cause}"));
                    continue;
                }
            };
            if let (Some(lane), Some(runner)) =
                (self.lanes.get_mut(&key), self.runners.get_mut(&id))
            {
                let count = lane.depth().min(lane.queue.len().div_ceil(free));
                (runner.lane, runner.last_lane) = (Some(key), Some(key));
                runner.feed(lane.queue.drain(..count), now);
                self.turns.extend(lane.is_runnable().then_some(key));
            }
            free -= 1;
        }
    }

    /// Keeps runners from running dry, unless another lane is waiting for their slots.
    fn top_up(&mut self, now: Instant) {
        let (1, Some(&key)) = (self.turns.len(), self.turns.front()) else { return };
        let Some(lane) = self.lanes.get_mut(&key) else { return };
        let depth = lane.depth();
        let share = lane.queue.len().div_ceil(self.options.slots as usize);
        for runner in self.runners.values_mut().filter(|runner| runner.lane == Some(key)) {
            let count = depth.saturating_sub(runner.load()).min(share).min(lane.queue.len());
            runner.feed(lane.queue.drain(..count), now);
        }
    }

    /// The warmest idle runner with the lane's code, or else a new one.
    fn runner_for(&mut self, key: LaneKey, now: Instant) -> std::io::Result<RunnerId> {
        let lane = &self.lanes[&key];
        let idle = self.runners.iter().filter(|(_, it)| it.lane.is_none() && it.code == lane.code);
        if let Some((id, _)) = idle.max_by_key(|(_, runner)| runner.last_progress) {
            return Ok(*id);
        }
        self.runners_started += 1;
        let id = RunnerId(self.runners_started);
        let reporter = Reporter { runner: id, events: self.events.clone() };
        let runner = Runner::start(lane, &self.store, &self.options, reporter, now)?;
        self.retire_idle(now);
        self.runners.insert(id, runner);
        Ok(id)
    }

    fn review(&mut self, now: Instant) {
        let has_free_slot = self.free_slots() > 0;
        let (mut clogged, mut stillborn) = (Vec::new(), Vec::new());
        for runner in self.runners.values() {
            let Some(key) = runner.lane else { continue };
            let silence = now - runner.last_progress;
            let is_wanted = has_free_slot || self.turns.iter().any(|other| *other != key);
            let is_slow = silence >= FEED || runner.load() > 2 * self.lanes[&key].depth();
            if !runner.is_ready && silence > START_TIMEOUT {
                stillborn.push(key);
            } else if runner.is_ready && runner.load() > 1 && is_slow && is_wanted {
                clogged.push(key);
            }
        }
        clogged.into_iter().for_each(|key| self.revoke(key));
        for key in stillborn {
            self.runners.retain(|_, runner| runner.is_ready || runner.lane != Some(key));
            self.refuse(key, format!("the program did not start there within {START_TIMEOUT:?}"));
        }
        self.retire_idle(now);
        self.retire_littered();
    }

    /// Ends idle runners whose tasks left processes running, once those tasks' lane has closed.
    fn retire_littered(&mut self) {
        self.runners.retain(|_, runner| {
            runner.last_lane.take_if(|key| !self.lanes.contains_key(key)).is_none()
                || family::descendants(runner.process).next().is_none()
        });
    }

    fn retire_idle(&mut self, now: Instant) {
        let idle = self.runners.iter().filter(|(_, runner)| runner.lane.is_none());
        let mut idle: Vec<_> = idle.map(|(id, runner)| (now - runner.last_progress, *id)).collect();
        idle.sort_unstable_by_key(|(time, _)| *time);
        let most = IDLE_RUNNERS_PER_SLOT * self.options.slots as usize;
        for (warmer, (time, id)) in idle.into_iter().enumerate() {
            if warmer >= most || time > IDLE_LIFETIME {
                self.runners.remove(&id);
            }
        }
    }
}
