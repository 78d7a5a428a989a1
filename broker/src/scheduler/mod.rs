//! Decides which task runs where. It has no sockets, and is given the time.
//!
//! `on_*` feeds it, [`Scheduler::schedule`] places what it can, [`Scheduler::drain_actions`] says
//! what to send, and [`Scheduler::deadline`] says when to call `schedule` again.

mod client_frames;
mod holding;
mod host;
mod host_frames;
mod lane;
mod locality;
mod placement;
mod rebalance;
mod sharing;
#[cfg(test)]
mod tests;

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicU64, Ordering},
    time::{Duration, Instant},
};

use jinni_proto::{
    ServiceId, Turns, UserId, Weigh, batches, limits,
    v1::{CloseLane, Outcome, Program, Requeued, Results, failure::Cause, from_broker, to_host},
};
use rustc_hash::FxHashMap;

use self::{
    host::Host,
    lane::{Lane, Queued},
    sharing::Offers,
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
    /// Since when each host has found no task whose blobs it has. It outlasts a lane, or a job of
    /// many short maps would stay for ever on the host that it began on.
    idle_since: FxHashMap<ServiceId, Instant>,
}

#[derive(Default)]
pub(crate) struct Scheduler {
    jobs: FxHashMap<JobKey, Job>,
    lanes: FxHashMap<LaneKey, Lane>,
    hosts: BTreeMap<ServiceId, Host>,
    /// Why hosts that are listed are not in `hosts`.
    unreachable: BTreeMap<ServiceId, String>,
    /// The lanes that have queued tasks.
    turns: Turns<LaneKey>,
    offers: Offers,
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
        self.grant(now);
        if let Some(wait) = self.review_interval() {
            self.next_review = Some(self.next_review.map_or(now + wait, |at| at.min(now + wait)));
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.next_review.into_iter().chain(self.offers.deadline()).min()
    }

    pub fn drain_actions(&mut self) -> impl Iterator<Item = Action> {
        self.actions.drain(..)
    }

    /// Puts tasks that a host has not started back at the front of their lane.
    fn requeue(&mut self, key: LaneKey, mut tasks: Vec<Queued>) {
        let Some(lane) = self.lanes.get_mut(&key) else { return };
        if lane.queue.is_empty() && !tasks.is_empty() {
            self.turns.push_front(lane.policy.rank(), key);
        }
        tasks.sort_unstable_by_key(|queued| queued.task.id);
        for queued in tasks.into_iter().rev() {
            lane.queue.push_front(queued);
        }
    }

    /// Deals with tasks that a host may have started, and will not answer.
    fn rerun(&mut self, key: LaneKey, tasks: Vec<Queued>, host: &str, reason: &str) {
        let Some(lane) = self.lanes.get_mut(&key) else { return };
        if lane.policy.at_most_once {
            return self.fail(key, tasks, Cause::OutcomeUnknown, host, reason);
        }
        let mut tell = |frame| self.actions.push(Action::ToClient(lane.job, frame));
        for tasks in tasks.chunks(limits::IDS_PER_MESSAGE).filter(|_| lane.policy.listened) {
            let (ids, reason) =
                (tasks.iter().map(|it| it.task.id).collect(), format!("{host}: {reason}"));
            tell(from_broker::Frame::Requeued(Requeued { lane: lane.number, ids, reason }));
        }
        self.requeue(key, tasks);
    }

    /// Answers tasks that no host holds any more.
    fn fail(&mut self, key: LaneKey, tasks: Vec<Queued>, cause: Cause, host: &str, reason: &str) {
        let Some(lane) = self.lanes.get_mut(&key) else { return };
        lane.held_bytes -= tasks.iter().map(|queued| queued.task.weight()).sum::<usize>();
        let failed =
            |queued: Queued| Outcome::failed(queued.task.id, cause, reason.into()).on(host);
        for outcomes in batches(tasks.into_iter().map(failed)) {
            let results = Results { lane: lane.number, outcomes, ..Results::default() };
            self.actions.push(Action::ToClient(lane.job, from_broker::Frame::Results(results)));
        }
    }

    /// Closes a lane on one host, and finds others for what the host held of it.
    fn withdraw(&mut self, key: LaneKey, id: ServiceId, reason: &str) {
        let Some(host) = self.hosts.get_mut(&id) else { return };
        if let Some(tasks) = host.close(key) {
            let name = host.item.name();
            self.actions.push(Action::ToHost(id, to_host::Frame::Close(CloseLane { lane: key.0 })));
            self.rerun(key, tasks, &name, reason);
        }
    }

    /// Tests one lane against every host.
    fn find_eligible(&mut self, key: LaneKey) {
        let Some(lane) = self.lanes.get_mut(&key) else { return };
        let job = &self.jobs[&lane.job];
        let eligible = self.hosts.iter().filter(|(_, host)| host.objection(lane, job).is_none());
        lane.eligible = eligible.map(|(id, _)| *id).collect();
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
