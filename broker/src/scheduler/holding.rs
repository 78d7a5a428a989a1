//! The tasks of one lane that one host holds.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use jinni_proto::v1::{Policy, Task};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{HORIZON, lane::Queued};

pub(super) struct Holding {
    pub policy: Arc<Policy>,
    /// How many slots each task takes up here.
    pub width: usize,
    /// The serial of the last message that was passed on to the client.
    pub heard: u64,
    tasks: FxHashMap<u64, Queued>,
    /// Those that have given up their slots to wait for other tasks.
    suspended: FxHashSet<u64>,
    /// The lane's cost when this last changed.
    pub cost: Duration,
    /// Whether a task has run, which shows that the program is there and starts.
    pub proven: bool,
    /// Whether the host waits for the client to read. Its tasks then take up no room.
    pub paused: bool,
    /// Whether attempts that were not adopted may still speak. Until a recall is answered it gets
    /// no tasks, or their words would pass for a new attempt's.
    pub is_cancelling: bool,
    pub last_progress: Instant,
    /// `None` while a recall is unanswered.
    pub next_recall: Option<Instant>,
    /// When tasks were last recalled, if none has finished since. Work that this broker
    /// cannot see may have the host's slots.
    pub suspected: Option<Instant>,
}

impl Holding {
    pub fn new(policy: Arc<Policy>, width: usize, now: Instant) -> Self {
        Self {
            policy,
            width,
            heard: 0,
            tasks: FxHashMap::default(),
            suspended: FxHashSet::default(),
            cost: HORIZON,
            proven: false,
            paused: false,
            is_cancelling: false,
            last_progress: now,
            next_recall: Some(now),
            suspected: None,
        }
    }

    pub fn len(&self) -> usize {
        self.tasks.len()
    }

    /// How many of the tasks run, or wait to start.
    pub fn unsuspended(&self) -> usize {
        self.tasks.len() - self.suspended.len()
    }

    /// How many of the tasks have a slot, or are in line for one.
    pub fn active(&self) -> usize {
        if self.paused { 0 } else { self.unsuspended() }
    }

    /// How many slots those would fill.
    pub fn breadth(&self) -> usize {
        self.active() * self.width
    }

    pub fn backlog(&self) -> Duration {
        self.cost * self.breadth() as u32
    }

    pub fn tasks(&self) -> impl Iterator<Item = &Task> {
        self.tasks.values().map(|queued| &queued.task)
    }

    pub fn contains(&self, id: u64) -> bool {
        self.tasks.contains_key(&id)
    }

    pub fn note_printed(&mut self, id: u64) {
        self.tasks.entry(id).and_modify(|queued| queued.has_printed = true);
    }

    pub fn insert(&mut self, queued: Queued) {
        self.tasks.insert(queued.task.id, queued);
    }

    pub fn remove(&mut self, id: u64) -> Option<Queued> {
        if !self.suspended.is_empty() {
            self.suspended.remove(&id);
        }
        self.tasks.remove(&id)
    }

    pub fn remove_all(&mut self) -> Vec<Queued> {
        self.suspended.clear();
        self.tasks.drain().map(|(_, queued)| queued).collect()
    }

    pub fn set_suspended(&mut self, id: u64, suspended: bool) {
        self.suspended.remove(&id);
        if suspended && self.tasks.contains_key(&id) {
            self.suspended.insert(id);
        }
    }
}
