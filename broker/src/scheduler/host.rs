//! What the scheduler knows of one host, and the tasks that it has sent there.

use std::{
    collections::BTreeMap,
    fmt,
    sync::Arc,
    time::{Duration, Instant},
};

use jinni_lookup::Item;
use jinni_proto::{
    Rank, UserId, Value, capacity, names,
    v1::{Blob, Policy, Stock, Welcome},
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{HORIZON, Job, LaneKey, holding::Holding, lane::Lane};

/// A host that must first be sent the program counts as this much slower.
const COLD_PENALTY: f64 = 4.0;
/// How much slower a full host counts than an empty one: its cores share caches and power.
const CROWDING_PENALTY: f64 = 0.25;
const MAX_SLOTS: u32 = 1 << 16;
const MAX_STOCK: usize = 1 << 18;
const USUAL_MBIT: f64 = 1000.0;

pub(super) struct Host {
    pub item: Arc<Item>,
    pub name: String,
    /// Zero until the host has said, and while it is paused or draining.
    pub slots: usize,
    /// Zero unless it is distant.
    pub round_trip: Duration,
    preinstalled: String,
    /// The blobs that it has, by their numbers.
    stock: FxHashSet<u64>,
    draining: bool,
    paused: bool,
    refuses_guests: String,
    speed: f64,
    cores: f64,
    load: f64,
    /// 0 if unknown.
    mbit: f64,
    holdings: FxHashMap<LaneKey, Holding>,
    /// The sums over `holdings` of their breadths, and by rank of their backlogs.
    held: usize,
    backlog: BTreeMap<Rank, Duration>,
}

/// Why a host cannot take a lane's tasks.
pub(super) enum Objection {
    Unfit(String),
    /// It could, if the tasks' ancestors were not waiting there with this resource.
    Ancestors(String),
}

impl fmt::Display for Objection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unfit(reason) => f.write_str(reason),
            Self::Ancestors(resource) => write!(f, "the task's own ancestors hold its {resource}"),
        }
    }
}

impl Host {
    pub fn new(item: Arc<Item>) -> Self {
        let mut host = Self {
            item: item.clone(),
            name: String::new(),
            slots: 0,
            round_trip: Duration::ZERO,
            preinstalled: String::new(),
            stock: FxHashSet::default(),
            draining: false,
            paused: false,
            refuses_guests: String::new(),
            speed: 0.0,
            cores: 0.0,
            load: 0.0,
            mbit: 0.0,
            holdings: FxHashMap::default(),
            held: 0,
            backlog: BTreeMap::new(),
        };
        host.describe(item);
        host
    }

    pub fn describe(&mut self, item: Arc<Item>) {
        let number = |name| item.attributes.get(name).and_then(Value::as_number).unwrap_or(0.0);
        self.speed = number(names::SPEED).max(1.0);
        self.cores = number(names::CORES).max(1.0);
        self.load = number(names::LOAD);
        self.mbit = number(names::BANDWIDTH);
        (self.name, self.item) = (item.name(), item);
    }

    pub fn welcome(&mut self, welcome: Welcome) {
        (self.paused, self.refuses_guests) = (welcome.paused, welcome.refuses_guests);
        self.slots =
            if self.draining || self.paused { 0 } else { welcome.slots.min(MAX_SLOTS) as usize };
        self.preinstalled = welcome.preinstalled;
        self.restock(welcome.stock.unwrap_or_default());
    }

    pub fn restock(&mut self, Stock { gained, lost }: Stock) {
        lost.iter().for_each(|number| _ = self.stock.remove(number));
        self.stock.extend(gained.into_iter().take(MAX_STOCK - self.stock.len()));
    }

    pub fn has(&self, blob: &Blob, user: UserId) -> bool {
        self.stock.contains(&blob.stock_number(user))
    }

    pub fn transfer_time(&self, bytes: u64) -> Duration {
        let mbit = if self.mbit > 0.0 { self.mbit.max(1.0) } else { USUAL_MBIT };
        Duration::from_secs_f64(bytes as f64 * 8e-6 / mbit)
    }

    pub fn drain(&mut self) {
        (self.draining, self.slots) = (true, 0);
    }

