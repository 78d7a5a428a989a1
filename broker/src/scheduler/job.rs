//! One client's stream: its beginning and end, and whether the client is still there.

use std::{
    sync::atomic::{AtomicU64, Ordering},
    time::{Duration, Instant},
};

use jinni_proto::{
    JobId, ServiceId, UserId,
    limits::LANE_BYTES,
    tenure::{CLIENT_LEAVE, PULSE},
    v1::{LaneName, Program, Start, from_broker::Frame, job_summary::State},
};
use prost::Message;
use rustc_hash::FxHashMap;
use tonic::Status;

use super::{Action, LaneKey, Scheduler};

/// One client's stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct JobKey(pub u64);

impl JobKey {
    /// One that this process has not had.
    pub(crate) fn unique() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

/// Whose job it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Caller {
    /// Hosts keep each user's runners and blobs apart.
    pub user: UserId,
    /// A guest's tasks go only to hosts that confine them, and have no priority over others'.
    pub is_guest: bool,
}

pub(super) struct Job {
    pub caller: Caller,
    pub id: JobId,
    pub epoch: u64,
    pub program: Program,
    /// Whether a user started it, and not a task.
    pub is_root: bool,
    pub lanes: FxHashMap<u64, LaneKey>,
    /// Hosts that could not run the program, why, and when to try them again.
    pub excluded: FxHashMap<ServiceId, (String, Instant)>,
    /// Since when each host has found no task whose blobs it has. It outlasts a lane, or a job of
    /// many short maps would stay for ever on the host that it began on.
    pub idle_since: FxHashMap<ServiceId, Instant>,
    /// Whether its client has gone on to another broker, though this stream is still open.
    pub has_moved: bool,
    is_cancelled: bool,
    /// The name of the client's machine, and when a host of another name was last lost.
    pub machine: String,
    pub last_loss: Option<Instant>,
    /// Pings count from here.
    started: Instant,
    /// When the client last said anything.
    pub heard: Instant,
    /// When the last ping was sent, and the last that it has answered.
    pinged: Instant,
    pub vouched: Instant,
}

impl Job {
    /// What hosts call one of its lanes, if another broker may want that.
    pub fn name(&self, lane: u64) -> Option<LaneName> {
        (self.epoch > 0).then(|| LaneName { job: self.id.to_wire(), lane, epoch: self.epoch })
    }

    /// Whether its tasks stay where they are.
    pub fn is_silent(&self, now: Instant) -> bool {
        self.has_moved || (self.epoch > 0 && now - self.heard >= CLIENT_LEAVE)
    }

    /// Whether its commands may go on running.
    pub fn has_leave(&self, now: Instant) -> bool {
        self.epoch == 0 || (!self.has_moved && now - self.vouched < CLIENT_LEAVE)
    }

    /// A ping, unless one has been sent since `time`.
    pub fn ping_unless_since(&mut self, time: Instant, now: Instant) -> Option<Frame> {
        (self.pinged < time).then(|| {
            self.pinged = now;
            Frame::Ping((now - self.started).as_nanos() as u64)
        })
    }
}

impl Scheduler {
    /// A client has opened a stream. An error is its fault.
    pub fn on_job_started(
        &mut self,
        key: JobKey,
        caller: Caller,
        start: Start,
        now: Instant,
    ) -> Result<(), Status> {
        if start.encoded_len() > LANE_BYTES {
            return Err(Status::invalid_argument(format!(
                "a program's description is over the limit of {LANE_BYTES} bytes"
            )));
        }
        let (id, is_root) = (JobId::from_wire(&start.job)?, !start.name.is_empty());
        if let Some(reason) =
            self.accounts.get((caller.user, id)).and_then(|it| it.cancellation.as_ref())
        {
            return Err(Status::aborted(reason));
        }
        for job in self.jobs.values_mut().filter(|it| (it.id, it.caller) == (id, caller)) {
            job.has_moved |= job.epoch < start.epoch;
        }
        if is_root {
            self.accounts.enter((caller.user, id), now).describe(&start);
        }
        let (lanes, excluded, idle_since) = Default::default();
        let job = Job {
            caller,
            id,
            epoch: start.epoch,
            program: start.program.unwrap_or_default(),
            is_root,
            lanes,
            excluded,
            idle_since,
            has_moved: false,
            is_cancelled: false,
            machine: start.origin.rsplit('@').next().unwrap_or_default().into(),
            last_loss: None,
            started: now,
            heard: now,
            pinged: now,
            vouched: now,
        };
        if job.epoch > 0 {
            self.next_pulse.get_or_insert(now + PULSE);
        }
        self.jobs.insert(key, job);
        self.actions.push(Action::ToClient(key, Frame::Slots(self.announced_slots)));
        Ok(())
    }

