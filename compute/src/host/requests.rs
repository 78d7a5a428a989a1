//! What a host does with each thing that a broker asks of it, and when it is told to stop.

use std::time::Instant;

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

use super::{Host, LaneKey, Line, Session, SessionId, SessionOutbox};
use crate::{
    lane::{Held, Lane},
    runner::Runner,
};

impl Host {
    pub(super) fn on_opened(&mut self, session: SessionId, outbox: SessionOutbox, now: Instant) {
        self.sessions.insert(session, Session { outbox, heard: now });
        if self.is_draining {
            self.send(session, Frame::Draining(Draining {}));
        }
        self.send(session, self.welcome(true));
    }

    pub(super) fn on_closed(&mut self, session: SessionId, fault: Option<Status>) {
        let Some(Session { mut outbox, heard }) = self.sessions.remove(&session) else { return };
        fault.into_iter().for_each(|fault| outbox.send(Err(fault)));
        let lines = self.lines.iter().filter(|(line, _)| line.session == session);
        for key in lines.map(|(_, key)| *key).collect::<Vec<_>>() {
            self.orphan(key, heard);
        }
    }

    /// An error is the sender's fault, and ends its stream. A frame for a lane that is not open
    /// is no error: it may have crossed a refusal.
    pub(super) fn on_request(
        &mut self,
        session: SessionId,
        frame: to_host::Frame,
        now: Instant,
    ) -> Result<(), Status> {
        use to_host::Frame::{Admit, Cancel, Claim, Close, Pong, Recall, Receipt, Tasks};
        let Some(Session { heard, .. }) = self.sessions.get_mut(&session) else { return Ok(()) };
        *heard = now;
        let line = |number| Line { session, number };
        let key = |number| self.lines.get(&line(number)).copied();
        match frame {
            Admit(admit) => self.admit(line(admit.lane), admit, now),
            Claim(claim) => self.on_claim(line(claim.lane), claim, now),
            Pong(pong) => self.on_pong(session, &pong, now),
            Tasks(tasks) if let Some(key) = key(tasks.lane) => self.enqueue(key, tasks, now)?,
            Close(close) if let Some(key) = key(close.lane) => match close.keep {
                true => self.orphan(key, now),
                false => self.close_lane(key),
            },
            Receipt(receipt) if let Some(key) = key(receipt.lane) => self.on_receipt(key, &receipt),
            Cancel(cancel) if let Some(key) = key(cancel.lane) => self.cancel(key, &cancel.ids),
            Recall(recall) if let Some(key) = key(recall.lane) => self.recall(key, &recall),
            Tasks(_) | Close(_) | Receipt(_) | Cancel(_) | Recall(_) => {}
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
        if !is_running && !self.lanes.values().any(Lane::owes_results) {
            // Each stream ends once what is queued on it has gone out.
            self.sessions.clear();
            self.drained.clear();
        }
    }

    /// Gives back the tasks of a lane whose program this host cannot start.
    pub(super) fn refuse(&mut self, key: LaneKey, reason: String) {
        self.return_unstarted(key);
        let kept = self.runners.values().any(|runner| runner.lane == Some(key))
            || self.lanes.get(&key).is_some_and(|lane| !lane.results.is_empty());
        self.tell(key, |lane| Frame::Refusal(Refusal { lane, reason, kept }));
        if !kept {
            self.close_lane(key);
        }
    }

    pub(super) fn return_unstarted(&mut self, key: LaneKey) {
        self.revoke(key);
        let Some(lane) = self.lanes.get_mut(&key) else { return };
        let tasks = lane.queue.drain(..).chain(lane.arriving.drain(..));
        let ids: Vec<_> = tasks.map(|held| held.task.id).collect();
        for ids in ids.chunks(limits::IDS_PER_MESSAGE) {
            self.tell(key, |lane| {
                Frame::Returned(Returned { lane, ids: ids.into(), recalled: false })
            });
        }
    }

    pub(super) fn welcome(&self, with_stock: bool) -> Frame {
        Frame::Welcome(Welcome {
            slots: self.options.slots,
            preinstalled: self.options.preinstalled.clone(),
            stock: with_stock.then(|| self.depot.store.stock()),
            refuses_guests: self.options.refuses_guests.clone(),
            paused: self.is_paused,
        })
    }

    fn admit(&mut self, line: Line, admit: AdmitLane, now: Instant) {
        if !self.make_way(line, &admit) {
            return;
        }
        self.lanes_admitted += 1;
        let key = LaneKey(self.lanes_admitted);
        let claim = |user, blob| self.depot.claim(key, user, blob);
        let lane = self
            .check_standing(&admit)
            .and_then(|()| Lane::admit(admit, &self.options, now, claim));
        match lane {
            Ok(lane) => {
                self.lanes.insert(key, lane);
                self.connect(key, line, now);
            }
            Err(reason) => self.send(
                line.session,
                Frame::Refusal(Refusal { lane: line.number, reason, kept: false }),
            ),
        }
    }

    fn enqueue(
        &mut self,
        key: LaneKey,
        Tasks { tasks, .. }: Tasks,
        now: Instant,
    ) -> Result<(), Status> {
        let Some(lane) = self.lanes.get_mut(&key) else { return Ok(()) };
        self.last_busy = now;
        if lane.queue.is_empty() {
            lane.served = now;
        }
        lane.forget_spoiled(&tasks);
        for task in tasks {
            if task.has_blobs() {
                lane.hold(task, |user, blob| self.depot.claim(key, user, blob))?;
            } else {
                lane.queue.push_back(Held { task, data: Box::default(), has_spoken: false });
            }
        }
        self.wake(key);
        self.return_misfits(key);
        Ok(())
    }

    fn on_receipt(&mut self, key: LaneKey, receipt: &Receipt) {
        let Some(lane) = self.lanes.get_mut(&key) else { return };
        for id in &receipt.fetched {
            lane.results.remove(id);
        }
        lane.custody.acknowledge(receipt);
        self.regulate(key);
    }

    fn recall(&mut self, key: LaneKey, recall: &Recall) {
        let count = recall.count as usize;
        if self.lanes.get(&key).is_some_and(|lane| lane.queue.len() < count) {
            self.revoke(key);
        }
        let Some(lane) = self.lanes.get_mut(&key) else { return };
        let kept = lane.queue.len().saturating_sub(count.min(limits::IDS_PER_MESSAGE));
        let stranded = lane
            .arriving
            .extract_if(.., |it| recall.count == u32::MAX || recall.stranded.contains(&it.task.id));
        let ids = lane.queue.drain(kept..).chain(stranded).map(|held| held.task.id).collect();
        self.tell(key, |lane| Frame::Returned(Returned { lane, ids, recalled: true }));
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
        lane.custody.forget(|id| ids.contains(&id));
        lane.queue.retain(|held| !ids.contains(&held.task.id));
        lane.arriving.retain(|held| !ids.contains(&held.task.id));
    }

    pub(super) fn close_lane(&mut self, key: LaneKey) {
        self.revoke(key);
        self.turns.retain(|other| other != key);
        if let Some(lane) = self.lanes.remove(&key) {
            lane.line.map(|line| self.lines.remove(&line));
            // A runner that still works for the lane is in the middle of one of its tasks.
            self.runners.retain(|_, runner| runner.lane != Some(key));
        }
    }
}
