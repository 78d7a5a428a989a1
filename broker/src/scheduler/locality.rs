//! Keeps tasks with their data.
//!
//! A host with room takes the tasks whose blobs it has. If there are none, it takes those for which
//! no other host is better placed. It takes any other only once it has waited for longer than the
//! data would take to come, so that neither waiting nor moving can cost much more than the other.

use std::time::{Duration, Instant};

use jinni_proto::{
    ServiceId, UserId,
    v1::{Blob, Cancel, Task, failure::Cause, to_host},
};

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

impl Scheduler {
    /// Takes up to `count` tasks from a lane's queue that suit one host.
    pub(super) fn pick(
        &mut self,
        key: LaneKey,
        id: ServiceId,
        count: usize,
        reach: Reach,
        now: Instant,
    ) -> Vec<Queued> {
        let Some(lane) = self.lanes.get_mut(&key) else { return Vec::new() };
        let Some(Job { caller, idle_since, .. }) = self.jobs.get_mut(&lane.job) else {
            return Vec::new();
        };
        let (host, user) = (&self.hosts[&id], caller.user);
        let Lane { queue, eligible, policy, conduct, .. } = lane;
        let since = idle_since.get(&id).filter(|_| reach == Reach::Far);
        let (waited, is_near) =
            (since.map_or(Duration::ZERO, |since| now - *since), reach == Reach::Near);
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
            let least = willing()
                .filter(|it| !conduct.is_aside(**it))
                .map(|it| self.hosts[it].lacks(&queued.task, user))
                .min();
            let extra = lacking.saturating_sub(least.unwrap_or(lacking));
            extra == 0 || waited >= LEAST_WAIT + host.transfer_time(extra) * WAIT_PER_TRANSFER
        };
        let (mut picked, mut passed) = (Vec::new(), 0);
        while picked.len() < count
            && passed < if is_near { NEAR_WINDOW } else { FAR_WINDOW }
            && let Some(queued) = queue.get(passed)
        {
            match suits(queued) {
                true => picked.extend(queue.remove(passed)),
                false => passed += 1,
            }
        }
        // Having waited once, a host goes on taking far tasks until a nearer one turns up.
        if reach != Reach::Far && !picked.is_empty() {
            idle_since.remove(&id);
        } else if reach == Reach::Far && passed > 0 && host.vacancies(policy) > picked.len() {
            idle_since.entry(id).or_insert(now);
        }
        // Only a host that has had nothing of this lane carries its wait on to the next.
        if queue.is_empty() {
            idle_since
                .retain(|id, _| self.hosts.get(*id).is_some_and(|it| it.holding(key).is_none()));
        }
        picked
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
