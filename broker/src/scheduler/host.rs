//! What the scheduler knows of one host, and the tasks that it has sent there.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use jinni_lookup::Item;
use jinni_proto::{
    Value, names,
    v1::{HostRef, Welcome},
};
use rustc_hash::FxHashMap;

use super::{
    HORIZON, Job, LaneKey,
    lane::{Lane, Queued},
};

/// A host that must first be sent the program counts as this much slower.
const COLD_PENALTY: f64 = 4.0;
/// How much slower a full host counts than an empty one: its cores share caches and power.
const CROWDING_PENALTY: f64 = 0.25;
const MAX_SLOTS: u32 = 1 << 16;

pub(super) struct Host {
    pub item: Arc<Item>,
    /// Zero until the host has said, and once it is draining.
    pub slots: usize,
    welcome: Welcome,
    draining: bool,
    speed: f64,
    cores: f64,
    load: f64,
    holdings: FxHashMap<LaneKey, Holding>,
    /// The sums over `holdings` of their tasks, and of their tasks' costs.
    held: usize,
    backlog: Duration,
}

/// One lane on one host.
pub(super) struct Holding {
    pub tasks: FxHashMap<u64, Queued>,
    /// The lane's cost when this last changed.
    pub cost: Duration,
    /// Whether a result has come back, which shows that the program is there and starts.
    pub proven: bool,
    /// Whether the host waits for the client to read. Its tasks then take up no room.
    pub paused: bool,
    pub last_progress: Instant,
    /// `None` while a recall is unanswered.
    pub next_recall: Option<Instant>,
}

impl Holding {
    pub fn active(&self) -> usize {
        if self.paused { 0 } else { self.tasks.len() }
    }

    fn backlog(&self) -> Duration {
        self.cost * self.active() as u32
    }
}

impl Host {
    pub fn new(item: Arc<Item>) -> Self {
        let mut host = Self {
            item: item.clone(),
            slots: 0,
            welcome: Welcome::default(),
            draining: false,
            speed: 0.0,
            cores: 0.0,
            load: 0.0,
            holdings: FxHashMap::default(),
            held: 0,
            backlog: Duration::ZERO,
        };
        host.describe(item);
        host
    }

    pub fn describe(&mut self, item: Arc<Item>) {
        let number = |name| item.attributes.get(name).and_then(Value::as_number).unwrap_or(0.0);
        self.speed = number(names::SPEED).max(1.0);
        self.cores = number(names::CORES).max(1.0);
        self.load = number(names::LOAD);
        self.item = item;
    }

    pub fn welcome(&mut self, welcome: Welcome) {
        self.slots = if self.draining { 0 } else { welcome.slots.min(MAX_SLOTS) as usize };
        self.welcome = welcome;
    }

    pub fn drain(&mut self) {
        (self.draining, self.slots) = (true, 0);
    }

    pub fn reference(&self) -> HostRef {
        let Item { id, addresses, .. } = &*self.item;
        HostRef { id: id.to_wire(), name: self.item.name(), addresses: addresses.clone() }
    }

    /// Why this host cannot take the lane's tasks, if it cannot.
    pub fn objection(&self, lane: &Lane, job: &Job) -> Option<String> {
        if let Some(mismatch) = lane.filter.mismatch(&self.item.attributes) {
            Some(mismatch)
        } else if let Some((reason, _)) = job.excluded.get(&self.item.id) {
            Some(reason.clone())
        } else if self.draining {
            Some("it is shutting down".into())
        } else {
            (self.slots == 0).then(|| "it offers no slots".into())
        }
    }

    /// Whether the host can start the lane's tasks without being sent their program.
    pub fn is_warm(&self, key: LaneKey, job: &Job) -> bool {
        let is_cached = |hash| {
            let user = job.user.to_wire();
            self.welcome.programs.iter().any(|it| it.hash == hash && it.user == user)
        };
        let executables = job.program.builds.iter().filter_map(|it| it.executable.as_ref());
        self.holding(key).is_some_and(|holding| holding.proven)
            || job.program.is_preinstalled(&self.welcome.preinstalled)
            || executables.map(|blob| &blob.hash).any(is_cached)
    }

    /// How fast one more task would run here, if `planned` others were sent first.
    pub fn merit(&self, planned: usize, is_warm: bool) -> f64 {
        let ours = (self.held + planned) as f64;
        let share_of_core = (self.cores / (self.load.max(ours) + 1.0)).min(1.0);
        let crowding = 1.0 + CROWDING_PENALTY * ours / self.slots as f64;
        self.speed * share_of_core / crowding / if is_warm { 1.0 } else { COLD_PENALTY }
    }

    pub fn free_slots(&self) -> usize {
        self.slots.saturating_sub(self.held)
    }

    /// How many tasks wait here for a slot.
    pub fn surplus(&self) -> usize {
        self.held.saturating_sub(self.slots)
    }

    /// How much more work its queue takes.
    pub fn headroom(&self) -> Duration {
        (HORIZON * self.slots as u32).saturating_sub(self.backlog)
    }

    /// Whether its tasks have turned out far longer than they seemed when sent.
    pub fn is_swamped(&self) -> bool {
        self.backlog > 3 * HORIZON * self.slots as u32
    }

    pub fn holding(&self, key: LaneKey) -> Option<&Holding> {
        self.holdings.get(&key)
    }

    pub fn holdings(&self) -> impl Iterator<Item = (LaneKey, &Holding)> {
        self.holdings.iter().map(|(key, holding)| (*key, holding))
    }

    pub fn open(&mut self, key: LaneKey, now: Instant) {
        let holding = Holding {
            tasks: FxHashMap::default(),
            cost: HORIZON,
            proven: false,
            paused: false,
            last_progress: now,
            next_recall: Some(now),
        };
        self.holdings.insert(key, holding);
    }

    /// The only way to change a holding, so that the sums stay right.
    pub fn change<T>(&mut self, key: LaneKey, change: impl FnOnce(&mut Holding) -> T) -> Option<T> {
        let holding = self.holdings.get_mut(&key)?;
        self.held -= holding.active();
        self.backlog -= holding.backlog();
        let outcome = change(holding);
        self.held += holding.active();
        self.backlog += holding.backlog();
        Some(outcome)
    }

    /// Forgets a lane, and returns its tasks. `None` if it was not open here.
    pub fn close(&mut self, key: LaneKey) -> Option<Vec<Queued>> {
        let tasks = self.change(key, |holding| std::mem::take(&mut holding.tasks))?;
        self.holdings.remove(&key);
        Some(tasks.into_values().collect())
    }
}
