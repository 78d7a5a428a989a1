//! The task that owns a host's slots, lanes and runners.

mod adoption;
mod blobs;
mod ousting;
mod owner;
mod reports;
mod requests;
mod review;
mod slots;

use std::time::Instant;

use jinni_net::{Alarm, Outbox, clock};
use jinni_proto::{
    BlobId, Turns,
    v1::{FromHost, from_host::Frame, to_host},
};
use jinni_store::Store;
use rustc_hash::FxHashMap;
use tokio::sync::{mpsc, oneshot};
use tonic::Status;

pub use self::owner::{Adjustment, RunningTask, Survey};
use crate::{
    ComputeOptions, Pings, Serials, Surroundings,
    data::{Depot, Word},
    lane::Lane,
    reader::Report,
    runner::Runner,
};

/// One stream of work.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct SessionId(pub u64);

/// A lane, for as long as it is on this host.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct LaneKey(u64);

/// A lane as one broker knows it: by its stream, and that stream's number for it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Line {
    session: SessionId,
    number: u64,
}

struct Session {
    outbox: SessionOutbox,
    heard: Instant,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct RunnerId(u64);

pub(crate) type SessionOutbox = Outbox<Result<FromHost, Status>>;

pub(crate) enum Event {
    Opened(SessionId, SessionOutbox),
    FromSession(SessionId, to_host::Frame),
    Closed(SessionId, Option<Status>),
    OfDatum(LaneKey, BlobId, Word),
    FromRunner(RunnerId, Report),
    /// Finish what runs, return the rest, and then drop the sender.
    Drain(oneshot::Sender<()>),
    Adjust(Adjustment),
    /// More users are revoked.
    Oust,
    Survey(oneshot::Sender<Survey>),
}

pub(crate) struct Host {
    options: ComputeOptions,
    surroundings: Surroundings,
    depot: Depot,
    events: mpsc::Sender<Event>,
    sessions: FxHashMap<SessionId, Session>,
    lanes: FxHashMap<LaneKey, Lane>,
    lines: FxHashMap<Line, LaneKey>,
    lanes_admitted: u64,
    serials: Serials,
    pings: Pings,
    next_pulse: Option<Instant>,
    /// When it last had a task.
    last_busy: Instant,
    is_paused: bool,
    /// Lanes that may have tasks to start.
    turns: Turns<LaneKey>,
    runners: FxHashMap<RunnerId, Runner>,
    runners_started: u64,
    next_review: Option<Instant>,
    is_draining: bool,
    drained: Vec<oneshot::Sender<()>>,
}

impl Host {
    pub fn new(
        options: ComputeOptions,
        surroundings: Surroundings,
        store: Store,
        events: mpsc::Sender<Event>,
    ) -> Self {
        let started = clock::now();
        Self {
            lines: FxHashMap::default(),
            lanes_admitted: 0,
            serials: Serials::new(fastrand::u64(..)),
            pings: Pings::new(started),
            next_pulse: None,
            last_busy: started,
            is_paused: false,
            options,
            surroundings,
            depot: Depot::new(store, events.clone()),
            events,
            sessions: FxHashMap::default(),
            lanes: FxHashMap::default(),
            turns: Turns::default(),
            runners: FxHashMap::default(),
            runners_started: 0,
            next_review: None,
            is_draining: false,
            drained: Vec::new(),
        }
    }

    pub async fn run(mut self, mut inbox: mpsc::Receiver<Event>) {
        let mut events = Vec::new();
        let store = self.depot.store.clone();
        let mut alarm = Alarm::on(clock::now);
        loop {
            tokio::select! {
                biased;
                // First, so that brokers know of a blob before any result that names it.
                stock = store.news() => self.broadcast(&Frame::Stock(stock)),
                _ = inbox.recv_many(&mut events, usize::MAX) => {}
                () = alarm.ring(self.next_review.into_iter().chain(self.next_pulse).min()) => {}
            }
            let now = clock::now();
            // First, since what has queued during a long pause is no sign of life.
            if let Some(due) = self.next_pulse.take_if(|at| *at <= now) {
                self.pulse(now, now - due);
            }
            for event in events.drain(..) {
                self.handle(event, now);
            }
            if self.is_draining {
                self.continue_draining();
            }
            self.tend_slots(now);
        }
    }

    fn handle(&mut self, event: Event, now: Instant) {
        match event {
            Event::Opened(session, outbox) => self.on_opened(session, outbox, now),
            Event::FromSession(session, frame) => {
                if let Err(fault) = self.on_request(session, frame, now) {
                    self.on_closed(session, Some(fault));
                }
            }
            Event::Closed(session, fault) => self.on_closed(session, fault),
            Event::OfDatum(lane, blob, word) => self.on_word(lane, blob, word),
            Event::FromRunner(runner, report) => self.on_report(runner, report, now),
            Event::Drain(done) => self.on_drain(done),
            Event::Adjust(adjustment) => self.adjust(adjustment),
            Event::Oust => self.oust(),
            Event::Survey(reply) => drop(reply.send(self.survey(now))),
        }
    }

    fn send(&mut self, session: SessionId, frame: Frame) {
        if let Some(Session { outbox, .. }) = self.sessions.get_mut(&session) {
            outbox.send(Ok(FromHost { frame: Some(frame) }));
        }
    }

    /// Sends a lane's broker, if it has one, the frame that is made from its number for the lane.
    fn tell(&mut self, key: LaneKey, frame: impl FnOnce(u64) -> Frame) {
        if let Some(Line { session, number }) = self.lanes.get(&key).and_then(|lane| lane.line) {
            self.send(session, frame(number));
        }
    }

    fn broadcast(&mut self, frame: &Frame) {
        for Session { outbox, .. } in self.sessions.values_mut() {
            outbox.send(Ok(FromHost { frame: Some(frame.clone()) }));
        }
    }

    /// Notes that a lane may have tasks to start.
    fn wake(&mut self, key: LaneKey) {
        if let Some(lane) = self.lanes.get(&key).filter(|_| !self.turns.iter().any(|it| it == key))
        {
            self.turns.push_back(lane.code.rank(&lane.policy), key);
        }
    }
}
