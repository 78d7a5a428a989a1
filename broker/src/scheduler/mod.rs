//! Decides which task runs where. It has no sockets, and is given the time.
//!
//! `on_*` feeds it, [`Scheduler::schedule`] places what it can, [`Scheduler::drain_actions`] says
//! what to send, and [`Scheduler::deadline`] says when to call `schedule` again.

mod client_frames;
mod host;
mod host_frames;
mod lane;
mod placement;
mod rebalance;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, VecDeque},
    sync::atomic::{AtomicU64, Ordering},
    time::{Duration, Instant},
};

use jinni_proto::{
    ServiceId, UserId,
    v1::{CloseLane, Program, from_broker, to_host},
};
use rustc_hash::FxHashMap;

use self::{
    host::Host,
    lane::{Lane, Queued},
};

/// A host holds this much work for each slot, which hides the round trip to the broker. A longer
/// task counts as exactly this much, so such tasks go out one to a slot.
const HORIZON: Duration = Duration::from_millis(20);

/// One client's stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct JobKey(u64);

impl JobKey {
    pub fn unique() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

/// A lane, as the broker numbers it toward hosts. Each client has numbers of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct LaneKey(u64);

#[derive(Debug, PartialEq)]
pub(crate) enum Action {
    ToClient(JobKey, from_broker::Frame),
    ToHost(ServiceId, to_host::Frame),
}

struct Job {
    user: UserId,
    program: Program,
    lanes: FxHashMap<u64, LaneKey>,
    /// Hosts that could not run the program, why, and when to try them again.
    excluded: FxHashMap<ServiceId, (String, Instant)>,
}

#[derive(Default)]
pub(crate) struct Scheduler {
    jobs: FxHashMap<JobKey, Job>,
    lanes: FxHashMap<LaneKey, Lane>,
    hosts: BTreeMap<ServiceId, Host>,
    /// Why hosts that are listed are not in `hosts`.
    unreachable: BTreeMap<ServiceId, String>,
    /// The lanes that have queued tasks, the one served longest ago first.
    turns: VecDeque<LaneKey>,
    lanes_opened: u64,
    announced_slots: u32,
    next_review: Option<Instant>,
    actions: Vec<Action>,
}

impl Scheduler {
    pub fn schedule(&mut self, now: Instant) {
        if self.next_review.take_if(|at| *at <= now).is_some() {
            self.review(now);
        }
        self.place_all(now);
        if let Some(wait) = self.review_interval() {
            self.next_review = Some(self.next_review.map_or(now + wait, |at| at.min(now + wait)));
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.next_review
    }

    pub fn drain_actions(&mut self) -> impl Iterator<Item = Action> {
        self.actions.drain(..)
    }

    /// Puts tasks that a host will not finish back at the front of their lane.
    fn requeue(&mut self, key: LaneKey, mut tasks: Vec<Queued>) {
        let Some(lane) = self.lanes.get_mut(&key) else { return };
        if lane.queue.is_empty() && !tasks.is_empty() {
            self.turns.push_front(key);
        }
        tasks.sort_unstable_by_key(|queued| queued.task.id);
        for queued in tasks.into_iter().rev() {
            lane.queue.push_front(queued);
        }
    }

    /// Closes a lane on one host, and requeues what the host held of it.
    fn withdraw(&mut self, key: LaneKey, id: ServiceId) {
        if let Some(tasks) = self.hosts.get_mut(&id).and_then(|host| host.close(key)) {
            self.actions.push(Action::ToHost(id, to_host::Frame::Close(CloseLane { lane: key.0 })));
            self.requeue(key, tasks);
        }
    }

    /// Tests every lane's filter against one host. Tasks never pay for this.
    fn reconsider(&mut self, id: ServiceId) {
        let host = self.hosts.get(&id);
        for lane in self.lanes.values_mut() {
            lane.eligible.retain(|other| *other != id);
            if host.is_some_and(|host| host.objection(lane, &self.jobs[&lane.job]).is_none()) {
                lane.eligible.push(id);
            }
        }
        let slots = self.hosts.values().map(|host| host.slots as u32).sum();
        if std::mem::replace(&mut self.announced_slots, slots) != slots {
            let announce = |job: &JobKey| Action::ToClient(*job, from_broker::Frame::Slots(slots));
            self.actions.extend(self.jobs.keys().map(announce));
        }
    }
}
