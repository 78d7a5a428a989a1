//! What the scheduler does when hosts come, go and speak.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use jinni_lookup::Item;
use jinni_proto::{
    ServiceId,
    v1::{BlobWanted, Pong, Returned, Suspension, from_broker, from_host::Frame, to_host},
};

use super::{Action, LaneKey, Scheduler, host::Host};

/// After a recall that found nothing to take.
const RECALL_BACKOFF: Duration = Duration::from_millis(500);

impl Scheduler {
    /// A host has connected, or its attributes have changed.
    pub fn on_host_listed(&mut self, item: Arc<Item>) {
        let id = item.id;
        self.unreachable.remove(&id);
        if self.hosts.update(id, |host| host.describe(item.clone())).is_none() {
            self.hosts.insert(Host::new(item));
            self.claim_strays(id);
        }
        self.reconsider(id);
    }

    /// A distant host is sent enough work to cover the way there and back.
    pub(crate) fn on_host_timed(&mut self, id: ServiceId, round_trip: Duration) {
        self.hosts.update(id, |host| host.round_trip = round_trip);
    }

    /// `reason` is shown to waiting clients until the host is back, or is lost with no reason.
    pub fn on_host_lost(&mut self, id: ServiceId, reason: Option<String>, now: Instant) {
        match reason {
            Some(reason) => self.unreachable.insert(id, reason),
            None => self.unreachable.remove(&id),
        };
        let Some(name) = self.hosts.get(id).map(|host| host.name.clone()) else { return };
        self.lose_track_of(id, now);
        self.hosts.remove(id);
        for job in self.jobs.values_mut() {
            job.excluded.remove(&id);
            job.last_loss = (job.machine != name).then_some(now).or(job.last_loss);
        }
        self.reconsider(id);
    }

    /// A connected host has said something.
    pub fn on_host_frame(&mut self, id: ServiceId, frame: Frame, now: Instant) {
        let Some(host) = self.hosts.get(id) else { return };
        // What a host says of a lane that it no longer holds is stale.
        let open = |lane| host.holding(LaneKey(lane)).and_then(|_| self.lanes.get(&LaneKey(lane)));
        match frame {
            Frame::Welcome(welcome) => {
                self.hosts.update(id, |host| host.welcome(welcome));
                self.reconsider(id);
            }
            Frame::Stock(stock) => _ = self.hosts.update(id, |host| host.restock(stock)),
            Frame::Draining(_) => {
                self.hosts.update(id, Host::drain);
                self.reconsider(id);
            }
            Frame::Suspension(Suspension { lane, task, suspended }) => {
                self.change(id, LaneKey(lane), |holding, _| {
                    (holding.proven, holding.last_progress) = (true, now);
                    holding.set_suspended(task, suspended);
                });
            }
            Frame::Pause(pause) => {
                self.change(id, LaneKey(pause.lane), |holding, _| holding.paused = pause.paused);
            }
            Frame::Results(results) => self.on_results(id, results, now),
            Frame::Output(output) => self.on_output(id, output),
            Frame::Returned(returned) => self.on_returned(id, returned, now),
            Frame::Claimed(claimed) => self.on_claimed(id, claimed, now),
            Frame::Dropped(dropped) => self.on_dropped(id, dropped),
            Frame::Ping(ping) => {
                let lanes =
                    host.holdings().map(|(key, _)| key).chain(self.claiming.iter().copied());
                let is_silent = |key: &LaneKey| !self.jobs[&self.lanes[key].job].has_leave(now);
                let withheld = lanes.filter(is_silent).map(|key| key.0).collect();
                self.actions
                    .push(Action::ToHost(id, to_host::Frame::Pong(Pong { ping, withheld })));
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
                    let (job, key) = (lane.job, LaneKey(refusal.lane));
                    // What it has not answered or returned was still on its way there.
                    let unstarted = (!refusal.kept).then(|| self.let_go(id, key)).flatten();
                    self.requeue(key, unstarted.unwrap_or_default());
                    self.exclude(job, id, &refusal.reason, now);
                }
            }
        }
    }

    fn on_returned(&mut self, id: ServiceId, returned: Returned, now: Instant) {
        let Returned { lane, ids, recalled } = returned;
        let tasks = self.change(id, LaneKey(lane), |holding, _| {
            if recalled {
                holding.is_cancelling = false;
                holding.suspected = (!ids.is_empty()).then_some(now).or(holding.suspected);
                holding.next_recall = Some(if ids.is_empty() { now + RECALL_BACKOFF } else { now });
            }
            ids.iter().filter_map(|id| holding.remove(*id)).collect()
        });
        self.requeue(LaneKey(lane), tasks.unwrap_or_default());
    }
}
