//! What a host does with each thing that a broker asks of it, and when it is told to stop.

use jinni_proto::{
    limits,
    v1::{
        AdmitLane, Draining, Recall, Receipt, Refusal, Returned, Tasks, Welcome, from_host::Frame,
        to_host,
    },
};
use rustc_hash::FxHashSet;
use tokio::sync::oneshot;
use tonic::Status;

use super::{Host, LaneKey, SessionId, SessionOutbox};
use crate::{
    lane::{Held, Lane},
    runner::Runner,
};

impl Host {
    pub(super) fn on_opened(&mut self, session: SessionId, outbox: SessionOutbox) {
        self.sessions.insert(session, outbox);
        if self.is_draining {
            self.send(session, Frame::Draining(Draining {}));
        }
        self.send(session, self.welcome());
    }

    pub(super) fn on_closed(&mut self, session: SessionId, fault: Option<Status>) {
        if let (Some(mut outbox), Some(fault)) = (self.sessions.remove(&session), fault) {
            outbox.send(Err(fault));
        }
        for key in
            self.lanes.keys().filter(|key| key.session == session).copied().collect::<Vec<_>>()
        {
            self.close_lane(key);
        }
    }

    /// An error is the sender's fault, and ends its stream. A frame for a lane that is not open
    /// is no error: it may have crossed a refusal.
    pub(super) fn on_request(
        &mut self,
        session: SessionId,
        frame: to_host::Frame,
    ) -> Result<(), Status> {
        let key = |number| LaneKey { session, number };
        match frame {
            _ if !self.sessions.contains_key(&session) => {}
            to_host::Frame::Admit(admit) => self.admit(key(admit.lane), admit),
            to_host::Frame::Tasks(tasks) => self.enqueue(key(tasks.lane), tasks)?,
            to_host::Frame::Close(close) => self.close_lane(key(close.lane)),
            to_host::Frame::Receipt(receipt) => self.on_receipt(key(receipt.lane), &receipt),
            to_host::Frame::Cancel(cancel) => self.cancel(key(cancel.lane), &cancel.ids),
            to_host::Frame::Recall(recall) => self.recall(key(recall.lane), &recall),
        }
        Ok(())
    }

    pub(super) fn on_drain(&mut self, done: oneshot::Sender<()>) {
        self.is_draining = true;
        self.drained.push(done);
        self.broadcast(&Frame::Draining(Draining {}));
    }

    /// Returns whatever has not started, and reports when nothing else is left.
    pub(super) fn continue_draining(&mut self) {
        for key in self.lanes.keys().copied().collect::<Vec<_>>() {
            self.return_unstarted(key);
        }
        let is_running = self.runners.values().any(|runner| runner.lane.is_some());
        if !is_running && self.lanes.values().all(|lane| lane.results.is_empty()) {
            // Each stream ends once what is queued on it has gone out.
            self.sessions.clear();
            self.drained.clear();
        }
    }

    /// Closes a lane whose program this host cannot run.
    pub(super) fn refuse(&mut self, key: LaneKey, reason: String) {
        self.return_unstarted(key);
        self.close_lane(key);
        self.send(key.session, Frame::Refusal(Refusal { lane: key.number, reason }));
    }

    fn return_unstarted(&mut self, key: LaneKey) {
        self.revoke(key);
        let Some(lane) = self.lanes.get_mut(&key) else { return };
        let tasks = lane.queue.drain(..).chain(lane.arriving.drain(..));
        let ids: Vec<_> = tasks.map(|held| held.task.id).collect();
        for ids in ids.chunks(limits::IDS_PER_MESSAGE) {
            let returned = Returned { lane: key.number, ids: ids.into(), recalled: false };
            self.send(key.session, Frame::Returned(returned));
        }
    }

    fn welcome(&self) -> Frame {
        Frame::Welcome(Welcome {
            slots: self.options.slots,
            preinstalled: self.options.preinstalled.clone(),
            stock: Some(self.depot.store.stock()),
        })
    }

    fn admit(&mut self, key: LaneKey, admit: AdmitLane) {
        self.close_lane(key);
        let claim = |user, blob| self.depot.claim(key, user, blob);
        match Lane::admit(admit, &self.options, claim) {
            Ok(lane) => {
                let Self { options, surroundings, .. } = self;
                // It would wait for ever at the head of the line.
                if let Some(reason) =
                    lane.policy.shortfall(options.slots as usize, &surroundings.attributes)
                {
                    return self.refuse(key, reason);
                }
                self.lanes.insert(key, lane);
            }
            Err(reason) => self.refuse(key, reason),
        }
    }

    fn enqueue(&mut self, key: LaneKey, Tasks { tasks, .. }: Tasks) -> Result<(), Status> {
        let Some(lane) = self.lanes.get_mut(&key) else { return Ok(()) };
        lane.forget_spoiled(&tasks);
        for task in tasks {
            if task.has_blobs() {
                lane.hold(task, |user, blob| self.depot.claim(key, user, blob))?;
            } else {
                lane.queue.push_back(Held { task, data: Box::default() });
            }
        }
        self.wake(key);
        Ok(())
    }

    fn on_receipt(&mut self, key: LaneKey, receipt: &Receipt) {
        let Some(lane) = self.lanes.get_mut(&key) else { return };
        for id in &receipt.fetched {
            lane.results.remove(id);
        }
        self.change_credit(key, receipt.credit.try_into().unwrap_or(0));
    }

    fn recall(&mut self, key: LaneKey, recall: &Recall) {
        let count = recall.count as usize;
        if self.lanes.get(&key).is_some_and(|lane| lane.queue.len() < count) {
            self.revoke(key);
        }
        let Some(lane) = self.lanes.get_mut(&key) else { return };
        let kept = lane.queue.len().saturating_sub(count.min(limits::IDS_PER_MESSAGE));
        let stranded = lane.arriving.extract_if(.., |it| recall.stranded.contains(&it.task.id));
        let ids = lane.queue.drain(kept..).chain(stranded).map(|held| held.task.id).collect();
        self.send(key.session, Frame::Returned(Returned { lane: key.number, ids, recalled: true }));
    }

    fn cancel(&mut self, key: LaneKey, ids: &[u64]) {
        self.revoke(key);
        let Some(lane) = self.lanes.get_mut(&key) else { return };
        let ids = FxHashSet::from_iter(ids);
        let runs_one = |_: &_, runner: &mut Runner| {
            runner.lane == Some(key) && runner.last_task().is_some_and(|id| ids.contains(&id))
        };
        for (_, runner) in self.runners.extract_if(runs_one) {
            lane.put_back(runner.dismiss());
        }
        lane.queue.retain(|held| !ids.contains(&held.task.id));
        lane.arriving.retain(|held| !ids.contains(&held.task.id));
    }

    fn close_lane(&mut self, key: LaneKey) {
        self.revoke(key);
        self.turns.retain(|other| other != key);
        if self.lanes.remove(&key).is_some() {
            // A runner that still works for the lane is in the middle of one of its tasks.
            self.runners.retain(|_, runner| runner.lane != Some(key));
        }
    }
}
