//! Decides which task runs where. It has no sockets, and is given the time.
//!
//! `on_*` feeds it, [`Scheduler::schedule`] places what it can, [`Scheduler::drain_actions`] says
//! what to send, and [`Scheduler::deadline`] says when to call `schedule` again.

mod account;
mod adoption;
mod client_frames;
mod conduct;
mod contention;
mod fleet;
mod grants;
mod history;
mod holding;
mod host;
mod host_frames;
mod job;
mod lane;
mod locality;
mod placement;
mod rebalance;
mod report;
mod results;
mod shares;
mod stall;
#[cfg(test)]
mod tests;

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use jinni_proto::{
    ServiceId, Turns, Weigh, batches, limits,
    v1::{Outcome, Requeued, Results, failure::Cause, from_broker, to_host},
};
use rustc_hash::{FxHashMap, FxHashSet};

pub(crate) use self::history::shorten;
pub use self::job::{Caller, JobKey};
use self::{
    account::{Accounts, Share},
    fleet::Fleet,
    grants::Grants,
    holding::Holding,
    job::Job,
    lane::{Lane, Queued},
};

/// A host holds this much work for each slot, which hides the round trip to the broker. A longer
/// task counts as exactly this much, so such tasks go out one to a slot.
const HORIZON: Duration = Duration::from_millis(20);

/// A lane, as the broker numbers it toward hosts. Each client has numbers of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct LaneKey(u64);

/// A frame to send.
#[derive(Debug, PartialEq)]
pub enum Action {
    /// On a job's stream.
    ToClient(JobKey, from_broker::Frame),
    /// On a host's.
    ToHost(ServiceId, to_host::Frame),
}

/// The broker's decisions.
#[derive(Default)]
pub struct Scheduler {
    jobs: FxHashMap<JobKey, Job>,
    lanes: FxHashMap<LaneKey, Lane>,
    hosts: Fleet,
    accounts: Accounts,
    /// Why hosts that are listed are not in `hosts`.
    unreachable: BTreeMap<ServiceId, String>,
    /// The lanes that hosts have been asked for, and so may have before this broker knows it.
    claiming: FxHashSet<LaneKey>,
    /// The lanes that have queued tasks.
    turns: Turns<LaneKey>,
    grants: Grants,
    lanes_opened: u64,
    announced_slots: u32,
    next_review: Option<Instant>,
    next_pulse: Option<Instant>,
    /// The lane that has looked deadlocked at every review since then.
    suspect: Option<(LaneKey, Instant)>,
    actions: Vec<Action>,
}

impl Scheduler {
    /// Does what is due, and sends out the tasks that hosts have room for.
    pub fn schedule(&mut self, now: Instant) {
        if self.next_pulse.take_if(|at| *at <= now).is_some() {
            self.pulse(now);
        }
        if self.next_review.take_if(|at| *at <= now).is_some() {
            self.review(now);
        }
        self.accounts.expire(now);
        self.place_all(now);
        self.grant(now);
        if let Some(wait) = self.review_interval() {
            self.next_review = Some(self.next_review.map_or(now + wait, |at| at.min(now + wait)));
        }
    }

    /// When there is next something to do, if nothing happens before.
    pub fn deadline(&self) -> Option<Instant> {
        [self.next_review, self.next_pulse, self.grants.deadline()].into_iter().flatten().min()
    }

    /// What must be sent, in order.
    pub fn drain_actions(&mut self) -> impl Iterator<Item = Action> {
        self.actions.drain(..)
    }

    /// The only way to change what a host holds of a lane, so that every sum stays right.
    fn change<T>(
        &mut self,
        id: ServiceId,
        key: LaneKey,
        change: impl FnOnce(&mut Holding, &mut Lane) -> T,
    ) -> Option<T> {
        let lane = self.lanes.get_mut(&key)?;
        let shares = self.accounts.shares_mut(lane.root)?;
        self.hosts.update(id, |host| {
            host.change(key, |holding| {
                let before = holding.backlog();
                let outcome = change(holding, lane);
                for Share { backlog, .. } in shares {
                    *backlog = *backlog - before + holding.backlog();
                }
                outcome
            })
        })?
    }

    /// Notes that a lane is open on a host.
    fn hold(&mut self, id: ServiceId, key: LaneKey, now: Instant) {
        if let Some(lane) = self.lanes.get_mut(&key) {
            lane.holders.insert(id);
            self.hosts.update(id, |host| host.open(key, lane.policy.clone(), now));
        }
    }

    /// Notes that it no longer is, and returns the tasks that were there.
    fn let_go(&mut self, id: ServiceId, key: LaneKey) -> Option<Vec<Queued>> {
        let tasks = self.change(id, key, |holding, lane| {
            lane.holders.remove(&id);
            lane.doubts.note_heard(id, holding.heard);
            holding.remove_all()
        })?;
        self.hosts.update(id, |host| host.close(key));
        Some(tasks)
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
    fn rerun(&mut self, key: LaneKey, mut tasks: Vec<Queued>, host: &str, reason: &str) {
        let printed: Vec<_> = tasks.extract_if(.., |queued| queued.has_printed).collect();
        if !printed.is_empty() {
            let reason = format!("{reason}, and some of its output has been printed");
            self.fail(key, printed, Cause::OutcomeUnknown, host, &reason);
        }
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
            lane.answered += outcomes.len() as u64;
            if let Some(account) = self.accounts.get_mut(lane.root) {
                outcomes.iter().for_each(|it| account.history.note_failure(it.id, host, reason));
            }
            let results = Results { lane: lane.number, outcomes, ..Results::default() };
            self.actions.push(Action::ToClient(lane.job, from_broker::Frame::Results(results)));
        }
    }

    /// Tests one lane against every host.
    fn find_eligible(&mut self, key: LaneKey) {
        let Some(lane) = self.lanes.get_mut(&key) else { return };
        let job = &self.jobs[&lane.job];
        let eligible = self.hosts.iter().filter(|host| host.objection(lane, job).is_none());
        lane.eligible = eligible.map(|host| host.item.id).collect();
    }

    /// Tests every lane's filter against one host. Tasks never pay for this.
    fn reconsider(&mut self, id: ServiceId) {
        let host = self.hosts.get(id);
        for lane in self.lanes.values_mut() {
            match host.is_some_and(|host| host.objection(lane, &self.jobs[&lane.job]).is_none()) {
                true => lane.eligible.insert(id),
                false => lane.eligible.remove(&id),
            };
        }
        let slots = self.hosts.slots().try_into().unwrap_or(u32::MAX);
        if std::mem::replace(&mut self.announced_slots, slots) != slots {
            let announce = |job: &JobKey| Action::ToClient(*job, from_broker::Frame::Slots(slots));
            self.actions.extend(self.jobs.keys().map(announce));
        }
    }
}