    /// Somebody has cancelled a job. Its stream is about to end, and it may not come back.
    pub(crate) fn on_job_cancelled(&mut self, key: JobKey, reason: &str) {
        let Some(job) = self.jobs.get_mut(&key) else { return };
        job.is_cancelled = true;
        if let Some(account) = self.accounts.get_mut((job.caller.user, job.id)) {
            account.cancellation = Some(reason.into());
        }
    }

    /// A client's stream has ended, and so must its tasks.
    pub fn on_job_ended(&mut self, key: JobKey, now: Instant) {
        self.grants.set(key, false);
        let Some(job) = self.jobs.get(&key) else { return };
        let is_unfinished = job.lanes.values().any(|lane| self.lanes[lane].held_bytes > 0);
        let state = match (job.has_moved, is_unfinished || job.is_cancelled) {
            (true, _) => State::Moved,
            (_, true) => State::Cancelled,
            _ => State::Ended,
        };
        let root = job.is_root.then_some((job.caller.user, job.id));
        // A stream that the client has given up may close after the one that took its place.
        let account = root.and_then(|root| self.accounts.get(root));
        let state = account.is_some_and(|account| account.epoch <= job.epoch).then_some(state);
        // A client that was out of reach has given this stream up, and may be opening another.
        let keep = !job.has_leave(now) && !job.is_cancelled;
        for lane in job.lanes.values().copied().collect::<Vec<_>>() {
            self.close_lane(lane, keep, now);
        }
        self.jobs.remove(&key);
        root.into_iter().for_each(|root| self.accounts.leave(root, state, now));
    }

    /// The streams of the jobs that pass a test of their user and id, with their tasks' streams.
    pub(crate) fn streams(&self, is_chosen: impl Fn(UserId, JobId) -> bool) -> Vec<JobKey> {
        let is_part = |job: &Job| {
            let mut roots = job.lanes.values().map(|lane| self.lanes[lane].root);
            is_chosen(job.caller.user, job.id) || roots.any(|(user, id)| is_chosen(user, id))
        };
        self.jobs.iter().filter(|(_, job)| is_part(job)).map(|(key, _)| *key).collect()
    }

    pub(super) fn on_pong(&mut self, key: JobKey, ping: u64, now: Instant) {
        let Some(job) = self.jobs.get_mut(&key) else { return };
        let pinged = job.started + Duration::from_nanos(ping).min(now - job.started);
        job.vouched = job.vouched.max(pinged);
        let in_doubt = job.lanes.values().filter(|lane| self.lanes[lane].doubts.len() > 0);
        for lane in in_doubt.copied().collect::<Vec<_>>() {
            self.give_up_overdue(lane, now);
        }
    }

    pub(super) fn pulse(&mut self, now: Instant) {
        let mut stranded = Vec::new();
        for (key, job) in self.jobs.iter_mut().filter(|(_, job)| job.epoch > 0) {
            self.next_pulse = Some(now + PULSE);
            self.actions
                .extend(job.ping_unless_since(now, now).map(|ping| Action::ToClient(*key, ping)));
            // A client that sleeps takes no other machine with it. So it is this one that is cut
            // off, and the client will start its commands elsewhere.
            let is_alone = self.hosts.len() <= 1 && job.last_loss > Some(job.vouched);
            if is_alone && !job.has_leave(now) {
                stranded.extend(job.lanes.values().filter(|it| self.lanes[it].policy.is_fenced()));
            }
        }
        for key in stranded {
            for id in self.lanes[&key].holders.clone() {
                self.withdraw(key, id, "the broker was cut off", now);
            }
        }
    }
}
