//! One flow of tasks with one filter.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use jinni_lookup::Filter;
use jinni_proto::{
    Pace, ServiceId,
    v1::{OpenLane, Policy, Task},
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{HORIZON, JobKey, account::Root, adoption::Doubts, conduct::Conduct};

/// Bounds how many tasks a host holds for each slot, however short they are.
const MAX_TASKS_PER_SLOT: u32 = 8192;
/// A slot may wait for its next task for one part in this many of a task's time.
const TOLERATED_IDLING: u32 = 10;
/// Bytes count as time, at about a gigabit a second, so that bulky tasks are not queued deep.
const NANOS_PER_BYTE: u64 = 10;
const BULKY_BYTES: u64 = 64 << 10;

pub(super) struct Queued {
    pub task: Task,
    /// How often something outside has killed its runner.
    pub kills: u8,
    /// Whether a client has passed on some of its output, which a rerun would repeat.
    pub has_printed: bool,
    /// The hosts that could not start it, or on which it failed.
    pub refusers: Box<[ServiceId]>,
}

impl Queued {
    pub fn note_refusal(&mut self, host: ServiceId) {
        self.refusers = [&self.refusers[..], &[host]].concat().into();
    }
}

pub(super) struct Lane {
    pub job: JobKey,
    pub root: Root,
    /// The client's number for it.
    pub number: u64,
    pub filter: Filter,
    /// If present, the only hosts that the client accepts.
    pub allowed: Option<FxHashSet<ServiceId>>,
    pub policy: Arc<Policy>,
    /// The hosts that may take its tasks.
    pub eligible: FxHashSet<ServiceId>,
    /// The hosts on which it is open.
    pub holders: FxHashSet<ServiceId>,
    pub queue: VecDeque<Queued>,
    pub doubts: Doubts,
    pub conduct: Conduct,
    /// Where tasks have failed, if the client may send them again.
    pub failed_on: Option<FxHashMap<u64, ServiceId>>,
    /// How many tasks the client has said that it has, and how many are answered.
    pub expected: u64,
    pub answered: u64,
    /// The size of its unanswered tasks, queued or on hosts.
    pub held_bytes: usize,
    pub pace: Pace,
    /// The mean size of the latest tasks' bodies.
    pub body_bytes: u64,
    /// Whether it has had a task that does not suit every host alike.
    pub has_data: bool,
    pub stall: Option<Stall>,
}

/// The lane has tasks, and no eligible host.
pub(super) struct Stall {
    pub since: Instant,
    /// How many hosts there were when the client was last told why.
    pub explained_for: Option<usize>,
}

impl Lane {
    pub fn new(job: JobKey, root: Root, open: OpenLane, filter: Filter) -> Self {
        Self {
            job,
            root,
            number: open.lane,
            filter,
            allowed: open.restricted.then(FxHashSet::default),
            policy: open.policy.unwrap_or_default().into(),
            eligible: FxHashSet::default(),
            holders: FxHashSet::default(),
            doubts: Doubts::default(),
            conduct: Conduct::default(),
            failed_on: open.retried.then(FxHashMap::default),
            expected: open.expected,
            answered: 0,
            queue: VecDeque::new(),
            held_bytes: 0,
            pace: Pace::default(),
            body_bytes: 0,
            has_data: false,
            stall: None,
        }
    }

    /// How much of a host's queue one task takes up.
    pub fn cost(&self) -> Duration {
        let transfer = Duration::from_nanos(self.body_bytes.saturating_mul(NANOS_PER_BYTE));
        // Behind each bulky task waits another, whose body comes while the first runs.
        let most = if self.body_bytes > BULKY_BYTES { HORIZON / 2 } else { HORIZON };
        self.pace.within(transfer.clamp(HORIZON / MAX_TASKS_PER_SLOT, most), most)
    }

    /// The same on a distant host, whose queue must also last until the next tasks can arrive.
    pub fn cost_across(&self, round_trip: Duration) -> Duration {
        let span = self.pace.within(HORIZON, Duration::MAX);
        match round_trip * TOLERATED_IDLING > span {
            true => self.cost().mul_f64(span.div_duration_f64(span + round_trip)),
            false => self.cost(),
        }
    }
}
