//! Follows `compute/src/host/adoption.rs`.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use jinni_proto::{
    tenure::PULSE,
    v1::{AdmitLane, Claim, Claimed, Dropped, LaneName, Pong, from_host::Frame},
};

use super::{Host, Line, Outside, Socket, send};

impl Host {
    pub(super) fn orphan(&mut self, key: u64, heard: Instant, outside: &mut Outside) {
        let lane = self.lane(key);
        lane.line = None;
        lane.custody.hear(heard);
        if lane.custody.name().is_none() {
            self.close_lane(key, outside);
        }
    }

    pub(super) fn connect(&mut self, key: u64, line: Line, outside: &mut Outside) {
        let lane = self.lanes.get_mut(&key).unwrap();
        lane.line = Some(line);
        lane.custody.join(line.0.connection as u64, &self.pings);
        self.next_pulse.get_or_insert(outside.network.now + PULSE);
        if self.lanes[&key].custody.needs_leave() {
            self.ping(line.0, outside);
        }
    }

    pub(super) fn make_way(
        &mut self,
        line: Line,
        admit: &AdmitLane,
        outside: &mut Outside,
    ) -> bool {
        self.key_of(line).into_iter().for_each(|key| self.close_lane(key, outside));
        let named = admit.name.as_ref().and_then(|name| Some((name, self.find(name)?)));
        let Some((name, key)) = named else { return true };
        if self.is_outdated(key, line, name, outside) {
            return false;
        }
        self.take_off_line(key, line, name, outside);
        self.close_lane(key, outside);
        true
    }

    pub(super) fn on_claim(&mut self, line: Line, claim: Claim, outside: &mut Outside) {
        let ((session, number), now) = (line, outside.network.now);
        let name = claim.name.clone().unwrap_or_default();
        let absent = Frame::Claimed(Claimed { lane: number, ..<_>::default() });
        let key = self.find(&name).filter(|key| !self.is_outdated(*key, line, &name, outside));
        let Some(key) = key else { return send(session, absent, outside) };
        self.take_off_line(key, line, &name, outside);
        if self.lanes[&key].custody.is_stale(&name, now) {
            outside.ledger.tally.count("stale lanes", 1);
            self.close_lane(key, outside);
            return send(session, absent, outside);
        }
        let lane = self.lanes.get_mut(&key).unwrap();
        if !lane.policy.is_guarded() {
            lane.queue.clear();
        }
        (lane.is_paused, lane.is_proven) = (false, true);
        let running = self.runners.iter().filter(|it| it.lane == key).map(|it| it.task);
        let ids = lane.queue.iter().copied().chain(running).collect();
        let frames = lane.custody.hand_over(claim, ids, now);
        outside.ledger.tally.count("adoptions", 1);
        outside.ledger.tally.count("replays", frames.len() as u64 - 1);
        frames.into_iter().for_each(|frame| send(session, frame, outside));
        self.connect(key, line, outside);
        self.regulate(key, outside);
    }

    pub(super) fn on_pong(&mut self, session: Socket, pong: &Pong, outside: &mut Outside) {
        for (key, number) in self.lines_of(session) {
            self.lanes.get_mut(&key).unwrap().custody.on_pong(pong, number, &self.pings);
            self.enforce_leave(key, outside);
        }
    }

    pub(super) fn pulse(&mut self, lateness: Duration, outside: &mut Outside) {
        let (now, mut sessions) = (outside.network.now, BTreeSet::new());
        for key in self.lanes.keys().copied().collect::<Vec<_>>() {
            let lane = self.lanes.get_mut(&key).unwrap();
            let session = lane.line.map(|line| line.0);
            session.and_then(|it| self.sessions.get(&it)).inspect(|it| lane.custody.hear(**it));
            lane.custody.excuse(lateness, now);
            let Some(expiry) = lane.custody.expiry() else { continue };
            if expiry <= now {
                self.tell(key, outside, |lane| Frame::Dropped(Dropped { lane, claimed: false }));
                self.close_lane(key, outside);
            } else {
                sessions.extend(session);
                self.enforce_leave(key, outside);
                self.next_pulse = Some(self.next_pulse.unwrap_or(now + PULSE).min(expiry));
            }
        }
        sessions.into_iter().for_each(|session| self.ping(session, outside));
    }

    fn enforce_leave(&mut self, key: u64, outside: &mut Outside) {
        let Some(lane) = self.lanes.get_mut(&key).filter(|it| it.custody.needs_leave()) else {
            return;
        };
        lane.is_halted = !lane.custody.has_leave(outside.network.now);
        for runner in self.runners.iter_mut().filter(|runner| runner.lane == key) {
            runner.set_fence(&lane.custody);
            runner.is_halted = lane.is_halted;
        }
        self.regulate(key, outside);
    }

    fn ping(&mut self, session: Socket, outside: &mut Outside) {
        send(session, self.pings.ping(outside.network.now), outside);
    }

    fn find(&self, name: &LaneName) -> Option<u64> {
        self.lanes.iter().find(|(_, it)| it.custody.is_called(name)).map(|(key, _)| *key)
    }

    fn is_outdated(&self, key: u64, line: Line, name: &LaneName, outside: &mut Outside) -> bool {
        let custody = &self.lanes[&key].custody;
        let (has_left, claimed) =
            (custody.has_left(name, line.0.connection as u64), custody.name() != Some(name));
        if has_left {
            send(line.0, Frame::Dropped(Dropped { lane: line.1, claimed }), outside);
        }
        has_left
    }

    fn take_off_line(&mut self, key: u64, next: Line, name: &LaneName, outside: &mut Outside) {
        let claimed = self.lanes[&key].custody.name() != Some(name);
        if let Some((session, lane)) = self.lane(key).line.take().filter(|line| *line != next) {
            send(session, Frame::Dropped(Dropped { lane, claimed }), outside);
        }
    }
}
