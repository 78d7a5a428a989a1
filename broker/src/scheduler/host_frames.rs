//! What the scheduler does when hosts come, go and speak.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use jinni_lookup::Item;
use jinni_proto::{
    ServiceId, Weigh,
    v1::{
        BlobWanted, Output, Receipt, Results, Returned, Suspension, failure::Cause, from_broker,
        from_host::Frame, to_host,
    },
};

use super::{Action, LaneKey, Scheduler, host::Host};

/// A machine that shuts down may kill a runner just before its host. A task that is killed this
/// often is more likely the cause, as when it runs out of memory.
const MAX_KILLS: u8 = 3;
/// After a recall that found nothing to take.
const RECALL_BACKOFF: Duration = Duration::from_millis(500);

impl Scheduler {
    /// A host has connected, or its attributes have changed.
    pub fn on_host_listed(&mut self, item: Arc<Item>) {
        let id = item.id;
        self.unreachable.remove(&id);
        match self.hosts.get_mut(&id) {
            Some(host) => host.describe(item),
            None => drop(self.hosts.insert(id, Host::new(item))),
        }
        self.reconsider(id);
    }

    /// `reason` is shown to waiting clients until the host is back, or is lost with no reason.
    pub fn on_host_lost(&mut self, id: ServiceId, reason: Option<String>) {
        match reason {
            Some(reason) => self.unreachable.insert(id, reason),
            None => self.unreachable.remove(&id),
        };
        let Some(mut host) = self.hosts.remove(&id) else { return };
        for key in host.holdings().map(|(key, _)| key).collect::<Vec<_>>() {
            let tasks = host.close(key).unwrap_or_default();
            self.rerun(key, tasks, &host.item.name(), "the host was lost");
        }
        for job in self.jobs.values_mut() {
            job.excluded.remove(&id);
        }
        self.reconsider(id);
    }

    pub fn on_host_frame(&mut self, id: ServiceId, frame: Frame, now: Instant) {
        let Some(host) = self.hosts.get_mut(&id) else { return };
        // What a host says of a lane that it no longer holds is stale.
        let open = |lane| host.holding(LaneKey(lane)).and(self.lanes.get(&LaneKey(lane)));
        match frame {
            Frame::Welcome(welcome) => {
                host.welcome(welcome);
                self.reconsider(id);
            }
            Frame::Stock(stock) => host.restock(stock),
            Frame::Draining(_) => {
                host.drain();
                self.reconsider(id);
            }
            Frame::Suspension(Suspension { lane, task, suspended }) => {
                host.change(LaneKey(lane), |holding| {
                    (holding.proven, holding.last_progress) = (true, now);
                    holding.set_suspended(task, suspended);
                });
            }
            Frame::Pause(pause) => {
                host.change(LaneKey(pause.lane), |holding| holding.paused = pause.paused);
            }
            Frame::Results(results) => self.on_results(id, results, now),
            Frame::Returned(returned) => self.on_returned(id, returned, now),
            Frame::Output(output) => {
                if let Some(lane) = open(output.lane) {
                    let output = Output {
                        lane: lane.number,
                        host: Some(host.item.reference().into()),
                        ..output
                    };
                    self.actions
                        .push(Action::ToClient(lane.job, from_broker::Frame::Output(output)));
                }
            }
            Frame::BlobWanted(wanted) => {
                if let Some(lane) = open(wanted.lane) {
                    let wanted = BlobWanted {
                        lane: lane.number,
                        host: Some(host.item.reference()),
                        ..wanted
                    };
                    let frame = from_broker::Frame::BlobWanted(wanted);
                    self.actions.push(Action::ToClient(lane.job, frame));
                }
            }
            Frame::Refusal(refusal) => {
                if let Some(lane) = open(refusal.lane) {
                    self.exclude(lane.job, id, &refusal.reason, now);
                }
            }
        }
    }

    fn on_results(&mut self, id: ServiceId, mut results: Results, now: Instant) {
        let key = LaneKey(results.lane);
        let (Some(host), Some(lane)) = (self.hosts.get_mut(&id), self.lanes.get_mut(&key)) else {
            return;
        };
        lane.pace.observe(&results);
        let (mut reruns, mut refused, mut unwanted) = (Vec::new(), Vec::new(), Vec::new());
        let mut has_blobs = false;
        let answered = host.change(key, |holding| {
            (holding.cost, holding.proven, holding.last_progress) = (lane.cost(), true, now);
            holding.suspected = None;
            // Only the host that holds a task can answer it, so no task is answered twice.
            results.outcomes.retain(|outcome| {
                let Some(mut queued) = holding.remove(outcome.id) else {
                    unwanted.extend(outcome.has_blobs().then_some(outcome.id));
                    return false;
                };
                let cause = outcome.failure.as_ref().map(|failure| failure.cause());
                if cause == Some(Cause::NoRoom) {
                    queued.refusers = [&queued.refusers[..], &[id]].concat().into();
                    if lane.eligible.iter().any(|host| !queued.refusers.contains(host)) {
                        lane.has_data = true;
                        refused.push(queued);
                        return false;
                    }
                } else if cause == Some(Cause::Killed) {
                    queued.kills += 1;
                    if queued.kills < MAX_KILLS && !lane.policy.at_most_once {
                        reruns.push(queued);
                        return false;
                    }
                }
                has_blobs |= outcome.has_blobs();
                lane.held_bytes -= queued.task.weight();
                true
            });
            !results.outcomes.is_empty()
        });
        // The client sends no receipt for what it never sees, such as results that crossed a cancel.
        let credit = if answered == Some(false) { results.credit } else { 0 };
        if credit > 0 || !unwanted.is_empty() {
            let receipt = Receipt { lane: key.0, host: id.to_wire(), credit, fetched: unwanted };
            self.actions.push(Action::ToHost(id, to_host::Frame::Receipt(receipt)));
        }
        if answered == Some(true) {
            results.lane = lane.number;
            results.host = (has_blobs || results.credit > 0 || lane.policy.listened)
                .then(|| Box::new(host.item.reference()));
            self.actions.push(Action::ToClient(lane.job, from_broker::Frame::Results(results)));
        }
        if !reruns.is_empty() {
            let name = host.item.name();
            self.rerun(key, reruns, &name, "its process was killed");
        }
        self.requeue(key, refused);
    }

    fn on_returned(&mut self, id: ServiceId, returned: Returned, now: Instant) {
        let Some(host) = self.hosts.get_mut(&id) else { return };
        let Returned { lane, ids, recalled } = returned;
        let tasks = host.change(LaneKey(lane), |holding| {
            if recalled {
                holding.suspected = (!ids.is_empty()).then_some(now).or(holding.suspected);
                holding.next_recall = Some(if ids.is_empty() { now + RECALL_BACKOFF } else { now });
            }
            ids.iter().filter_map(|id| holding.remove(*id)).collect()
        });
        self.requeue(LaneKey(lane), tasks.unwrap_or_default());
    }
}
