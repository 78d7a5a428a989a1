//! Tasks that may be running where this broker cannot see: on a host that it has lost, or for a
//! broker that the client has lost. Hosts are asked for them before they are run again.

use std::time::{Duration, Instant};

use jinni_proto::{
    BadId, ServiceId, limits,
    tenure::{CUSTODY, HOST_FENCE},
    v1::{
        Cancel, Claim, Claimed, CloseLane, Dropped, Exclusion, Recall, Reclaim, Requeued,
        from_broker, to_host::Frame,
    },
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Action, LaneKey, Scheduler,
    lane::{Lane, Queued},
};

/// How long other tasks wait for hosts that do not answer a claim.
const CLAIM_PATIENCE: Duration = Duration::from_secs(1);
/// How long a dead host's runners get to notice, and to kill their commands.
const DYING: Duration = Duration::from_millis(25);
const LONGEST_WAIT: Duration = Duration::from_secs(60);
const BROKER_LOST: &str = "the broker was lost";

#[derive(Default)]
pub(super) struct Doubts {
    /// Tasks that the client has marked, whose `Reclaim` has yet to come.
    pub marked: FxHashMap<u64, Queued>,
    batches: Vec<Batch>,
    /// Whether hosts may have the lane unknown to this broker, and must be asked when they connect.
    is_astray: bool,
    /// The hosts that have been asked, and have not answered.
    awaited: FxHashSet<ServiceId>,
    /// The serial of each host's last message that reached the client.
    heard: FxHashMap<ServiceId, u64>,
    /// Where the attempts are whose listeners had heard them start before the job came here.
    followed: FxHashMap<u64, ServiceId>,
}

struct Batch {
    tasks: FxHashMap<u64, Queued>,
    /// The only host that can have them, and its name.
    host: Option<(ServiceId, String)>,
    reason: String,
    /// They are given up at the first time if no answer is awaited, and else at the second.
    until: [Instant; 2],
}

impl Doubts {
    pub fn len(&self) -> usize {
        self.marked.len() + self.batches.iter().map(|batch| batch.tasks.len()).sum::<usize>()
    }

    pub fn awaits(&self, id: ServiceId) -> bool {
        !self.awaited.is_empty() && self.awaited.contains(&id)
    }

    pub fn awaited(&self) -> impl Iterator<Item = ServiceId> {
        self.awaited.iter().copied()
    }

    pub fn note_heard(&mut self, id: ServiceId, serial: u64) {
        if serial != 0 {
            self.heard.insert(id, serial);
        }
    }

    pub fn remove(&mut self, id: u64) -> Option<Queued> {
        let mut batches = self.batches.iter_mut();
        self.marked.remove(&id).or_else(|| batches.find_map(|batch| batch.tasks.remove(&id)))
    }

    /// Takes a task that a host has, unless it is in doubt on another, where it began later. An
    /// attempt whose first output `is_missing` is of use only if its listener has had that.
    fn adopt(&mut self, task: u64, id: ServiceId, is_missing: bool) -> Option<Queued> {
        let is_whole = !is_missing || self.followed.get(&task) == Some(&id);
        let mut batches =
            self.batches.iter_mut().filter(|it| it.is_on(id) || (it.host.is_none() && is_whole));
        batches.find_map(|batch| batch.tasks.remove(&task))
    }

    pub fn explain(&self, now: Instant) -> impl Iterator<Item = String> {
        self.batches.iter().filter(|batch| !batch.tasks.is_empty()).map(move |batch| {
            format!(
                "{} may still be running on {} ({}); the wait ends in {} s",
                batch.tasks.len(),
                batch.host(),
                batch.reason,
                (batch.until[1] - now).as_secs() + 1,
            )
        })
    }
}

impl Batch {
    fn is_on(&self, id: ServiceId) -> bool {
        self.host.as_ref().is_some_and(|(host, _)| *host == id)
    }

    fn host(&self) -> &str {
        self.host.as_ref().map_or("an unknown host", |(_, name)| name)
    }
}

impl Scheduler {
    pub(super) fn on_reclaim(
        &mut self,
        key: LaneKey,
        reclaim: &Reclaim,
        now: Instant,
    ) -> Result<(), BadId> {
        let Some(lane) = self.lanes.get_mut(&key) else { return Ok(()) };
        let doubts = &mut lane.doubts;
        for heard in &reclaim.heard {
            let id = ServiceId::from_wire(&heard.host)?;
            doubts.note_heard(id, heard.serial);
            let followed = heard.followed.iter().filter(|task| doubts.marked.contains_key(task));
            doubts.followed.extend(followed.map(|task| (*task, id)));
        }
        let wait = Duration::from_nanos(reclaim.wait_nanos).min(LONGEST_WAIT);
        doubts.is_astray = true;
        doubts.batches.push(Batch {
            tasks: std::mem::take(&mut doubts.marked),
            host: None,
            reason: BROKER_LOST.into(),
            until: [now + wait, now + wait.max(CLAIM_PATIENCE)],
        });
        for id in self.hosts.iter().map(|host| host.item.id).collect::<Vec<_>>() {
            self.claim(key, id);
        }
        self.give_up_overdue(key, now);
        Ok(())
    }

