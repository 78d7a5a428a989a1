//! One lane on this host: its program, its unstarted tasks, and what its client has yet to fetch.

use std::{
    collections::VecDeque,
    hash::BuildHasher,
    path::PathBuf,
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use jinni_proto::{
    BadId, BlobId, Pace, Rank, UserId, amount, intern, names,
    v1::{AdmitLane, Policy, Task},
};
use jinni_store::Pin;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use crate::{ComputeOptions, Custody, Platform, data::Datum, host::Line, wire::OWN_EXECUTABLE};

/// A runner is sent this much work at once. Less would starve it; more could wait behind a slow task.
const FEED: Duration = Duration::from_millis(8);
/// Commands' results gather for longer.
const FEED_COMMANDS: Duration = Duration::from_millis(20);
const MAX_FEED_TASKS: u32 = 4096;

/// A task, and the blobs that it needs.
pub(crate) struct Held {
    pub task: Task,
    pub data: Box<[Arc<Datum>]>,
    /// Whether this attempt has given any output.
    pub has_spoken: bool,
}

impl Held {
    pub fn is_ready(&self) -> bool {
        self.data.iter().all(|datum| datum.is_ready())
    }

    pub fn needs(&self, blob: BlobId) -> bool {
        self.data.iter().any(|datum| datum.blob() == blob)
    }
}

/// Lanes with the same code share warm runners.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Code {
    pub user: UserId,
    /// `None` for the host's own executable.
    pub executable: Option<BlobId>,
    /// A hash of all the program's builds, which a runner passes on to its tasks' children.
    builds: u64,
    pub test_harness: bool,
    pub cores: usize,
    pub is_guest: bool,
    /// A runner of commands ends every process below it after each, so it runs nothing else.
    pub is_command: bool,
}

impl Code {
    /// How much work a runner is sent at once.
    pub fn feed(&self) -> Duration {
        if self.is_command { FEED_COMMANDS } else { FEED }
    }

    /// A lane's place in line. A guest chooses its own depth, so that earns it nothing.
    pub fn rank(&self, policy: &Policy) -> Rank {
        if self.is_guest { policy.rank().between_jobs() } else { policy.rank() }
    }
}

pub(crate) struct Lane {
    /// `None` while it waits for a broker to claim it.
    pub line: Option<Line>,
    pub custody: Custody,
    /// Since when its commands have had no leave to run.
    pub halted: Option<Instant>,
    /// What its broker was last told.
    pub is_paused: bool,
    /// When it last started a task, or began to wait for a slot.
    pub served: Instant,
    pub code: Code,
    /// The program's builds, this host's first; none if it runs its own executable.
    pub program: Vec<Arc<Datum>>,
    /// The blobs that its tasks need. Many tasks may need one.
    data: FxHashMap<BlobId, Weak<Datum>>,
    pub policy: Arc<Policy>,
    /// What a runner is told before its first task of this lane.
    pub briefing: AdmitLane,
    /// Whether a task has waited for children. Those behind it in a runner would be stuck.
    pub has_suspended: bool,
    /// Tasks that need only a slot, and perhaps the program.
    pub queue: VecDeque<Held>,
    /// Tasks whose blobs are on their way.
    pub arriving: Vec<Held>,
    pub pace: Pace,
    /// The blobs of results, by task id, until the client has dealt with them.
    pub results: FxHashMap<u64, Vec<Pin>>,
}

impl Lane {
    /// An error says why this host cannot run the program.
    pub fn admit(
        admit: AdmitLane,
        options: &ComputeOptions,
        now: Instant,
        claim: impl Fn(UserId, BlobId) -> Arc<Datum>,
    ) -> Result<Self, String> {
        let user = UserId::from_wire(&admit.user).map_err(|cause| cause.to_string())?;
        let program = admit.program.clone().unwrap_or_default();
        let policy: Arc<Policy> = admit.policy.clone().unwrap_or_default().into();
        if admit.guest && !options.refuses_guests.is_empty() {
            return Err(options.refuses_guests.clone());
        }
        if admit.guest && policy.resources.get(names::GPUS).is_some_and(|gpus| *gpus > 0) {
            return Err("a guest's tasks are confined, and cannot use a GPU".into());
        }
        let builds = if policy.command || program.is_preinstalled(&options.preinstalled) {
            Vec::new()
        } else {
            Platform::here().arrange(&program.builds)?
        };
        let custody = Custody::new(&admit, options.slots, now);
        Ok(Self {
            line: None,
            halted: (!custody.has_leave(now)).then_some(now),
            custody,
            is_paused: false,
            served: now,
            code: Code {
                user,
                executable: builds.first().copied(),
                builds: FxBuildHasher.hash_one(&builds),
                test_harness: program.test_harness,
                cores: policy.width(options.slots as usize),
                is_guest: admit.guest,
                is_command: policy.command,
            },
            program: builds.into_iter().map(|blob| claim(user, blob)).collect(),
            data: FxHashMap::default(),
            policy,
            briefing: admit,
            has_suspended: false,
            queue: VecDeque::new(),
            arriving: Vec::new(),
            pace: Pace::default(),
            results: FxHashMap::default(),
        })
    }

