//! A model of `jinni_compute`'s host, round its real [`Custody`]. Functions have the names of those
//! that they stand for. It has no programs, blobs or nested tasks.

mod adoption;
mod slots;

use std::{
    collections::{BTreeMap, VecDeque},
    time::Instant,
};

use jinni_compute::{Custody, Pings, Serials};
use jinni_proto::v1::{AdmitLane, Policy, Returned, Welcome, from_host::Frame, to_host};

use super::{
    network::{Message, Socket},
    node::Outside,
    runner::Runner,
};

/// A broker's stream, and its number for a lane.
type Line = (Socket, u64);

pub struct Host {
    node: usize,
    slots: u32,
    /// When each broker was last heard.
    sessions: BTreeMap<Socket, Instant>,
    lanes: BTreeMap<u64, Lane>,
    lanes_admitted: u64,
    pub runners: Vec<Runner>,
    serials: Serials,
    pings: Pings,
    next_pulse: Option<Instant>,
}

struct Lane {
    line: Option<Line>,
    custody: Custody,
    policy: Policy,
    queue: VecDeque<u64>,
    is_halted: bool,
    is_paused: bool,
    /// Whether a broker has reason to send it more tasks than it has slots.
    is_proven: bool,
}

impl Host {
    pub fn new(node: usize, slots: u32, outside: &mut Outside) -> Self {
        let (sessions, lanes, lanes_admitted, runners, next_pulse) = Default::default();
        let (serials, pings) =
            (Serials::new(outside.random.u64(..)), Pings::new(outside.network.now));
        Self { node, slots, sessions, lanes, lanes_admitted, runners, serials, pings, next_pulse }
    }

    pub fn begin_turn(&mut self, outside: &mut Outside) {
        let now = outside.network.now;
        if let Some(due) = self.next_pulse.take_if(|at| *at <= now) {
            self.pulse(now - due, outside);
        }
    }

    pub fn on_message(&mut self, session: Socket, message: Message, outside: &mut Outside) {
        match message {
            Message::Open => {
                self.sessions.insert(session, outside.network.now);
                send(
                    session,
                    Frame::Welcome(Welcome { slots: self.slots, ..<_>::default() }),
                    outside,
                );
            }
            Message::HealthCheck => outside.network.send(session, Message::Healthy),
            Message::ToHost(frame) => self.on_request(session, frame, outside),
            Message::Closed(_) => {
                let heard = self.sessions.remove(&session).unwrap();
                for (key, _) in self.lines_of(session) {
                    self.orphan(key, heard, outside);
                }
            }
            _ => {}
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.next_pulse
    }

    /// The clients' numbers for the lanes that it has, each with whether anything is left of it.
    pub fn holdings(&self) -> impl Iterator<Item = (u64, bool)> {
        self.lanes.iter().filter_map(|(key, lane)| {
            let is_working = self.runners.iter().any(|runner| runner.lane == *key);
            Some((
                lane.custody.name()?.lane,
                is_working || !lane.queue.is_empty() || lane.custody.awaits_receipts(),
            ))
        })
    }

    fn on_request(&mut self, session: Socket, frame: to_host::Frame, outside: &mut Outside) {
        use to_host::Frame::{Admit, Cancel, Claim, Close, Pong, Recall, Receipt, Tasks};
        self.sessions.insert(session, outside.network.now);
        let key = |number| self.key_of((session, number));
        match frame {
            Admit(admit) => self.admit((session, admit.lane), admit, outside),
            Claim(claim) => self.on_claim((session, claim.lane), claim, outside),
            Pong(pong) => self.on_pong(session, &pong, outside),
            Tasks(tasks) if let Some(key) = key(tasks.lane) => {
                self.enqueue(key, tasks.tasks.iter().map(|it| it.id))
            }
            Close(close) if let Some(key) = key(close.lane) => match close.keep {
                true => self.orphan(key, outside.network.now, outside),
                false => self.close_lane(key, outside),
            },
            Receipt(receipt) if let Some(key) = key(receipt.lane) => {
                self.lane(key).custody.acknowledge(&receipt);
                self.regulate(key, outside);
            }
            Cancel(cancel) if let Some(key) = key(cancel.lane) => {
                self.cancel(key, &cancel.ids, outside)
            }
            Recall(recall) if let Some(key) = key(recall.lane) => {
                let queue = &mut self.lane(key).queue;
                let ids =
                    queue.drain(queue.len().saturating_sub(recall.count as usize)..).collect();
                self.tell(key, outside, |lane| {
                    Frame::Returned(Returned { lane, ids, recalled: true })
                });
            }
            _ => {}
        }
    }

    fn admit(&mut self, line: Line, admit: AdmitLane, outside: &mut Outside) {
        if !self.make_way(line, &admit, outside) {
            return;
        }
        let now = outside.network.now;
        let custody = Custody::new(&admit, self.slots, now);
        let lane = Lane {
            line: None,
            is_halted: !custody.has_leave(now),
            custody,
            policy: *admit.policy.unwrap_or_default(),
            queue: VecDeque::new(),
            is_paused: false,
            is_proven: false,
        };
        self.lanes_admitted += 1;
        self.lanes.insert(self.lanes_admitted, lane);
        self.connect(self.lanes_admitted, line, outside);
    }

    fn enqueue(&mut self, key: u64, ids: impl Iterator<Item = u64>) {
        let running = self.runners.iter().filter(|runner| runner.lane == key).count();
        let (slots, lane) = (self.slots as usize, self.lane(key));
        lane.queue.extend(ids);
        assert!(
            lane.is_proven || running + lane.queue.len() <= slots,
            "a host was sent more than its slots before it had finished anything"
        );
    }

    fn cancel(&mut self, key: u64, ids: &[u64], outside: &mut Outside) {
        self.dismiss(|runner| runner.lane == key && ids.contains(&runner.task), outside);
        self.lane(key).custody.forget(|id| ids.contains(&id));
        self.lane(key).queue.retain(|id| !ids.contains(id));
    }

    fn close_lane(&mut self, key: u64, outside: &mut Outside) {
        self.lanes.remove(&key);
        self.dismiss(|runner| runner.lane == key, outside);
    }

    fn dismiss(&mut self, is_chosen: impl Fn(&Runner) -> bool, outside: &mut Outside) {
        for mut runner in self.runners.extract_if(.., |runner| is_chosen(runner)) {
            runner.kill(&mut outside.ledger);
        }
    }

    fn lane(&mut self, key: u64) -> &mut Lane {
        self.lanes.get_mut(&key).unwrap()
    }

    fn key_of(&self, line: Line) -> Option<u64> {
        self.lanes.iter().find(|(_, lane)| lane.line == Some(line)).map(|(key, _)| *key)
    }

    /// The key and the broker's number of each lane on a stream.
    fn lines_of(&self, session: Socket) -> Vec<(u64, u64)> {
        let lines = self.lanes.iter().filter_map(|(key, lane)| Some((*key, lane.line?)));
        lines.filter(|(_, line)| line.0 == session).map(|(key, line)| (key, line.1)).collect()
    }

    fn tell(&self, key: u64, outside: &mut Outside, frame: impl FnOnce(u64) -> Frame) {
        if let Some((session, number)) = self.lanes[&key].line {
            send(session, frame(number), outside);
        }
    }
}

fn send(session: Socket, frame: Frame, outside: &mut Outside) {
    outside.network.send(session, Message::FromHost(frame));
}
