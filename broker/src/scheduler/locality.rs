//! Keeps tasks with their data.
//!
//! A host with room takes the tasks whose blobs it has. If there are none, it takes those for which
//! no other host is better placed. It takes any other only once it has waited for longer than the
//! data would take to come, so that neither waiting nor moving can cost much more than the other.

use std::{
    cell::RefCell,
    time::{Duration, Instant},
};

use jinni_proto::{
    ServiceId, UserId,
    v1::{Blob, Cancel, Task, failure::Cause, to_host},
};
use rustc_hash::FxHashMap;

use super::{
    Action, Job, LaneKey, Scheduler,
    holding::Holding,
    host::Host,
    lane::{Lane, Queued},
};

/// How far down the queue a host looks for tasks whose blobs it has, and for any others.
const NEAR_WINDOW: usize = 1024;
const FAR_WINDOW: usize = 32;
/// Tasks that end unevenly by less than this move no data.
const LEAST_WAIT: Duration = Duration::from_millis(100);
const WAIT_PER_TRANSFER: u32 = 2;

/// How far a host goes for a task.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reach {
    /// It has all the task's blobs.
    Near,
    /// No other host has more of them.
    Best,
    /// It has idled for long enough.
    Far,
}

/// One look through a lane's queue, during which no host's blobs change.
pub(super) struct Search {
    key: LaneKey,
    now: Instant,
    pub reach: Reach,
    /// By task: the fewest bytes that any host would have to be sent.
    least: RefCell<FxHashMap<u64, Option<u64>>>,
}

impl Search {
    pub fn new(key: LaneKey, now: Instant) -> Self {
        Self { key, now, reach: Reach::Near, least: RefCell::default() }
    }
}

impl Scheduler {
    /// The place in the queue, at `start` or later, of the first task that suits a host.
    pub(super) fn next_suited(
        &self,
        search: &Search,
        id: ServiceId,
        start: usize,
    ) -> Option<usize> {
        let Lane { job, queue, eligible, conduct, .. } = &self.lanes[&search.key];
        let Job { caller, idle_since, .. } = &self.jobs[job];
        let (host, user) = (&self.hosts[&id], caller.user);
        let since = idle_since.get(&id).filter(|_| search.reach == Reach::Far);
        let waited = since.map_or(Duration::ZERO, |since| search.now - *since);
        let is_near = search.reach == Reach::Near;
        let suits = |queued: &Queued| {
            let willing = || eligible.iter().filter(|it| !queued.refusers.contains(it));
            if queued.refusers.contains(&id) && willing().next().is_some() {
                return false;
            }
            if conduct.is_aside(id) && willing().any(|other| !conduct.is_aside(*other)) {
                return false;
            }
            let lacking = host.lacks(&queued.task, user);
            if lacking == 0 || is_near {
                return lacking == 0;
            }
            let least = *search.least.borrow_mut().entry(queued.task.id).or_insert_with(|| {
                let sound = willing().filter(|it| !conduct.is_aside(**it));
                sound.map(|it| self.hosts[it].lacks(&queued.task, user)).min()
            });
            let extra = lacking.saturating_sub(least.unwrap_or(lacking));
            extra == 0 || waited >= LEAST_WAIT + host.transfer_time(extra) * WAIT_PER_TRANSFER
        };
        let window = if is_near { NEAR_WINDOW } else { FAR_WINDOW };
        (start..window.min(queue.len())).find(|place| suits(&queue[*place]))
    }

    /// Takes up to `count` tasks from a lane's queue that suit one host.
    pub(super) fn pick(&mut self, search: &Search, id: ServiceId, count: usize) -> Vec<Queued> {
        let (key, mut picked, mut start) = (search.key, Vec::new(), 0);
        while picked.len() < count
            && let Some(place) = self.next_suited(search, id, start)
        {
            picked.extend(self.lanes.get_mut(&key).and_then(|lane| lane.queue.remove(place)));
            start = place;
        }
        let Lane { job, queue, .. } = &self.lanes[&key];
        let Some(Job { idle_since, .. }) = self.jobs.get_mut(job) else { return picked };
        // Having waited once, a host goes on taking far tasks until a nearer one turns up.
        if search.reach != Reach::Far && !picked.is_empty() {
            idle_since.remove(&id);
        }
        // Only a host that has had nothing of this lane carries its wait on to the next.
        if queue.is_empty() {
            idle_since
                .retain(|id, _| self.hosts.get(*id).is_some_and(|it| it.holding(key).is_none()));
        }
        picked
    }

    /// These hosts have free slots, and none of the lane's tasks suits them.
    pub(super) fn note_idling(&mut self, key: LaneKey, hosts: Vec<ServiceId>, now: Instant) {
        if let Some(Job { idle_since, .. }) = self.jobs.get_mut(&self.lanes[&key].job) {
            hosts.into_iter().for_each(|id| _ = idle_since.entry(id).or_insert(now));
        }
    }

    /// Takes back the tasks that wait on a host for a blob which will not come.
    pub(super) fn on_shortage(&mut self, key: LaneKey, id: ServiceId, blob: &Blob, reason: &str) {
        let lane = &self.lanes[&key];
        let user = self.jobs[&lane.job].caller.user;
        let lacks = |id: &ServiceId| !self.hosts[id].has(blob, user);
        let lacking: Box<[_]> = lane.eligible.iter().copied().filter(lacks).collect();
        // The blob may just have come from elsewhere, and a task have started.
        let can_move = lacking.len() < lane.eligible.len() && !lane.policy.is_guarded();
        let take = |holding: &mut Holding, _: &mut Lane| {
            let needy = holding.tasks().filter(|task| task.blobs().any(|it| it == blob));
            let ids: Vec<_> = needy.map(|task| task.id).collect();
            (Vec::from_iter(ids.iter().filter_map(|id| holding.remove(*id))), ids)
        };
        let Some((mut tasks, ids)) = self.change(id, key, take) else {
            return;
        };
        self.actions.push(Action::ToHost(id, to_host::Frame::Cancel(Cancel { lane: key.0, ids })));
        // A host's word that it has the blob is believed once for each task.
        let hopeless = tasks.extract_if(.., |queued| !can_move || queued.refusers.contains(&id));
        let (hopeless, name) = (hopeless.collect(), self.hosts[&id].item.name());
        self.fail(key, hopeless, Cause::BlobLost, &name, reason);
        for queued in &mut tasks {
            queued.refusers = [&queued.refusers[..], &lacking, &[id]].concat().into();
        }
        self.requeue(key, tasks);
    }

    /// The tasks that wait for blobs on `host`, and that an idle host could start at once.
    pub(super) fn stranded(&self, host: &Host, key: LaneKey, idle: &[&Host]) -> Vec<u64> {
        let lane = &self.lanes[&key];
        let Some(holding) = host.holding(key).filter(|_| lane.has_data) else { return Vec::new() };
        let user = self.jobs[&lane.job].caller.user;
        let is_stranded = |task: &&Task| {
            host.lacks(task, user) > 0 && idle.iter().any(|other| other.lacks(task, user) == 0)
        };
        holding.tasks().filter(is_stranded).map(|task| task.id).take(idle.len()).collect()
    }
}

impl Host {
    /// How many bytes of a task's blobs it would have to be sent.
    fn lacks(&self, task: &Task, user: UserId) -> u64 {
        task.named_blobs()
            .filter(|blob| !blob.transient && !self.has(blob, user))
            .map(|blob| blob.size)
            .sum()
    }
}