    /// Asks a host that has just connected for the lanes that it may have.
    pub(super) fn claim_strays(&mut self, id: ServiceId) {
        let strays = self.lanes.iter().filter(|(_, lane)| lane.doubts.is_astray);
        for key in strays.map(|(key, _)| *key).collect::<Vec<_>>() {
            self.claim(key, id);
        }
    }

    fn claim(&mut self, key: LaneKey, id: ServiceId) {
        let Some(lane) = self.lanes.get_mut(&key) else { return };
        let job = &self.jobs[&lane.job];
        let name = job.name(lane.number).filter(|_| !job.has_moved && !lane.holders.contains(&id));
        if name.is_some() && lane.doubts.awaited.insert(id) {
            let heard = lane.doubts.heard.get(&id).copied().unwrap_or(0);
            let claim = Claim { lane: key.0, user: job.caller.user.to_wire(), name, heard };
            self.claiming.insert(key);
            self.actions.push(Action::ToHost(id, Frame::Claim(claim)));
        }
    }

    pub(super) fn on_claimed(&mut self, id: ServiceId, claimed: Claimed, now: Instant) {
        let key = LaneKey(claimed.lane);
        if !self.lanes.get(&key).is_some_and(|lane| lane.doubts.awaits(id)) {
            return;
        }
        if claimed.found {
            self.hold(id, key, now);
        }
        let unwanted = self.adopt(id, key, &claimed);
        for ids in unwanted.chunks(limits::IDS_PER_MESSAGE) {
            self.actions
                .push(Action::ToHost(id, Frame::Cancel(Cancel { lane: key.0, ids: ids.into() })));
        }
        if claimed.partial {
            return;
        }
        if self.hosts[&id].holding(key).is_some_and(|holding| holding.is_cancelling) {
            // It asks for nothing. The answer shows that the cancelled attempts have said their last.
            let recall = Recall { lane: key.0, ..Recall::default() };
            self.actions.push(Action::ToHost(id, Frame::Recall(recall)));
        }
        self.lanes.entry(key).and_modify(|lane| _ = lane.doubts.awaited.remove(&id));
        self.end_wait_for(key, id, now, now);
    }

    /// Enters a host's tasks in the books, and returns those that it must not go on with.
    fn adopt(&mut self, id: ServiceId, key: LaneKey, claimed: &Claimed) -> Vec<u64> {
        let mut unknown = FxHashSet::from_iter(claimed.ids.iter().copied());
        let mut restarted = Vec::new();
        self.change(id, key, |holding, lane| {
            let begun: FxHashSet<_> =
                claimed.begun.iter().filter(|_| lane.policy.listened).collect();
            unknown.retain(|task| {
                let Some(queued) = lane.doubts.adopt(*task, id, begun.contains(task)) else {
                    return !holding.contains(*task);
                };
                holding.insert(queued);
                let was_followed = lane.doubts.followed.remove(task).is_some();
                restarted.extend((was_followed && !begun.contains(task)).then_some(*task));
                false
            });
            // It may have been given up, and not yet been sent elsewhere. A command may have been
            // sent, and come back.
            if !unknown.is_empty() && !lane.policy.is_guarded() {
                for queued in std::mem::take(&mut lane.queue) {
                    match !begun.contains(&queued.task.id) && unknown.remove(&queued.task.id) {
                        true => holding.insert(queued),
                        false => lane.queue.push_back(queued),
                    }
                }
            }
            (holding.proven, holding.cost) = (true, lane.cost());
            if !unknown.is_empty() {
                (holding.is_cancelling, holding.next_recall) = (true, None);
            }
        });
        let Lane { job, number, queue, .. } = &self.lanes[&key];
        if queue.is_empty() {
            self.turns.retain(|other| other != key);
        }
        if !restarted.is_empty() {
            let requeued = Requeued { lane: *number, ids: restarted, reason: BROKER_LOST.into() };
            self.actions.push(Action::ToClient(*job, from_broker::Frame::Requeued(requeued)));
        }
        unknown.into_iter().collect()
    }

    pub(super) fn on_dropped(&mut self, id: ServiceId, dropped: Dropped) {
        let key = LaneKey(dropped.lane);
        let Some(job) = self.lanes.get(&key).and_then(|lane| self.jobs.get_mut(&lane.job)) else {
            return;
        };
        job.has_moved |= dropped.claimed;
        let tasks = self.let_go(id, key).unwrap_or_default();
        let name = self.hosts[&id].item.name();
        match dropped.claimed {
            // They stay on the books, and go nowhere, until the stream ends.
            true => self.requeue(key, tasks),
            false => self.rerun(key, tasks, &name, "it had lost the broker"),
        }
    }