    pub fn objection(&self, lane: &Lane, job: &Job) -> Option<Objection> {
        let Item { id, attributes, .. } = &*self.item;
        let is_refused = lane.allowed.as_ref().is_some_and(|allowed| !allowed.contains(id));
        let refuses_guest = job.caller.is_guest && !self.refuses_guests.is_empty();
        let unfit = (lane.filter.mismatch(attributes))
            .or_else(|| is_refused.then(|| "the program's predicate rejects it".into()))
            .or_else(|| job.excluded.get(id).map(|(reason, _)| reason.clone()))
            .or_else(|| self.draining.then(|| "it is shutting down".into()))
            .or_else(|| self.paused.then(|| "it is paused".into()))
            .or_else(|| refuses_guest.then(|| self.refuses_guests.clone()))
            .or_else(|| lane.policy.shortfall(self.slots, attributes));
        let is_tied_up = |(name, needed): &(&String, &u64)| {
            let here = lane.policy.ancestors.iter().filter(|it| it.host == id.to_wire());
            let held = here.filter_map(|it| it.resources.get(*name));
            held.fold(**needed, |sum, it| sum.saturating_add(*it)) > capacity(attributes, name)
        };
        let tied_up = || lane.policy.resources.iter().find(is_tied_up);
        unfit.map(Objection::Unfit).or_else(|| Some(Objection::Ancestors(tied_up()?.0.clone())))
    }

    /// Whether the host can start the lane's tasks without being sent their program.
    pub fn is_warm(&self, key: LaneKey, policy: &Policy, job: &Job) -> bool {
        let mut executables = job.program.builds.iter().filter_map(|it| it.executable.as_ref());
        self.holding(key).is_some_and(|holding| holding.proven)
            || policy.command
            || job.program.is_preinstalled(&self.preinstalled)
            || executables.any(|blob| self.has(blob, job.caller.user))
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

    /// How many tasks with this policy could start here at once.
    pub fn vacancies(&self, policy: &Policy) -> usize {
        self.resources_for(policy).min(self.free_slots() / policy.width(self.slots))
    }

    /// How many more tasks with this policy there are resources for.
    pub fn resources_for(&self, policy: &Policy) -> usize {
        let fitting = |(name, needed): (&String, &u64)| self.unreserved(name).checked_div(*needed);
        policy.resources.iter().filter_map(fitting).min().map_or(usize::MAX, |count| count as usize)
    }

    pub fn unreserved(&self, resource: &str) -> u64 {
        let held =
            |it: &Holding| Some(it.policy.resources.get(resource)?.saturating_mul(it.len() as u64));
        let total = capacity(&self.item.attributes, resource);
        self.holdings.values().filter_map(held).fold(total, u64::saturating_sub)
    }

    /// How many slots' worth of tasks wait here.
    pub fn surplus(&self) -> usize {
        self.held.saturating_sub(self.slots)
    }

    /// How much more work its queue takes of this rank, which goes ahead of all lower ranks.
    pub fn headroom(&self, rank: Rank) -> Duration {
        let ahead = self.backlog.range(rank..).filter(|_| !rank.starts_at_once());
        let ahead = ahead.map(|(_, backlog)| *backlog).sum();
        (HORIZON * self.slots as u32).saturating_sub(ahead)
    }

    /// The highest rank for which it has no headroom.
    pub fn full_at(&self) -> Option<Rank> {
        let mut room = HORIZON * self.slots as u32;
        self.backlog.iter().rev().find_map(|(rank, backlog)| {
            room = room.saturating_sub(*backlog);
            room.is_zero().then_some(*rank)
        })
    }

    /// Whether its tasks of this rank have turned out far longer than they seemed when sent.
    pub fn is_swamped(&self, rank: Rank) -> bool {
        self.backlog.get(&rank).is_some_and(|backlog| *backlog > 3 * HORIZON * self.slots as u32)
    }

    pub fn holding(&self, key: LaneKey) -> Option<&Holding> {
        self.holdings.get(&key)
    }

    pub fn suspected(&self, key: LaneKey) -> Option<Instant> {
        self.holding(key)?.suspected
    }

    pub fn holdings(&self) -> impl Iterator<Item = (LaneKey, &Holding)> {
        self.holdings.iter().map(|(key, holding)| (*key, holding))
    }

    pub fn open(&mut self, key: LaneKey, policy: Arc<Policy>, now: Instant) {
        let width = policy.width(self.slots);
        self.holdings.entry(key).or_insert_with(|| Holding::new(policy, width, now));
    }

    /// The only way to change a holding, so that the sums stay right.
    pub fn change<T>(&mut self, key: LaneKey, change: impl FnOnce(&mut Holding) -> T) -> Option<T> {
        let holding = self.holdings.get_mut(&key)?;
        let backlog = self.backlog.entry(holding.policy.rank()).or_default();
        self.held -= holding.breadth();
        *backlog -= holding.backlog();
        let outcome = change(holding);
        self.held += holding.breadth();
        *backlog += holding.backlog();
        Some(outcome)
    }

    /// Forgets a lane that has no tasks here.
    pub fn close(&mut self, key: LaneKey) {
        self.holdings.remove(&key);
        self.backlog.retain(|_, backlog| !backlog.is_zero());
    }
}
