//! Lanes that outlive their broker: keeping them, handing them to the next, and giving them up.

use std::time::{Duration, Instant};

use jinni_proto::{
    tenure::PULSE,
    v1::{AdmitLane, Claim, Claimed, Dropped, LaneName, Pong, Suspension, from_host::Frame},
};
use rustc_hash::FxHashSet;

use super::{Host, LaneKey, Line, SessionId};
use crate::data::Word;

impl Host {
    /// The lane's broker is gone, and was last heard then.
    pub(super) fn orphan(&mut self, key: LaneKey, heard: Instant) {
        let Some(lane) = self.lanes.get_mut(&key) else { return };
        lane.line.take().map(|line| self.lines.remove(&line));
        lane.custody.hear(heard);
        match lane.custody.name() {
            Some(_) => self.revoke(key),
            None => self.close_lane(key),
        }
    }

    /// Puts a lane on a broker's stream.
    pub(super) fn connect(&mut self, key: LaneKey, line: Line, now: Instant) {
        let Some(lane) = self.lanes.get_mut(&key) else { return };
        lane.line = Some(line);
        lane.custody.join(line.session.0, &self.pings);
        self.lines.insert(line, key);
        if lane.custody.name().is_some() {
            self.next_pulse.get_or_insert(now + PULSE);
        }
        if lane.custody.needs_leave() {
            self.ping(line.session, now);
        }
    }

    /// Closes what a new lane replaces. False if it is the new one that is out of date.
    pub(super) fn make_way(&mut self, line: Line, admit: &AdmitLane) -> bool {
        self.lines.get(&line).copied().into_iter().for_each(|key| self.close_lane(key));
        let named =
            admit.name.as_ref().and_then(|name| Some((name, self.find(&admit.user, name)?)));
        let Some((name, key)) = named else { return true };
        if self.is_outdated(key, line, name) {
            return false;
        }
        self.take_off_line(key, line, name);
        self.close_lane(key);
        true
    }

    pub(super) fn on_claim(&mut self, line: Line, claim: Claim, now: Instant) {
        let (Line { session, number }, name) = (line, claim.name.clone().unwrap_or_default());
        let absent = Frame::Claimed(Claimed { lane: number, ..<_>::default() });
        let key = self.find(&claim.user, &name).filter(|key| !self.is_outdated(*key, line, &name));
        let Some(key) = key else { return self.send(session, absent) };
        self.take_off_line(key, line, &name);
        if self.lanes[&key].custody.is_stale(&name, now) {
            self.close_lane(key);
            return self.send(session, absent);
        }
        self.revoke(key);
        let Some(lane) = self.lanes.get_mut(&key) else { return };
        // The broker places unstarted tasks better, unless it must assume that they have started.
        if !lane.policy.is_guarded() {
            lane.queue.clear();
            lane.arriving.clear();
        }
        lane.is_paused = false;
        let wanted = lane.wanted();
        let runners = || self.runners.values().filter(|runner| runner.lane == Some(key));
        let unstarted = lane.queue.iter().chain(&lane.arriving).map(|held| held.task.id);
        let ids = unstarted.chain(runners().flat_map(|runner| runner.tasks())).collect();
        let mut frames = lane.custody.hand_over(claim, ids, now);
        let suspended = runners().filter(|it| it.is_suspended).filter_map(|it| it.last_task());
        let suspend = |task| Frame::Suspension(Suspension { lane: number, task, suspended: true });
        frames.extend(suspended.map(suspend));
        frames.into_iter().for_each(|frame| self.send(session, frame));
        self.connect(key, line, now);
        wanted.into_iter().for_each(|blob| self.on_word(key, blob, Word::Wanted));
        self.regulate(key);
        self.wake(key);
    }

    pub(super) fn on_pong(&mut self, session: SessionId, pong: &Pong, now: Instant) {
        let lines = self.lines.iter().filter(|(line, _)| line.session == session);
        for (line, key) in lines.map(|(line, key)| (*line, *key)).collect::<Vec<_>>() {
            let Some(lane) = self.lanes.get_mut(&key) else { continue };
            lane.custody.on_pong(pong, line.number, &self.pings);
            self.enforce_leave(key, now);
        }
    }

    /// Gives up the lanes whose brokers have been silent for too long, and pings the others'.
    pub(super) fn pulse(&mut self, now: Instant, lateness: Duration) {
        let mut sessions = FxHashSet::default();
        for key in self.lanes.keys().copied().collect::<Vec<_>>() {
            let Some(lane) = self.lanes.get_mut(&key) else { continue };
            let session = lane.line.map(|line| line.session);
            session.and_then(|it| self.sessions.get(&it)).inspect(|it| lane.custody.hear(it.heard));
            lane.custody.excuse(lateness, now);
            let Some(expiry) = lane.custody.expiry() else { continue };
            if expiry <= now {
                self.tell(key, |lane| Frame::Dropped(Dropped { lane, claimed: false }));
                self.close_lane(key);
            } else {
                sessions.extend(session);
                self.enforce_leave(key, now);
                self.next_pulse = Some(self.next_pulse.unwrap_or(now + PULSE).min(expiry));
            }
        }
        sessions.into_iter().for_each(|session| self.ping(session, now));
    }

    /// Runners stop and continue their commands by themselves. This keeps the books.
    fn enforce_leave(&mut self, key: LaneKey, now: Instant) {
        let Some(lane) = self.lanes.get_mut(&key).filter(|it| it.custody.needs_leave()) else {
            return;
        };
        let has_leave = lane.custody.has_leave(now);
        let halt = lane.halted.take_if(|_| has_leave).map(|since| now - since);
        if !has_leave {
            lane.halted.get_or_insert(now);
        }
        for runner in self.runners.values_mut().filter(|runner| runner.lane == Some(key)) {
            runner.fence(&lane.custody);
            runner.is_halted = !has_leave;
            // Time spent stopped does not count toward a time-out.
            runner.last_progress = now.min(runner.last_progress + halt.unwrap_or_default());
        }
        self.regulate(key);
        self.wake(key);
    }

    fn ping(&mut self, session: SessionId, now: Instant) {
        let ping = self.pings.ping(now);
        self.send(session, ping);
    }

    fn find(&self, user: &[u8], name: &LaneName) -> Option<LaneKey> {
        let mut lanes = self.lanes.iter();
        lanes.find(|(_, it)| it.custody.is_called(name) && it.briefing.user == user).map(|it| *it.0)
    }

    /// Whether a later broker has a lane, or the same on a later stream; if so, `line` is told.
    fn is_outdated(&mut self, key: LaneKey, line: Line, name: &LaneName) -> bool {
        let custody = &self.lanes[&key].custody;
        let (has_left, claimed) =
            (custody.has_left(name, line.session.0), custody.name() != Some(name));
        if has_left {
            self.send(line.session, Frame::Dropped(Dropped { lane: line.number, claimed }));
        }
        has_left
    }

    /// Tells the broker that has a lane, unless that is on `next` too, that it has it no longer.
    fn take_off_line(&mut self, key: LaneKey, next: Line, name: &LaneName) {
        let Some(lane) = self.lanes.get_mut(&key) else { return };
        let (Some(line), claimed) = (lane.line.take(), lane.custody.name() != Some(name)) else {
            return;
        };
        self.lines.remove(&line);
        if line != next {
            self.send(line.session, Frame::Dropped(Dropped { lane: line.number, claimed }));
        }
    }
}