    /// Closes a lane on one host, and finds others for what the host held of it.
    pub(super) fn withdraw(&mut self, key: LaneKey, id: ServiceId, reason: &str, now: Instant) {
        let Some(tasks) = self.let_go(id, key) else { return };
        self.actions.push(Action::ToHost(id, Frame::Close(CloseLane { lane: key.0, keep: false })));
        if self.doubt(key, id, tasks, reason, now) {
            // The answer shows that the host has closed it.
            self.claim(key, id);
        }
    }

    /// The host is no longer connected, and may or may not be running.
    pub(super) fn lose_track_of(&mut self, id: ServiceId, now: Instant) {
        for key in self.lanes.keys().copied().collect::<Vec<_>>() {
            if let Some(tasks) = self.let_go(id, key) {
                self.lanes.entry(key).and_modify(|lane| lane.doubts.is_astray = true);
                if !tasks.is_empty() {
                    self.tell_of_loss(key, id);
                }
                self.doubt(key, id, tasks, "the host was lost", now);
            }
            if self.lanes.get_mut(&key).is_some_and(|lane| lane.doubts.awaited.remove(&id)) {
                self.give_up_overdue(key, now);
            }
        }
    }

    /// Whoever watches the job would otherwise see it stand still for no reason.
    fn tell_of_loss(&mut self, key: LaneKey, id: ServiceId) {
        let Some(lane) = self.lanes.get(&key).filter(|it| self.jobs[&it.job].is_root) else {
            return;
        };
        let mut reason = "contact with it is lost".to_owned();
        if lane.policy.command {
            let wait = HOST_FENCE.as_secs_f64().ceil();
            reason += &format!("; its commands wait up to {wait} s, until they must have stopped");
        }
        let exclusion = Exclusion { host: Some(self.hosts[&id].item.reference()), reason };
        self.actions.push(Action::ToClient(lane.job, from_broker::Frame::Excluded(exclusion)));
    }

    /// A lost host's process is known to have ended, and its tasks with it.
    pub fn on_host_dead(&mut self, id: ServiceId, now: Instant) {
        let end = now + DYING;
        self.next_review = Some(self.next_review.map_or(end, |at| at.min(end)));
        for (key, is_fenced) in
            Vec::from_iter(self.lanes.iter().map(|(key, it)| (*key, it.policy.is_fenced())))
        {
            self.end_wait_for(key, id, if is_fenced { end } else { now }, now);
        }
    }

    /// Runs tasks again now if that is safe. Returns whether they must wait.
    fn doubt(
        &mut self,
        key: LaneKey,
        id: ServiceId,
        tasks: Vec<Queued>,
        reason: &str,
        now: Instant,
    ) -> bool {
        let name = self.hosts[&id].item.name();
        let Some(lane) = self.lanes.get_mut(&key) else { return false };
        if tasks.is_empty() || !lane.policy.is_guarded() || self.jobs[&lane.job].epoch == 0 {
            self.rerun(key, tasks, &name, reason);
            return false;
        }
        let until = now + if lane.policy.command { HOST_FENCE } else { CUSTODY };
        lane.doubts.is_astray = true;
        lane.doubts.batches.push(Batch {
            tasks: tasks.into_iter().map(|queued| (queued.task.id, queued)).collect(),
            host: Some((id, name)),
            reason: reason.into(),
            until: [until; 2],
        });
        true
    }

    /// From `end`, the host has none of the tasks that are still in doubt.
    fn end_wait_for(&mut self, key: LaneKey, id: ServiceId, end: Instant, now: Instant) {
        let Some(lane) = self.lanes.get_mut(&key) else { return };
        for batch in lane.doubts.batches.iter_mut().filter(|batch| batch.is_on(id)) {
            batch.until = batch.until.map(|until| until.min(end));
        }
        self.give_up_overdue(key, now);
    }

    /// A command's wait is over only when its client has answered a ping from after the end of it.
    /// A client that had left by then may have had another broker adopt the command.
    pub(super) fn give_up_overdue(&mut self, key: LaneKey, now: Instant) {
        let Some(lane) = self.lanes.get_mut(&key) else { return };
        let Some(job) = self.jobs.get_mut(&lane.job) else { return };
        let Doubts { batches, awaited, .. } = &mut lane.doubts;
        let end = |batch: &Batch| batch.until[usize::from(!awaited.is_empty())];
        let time = if lane.policy.is_fenced() { job.vouched } else { now };
        let over: Vec<_> =
            batches.extract_if(.., |it| it.tasks.is_empty() || end(it) <= time).collect();
        let ended = batches.iter().map(end).filter(|end| *end <= now).max();
        let coming = batches.iter().map(end).filter(|end| *end > now);
        self.next_review = coming.chain(self.next_review).min();
        let ping = ended.and_then(|end| job.ping_unless_since(end, now));
        self.actions.extend(ping.map(|ping| Action::ToClient(lane.job, ping)));
        for mut batch in over {
            let tasks = batch.tasks.drain().map(|(_, queued)| queued).collect();
            self.rerun(key, tasks, batch.host(), &batch.reason);
        }
    }
}
