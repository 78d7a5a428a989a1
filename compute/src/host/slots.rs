//! Keeps a host's slots full: which lane gets a free one, and which runner serves it.

use std::{
    io,
    time::{Duration, Instant},
};

use jinni_proto::{capacity, v1::Policy};

use super::{Host, LaneKey, RunnerId};
use crate::{gpus::Gpus, lane::Lane, reader::Reporter, runner::Runner};

/// Each task that waits for children keeps a process. Past this many at one depth, no more of that
/// depth start. Deeper ones still do, so the waiting always ends.
const SUSPENDED_PER_SLOT: usize = 8;
/// A lane that has waited this long goes ahead of other jobs' lanes that are only deeper.
const NEGLECT: Duration = Duration::from_millis(50);

impl Host {
    pub(super) fn tend_slots(&mut self, now: Instant) {
        if self.next_review.take_if(|at| *at <= now).is_some() {
            self.review(now);
        }
        self.turns.retain(|key| self.lanes.get(&key).is_some_and(|lane| lane.is_runnable()));
        while let Some((place, key)) = self.next_to_start(now) {
            self.turns.remove(place);
            if let Err(cause) = self.start(key, now) {
                self.refuse(key, format!("the program does not start there: {cause}"));
            }
        }
        self.top_up(now);
        self.next_review = self.next_review.into_iter().chain(self.review_due(now)).min();
    }

    /// Moves a lane's unstarted tasks from its runners back to its queue.
    pub(super) fn revoke(&mut self, key: LaneKey) {
        let Some(lane) = self.lanes.get_mut(&key) else { return };
        for runner in self.runners.values_mut().filter(|runner| runner.lane == Some(key)) {
            lane.put_back(runner.revoke());
        }
        self.wake(key);
    }

    pub(super) fn free_slots(&self) -> usize {
        (self.options.slots as usize).saturating_sub(self.used_slots())
    }

    fn used_slots(&self) -> usize {
        self.runners.values().map(Runner::slots).sum()
    }

    fn engaged(&self) -> impl Iterator<Item = &Runner> + Clone {
        self.runners.values().filter(|runner| runner.lane.is_some())
    }

    /// The first lane in line that can start a task. A lane that waits for slots, or for a
    /// resource, keeps those behind it from taking them, so that a wide task does not starve.
    fn next_to_start(&self, now: Instant) -> Option<(usize, LaneKey)> {
        let mut claimed: Vec<&String> = Vec::new();
        for (place, key) in self.neglected(now).into_iter().chain(self.turns.iter().enumerate()) {
            let Lane { policy, code, .. } = &self.lanes[&key];
            let is_at_limit = || {
                self.engaged().filter(|it| it.lane == Some(key)).count() >= policy.most_per_host()
            };
            if self.is_crowded(policy)
                || is_at_limit()
                || claimed.iter().any(|it| policy.yields(it))
            {
                continue;
            }
            let earlier = claimed.len();
            claimed.extend(self.lacking(policy));
            if claimed.len() == earlier {
                let fits = policy.start_at_once || code.cores <= self.free_slots();
                return fits.then_some((place, key));
            }
        }
        None
    }

    fn neglected(&self, now: Instant) -> Option<(usize, LaneKey)> {
        let (rank, first) = self.turns.get(0)?;
        self.turns.iter().enumerate().skip(1).find(|(_, key)| {
            let Lane { policy, code, served, .. } = &self.lanes[key];
            code.rank(policy) < rank
                && policy.rank().between_jobs() == rank.between_jobs()
                && now - *served >= NEGLECT
                && policy.root != self.lanes[&first].policy.root
        })
    }

    fn is_crowded(&self, policy: &Policy) -> bool {
        let peers = self.engaged().filter(|it| it.is_suspended && it.policy.depth == policy.depth);
        !policy.start_at_once && peers.count() >= SUSPENDED_PER_SLOT * self.options.slots as usize
    }

    /// The resources of which too little is free for one more task.
    fn lacking<'a>(&self, policy: &'a Policy) -> impl Iterator<Item = &'a String> {
        let is_short = |(name, needed): &(&String, &u64)| {
            let held: u64 = self.engaged().filter_map(|it| it.policy.resources.get(*name)).sum();
            held + **needed > capacity(&self.surroundings.attributes, name)
        };
        policy.resources.iter().filter(is_short).map(|(name, _)| name)
    }

    fn start(&mut self, key: LaneKey, now: Instant) -> io::Result<()> {
        let free = self.free_slots();
        let id = self.runner_for(key, now)?;
        if let (Some(lane), Some(runner)) = (self.lanes.get_mut(&key), self.runners.get_mut(&id)) {
            let share = lane.queue.len().div_ceil((free / lane.code.cores).max(1));
            lane.served = now;
            runner.assign(key, lane);
            runner.feed(lane.queue.drain(..lane.depth().min(share)), now);
            if lane.is_runnable() {
                self.turns.push_back(lane.code.rank(&lane.policy), key);
            }
        }
        Ok(())
    }

    /// Keeps runners from running dry, unless another lane is waiting for their slots.
    fn top_up(&mut self, now: Instant) {
        let first = self.turns.get(0).filter(|(rank, key)| !self.turns.has_rival(*rank, *key));
        let Some((_, key)) = first else { return };
        // Slots may have been taken away, or given back to parents that woke.
        if self.used_slots() > self.options.slots as usize || self.neglected(now).is_some() {
            return;
        }
        let Some(lane) = self.lanes.get_mut(&key) else { return };
        lane.served = now;
        let depth = lane.depth();
        let share = lane.queue.len().div_ceil(self.options.slots as usize);
        for runner in self.runners.values_mut().filter(|runner| runner.lane == Some(key)) {
            let count = depth.saturating_sub(runner.load()).min(share).min(lane.queue.len());
            runner.feed(lane.queue.drain(..count), now);
        }
    }

    /// The warmest idle runner with the lane's code, or else a new one.
    fn runner_for(&mut self, key: LaneKey, now: Instant) -> io::Result<RunnerId> {
        let lane = &self.lanes[&key];
        let suits = |runner: &Runner| {
            runner.lane.is_none() && runner.code == lane.code && runner.gpus.len() == lane.gpus()
        };
        let idle = self.runners.iter().filter(|(_, runner)| suits(runner));
        if let Some((id, _)) = idle.max_by_key(|(_, runner)| runner.last_progress) {
            return Ok(*id);
        }
        let gpus = Gpus::choose(lane.gpus(), self.engaged().map(|runner| &runner.gpus));
        // An idle runner may still hold memory on its GPUs.
        self.runners.retain(|_, runner| !runner.gpus.overlaps(&gpus));
        self.runners_started += 1;
        let id = RunnerId(self.runners_started);
        let reporter = Reporter { runner: id, events: self.events.clone() };
        let runner = Runner::start(
            lane,
            gpus,
            &self.depot.store,
            &self.options,
            &self.surroundings,
            reporter,
            now,
        )?;
        self.retire_idle(now);
        self.runners.insert(id, runner);
        Ok(id)
    }
}