    pub fn executable(&self) -> PathBuf {
        self.program.first().map_or(OWN_EXECUTABLE.into(), |program| program.pin.path())
    }

    /// Whether results would be lost if this host stopped now.
    pub fn owes_results(&self) -> bool {
        !self.results.is_empty() || (self.line.is_none() && self.custody.awaits_receipts())
    }

    /// Whether a free slot could start one of its tasks.
    pub fn is_runnable(&self) -> bool {
        !self.queue.is_empty()
            && self.custody.has_credit()
            && self.halted.is_none()
            && self.line.is_some()
            && self.program.iter().all(|build| build.is_ready())
    }

    /// How many tasks one runner should hold.
    pub fn depth(&self) -> usize {
        // The host times a task from when it is sent, and must know if it may have started.
        if self.has_suspended || self.policy.at_most_once || self.policy.timeout().is_some() {
            return 1;
        }
        let feed = self.code.feed();
        feed.as_nanos().div_ceil(self.pace.within(feed / MAX_FEED_TASKS, feed).as_nanos()) as usize
    }

    /// How many GPUs each task has.
    pub fn gpus(&self) -> usize {
        self.policy.resources.get(names::GPUS).map_or(0, |it| it.div_ceil(amount(1.0)) as usize)
    }

    /// A busy lane never lets go of a blob, and would otherwise never notice damage to it.
    pub fn forget_spoiled(&mut self, tasks: &[Task]) {
        let named = tasks.iter().flat_map(Task::named_blobs);
        for blob in FxHashSet::from_iter(named.flat_map(|it| BlobId::from_wire(Some(it)))) {
            if self.data.get(&blob).and_then(Weak::upgrade).is_some_and(|it| it.has_spoiled()) {
                self.data.remove(&blob);
            }
        }
    }

    /// Whether it holds blobs that it will let go without needing room for more.
    pub fn will_free_room(&self) -> bool {
        let can_run =
            |held: &Held| !held.data.is_empty() && held.data.iter().all(|it| it.has_room());
        let has_program = self.program.iter().all(|build| build.has_room());
        !self.results.is_empty()
            || (has_program && self.queue.iter().chain(&self.arriving).any(can_run))
    }

    /// Queues a task, or sets it aside until its blobs have come.
    pub fn hold(
        &mut self,
        task: Task,
        claim: impl Fn(UserId, BlobId) -> Arc<Datum>,
    ) -> Result<(), BadId> {
        let datum = |blob| {
            let blob = BlobId::from_wire(Some(blob))?;
            Ok(intern(&mut self.data, blob, || claim(self.code.user, blob)))
        };
        let data = task.blobs().map(datum).collect::<Result<_, _>>()?;
        let held = Held { task, data, has_spoken: false };
        if held.is_ready() {
            self.queue.push_back(held)
        } else {
            self.arriving.push(held)
        }
        Ok(())
    }

    /// The blobs that it has asked its client for, and still lacks.
    pub fn wanted(&self) -> FxHashSet<BlobId> {
        let data = self.arriving.iter().flat_map(|held| &held.data).chain(&self.program);
        data.filter(|it| it.has_room() && !it.is_ready()).map(|it| it.blob()).collect()
    }

    /// Puts tasks back in front, in their order.
    pub fn put_back(&mut self, tasks: Vec<Held>) {
        for held in tasks.into_iter().rev() {
            self.queue.push_front(Held { has_spoken: false, ..held });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn depth_puts_a_member_first_and_not_a_guest() {
        let rank = |is_guest, depth| {
            let code = Code {
                user: UserId::random(),
                executable: None,
                builds: 0,
                test_harness: false,
                cores: 1,
                is_guest,
                is_command: false,
            };
            code.rank(&Policy { depth, ..Policy::default() })
        };
        assert!(rank(false, 1) > rank(false, 0));
        assert_eq!(rank(true, u32::MAX), rank(false, 0));
    }
}
