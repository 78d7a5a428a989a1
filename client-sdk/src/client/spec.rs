//! How a lane's tasks are to be run, and on whose behalf.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering},
    },
};

use jinni_proto::v1::Policy;
use parking_lot::Mutex;
use prost::Message;

use super::{Desk, lane::Mailbox};
use crate::{HostInfo, runner::Nest};

pub(crate) type Predicate = Arc<dyn Fn(&HostInfo) -> bool + Send + Sync>;

#[derive(Clone, Default)]
pub(crate) struct Spec {
    pub filter: String,
    pub predicates: Vec<Predicate>,
    pub policy: Policy,
    pub retries: u32,
    /// Whether the tasks' output is kept off this program's stdout and stderr.
    pub is_quiet: bool,
    /// Present inside a task.
    pub scope: Option<Arc<Scope>>,
    /// Where recursive children may run without leaving the process. Any option rules that out.
    pub nest: Option<&'static Nest>,
}

/// Equal for specs that can share a lane.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct SpecKey(String, Vec<u8>, u32, [bool; 2], Vec<usize>);

impl Spec {
    pub(super) fn key(&self) -> SpecKey {
        let predicates = self.predicates.iter().map(|it| Arc::as_ptr(it).addr());
        let identities = predicates.chain(self.scope.iter().map(|it| Arc::as_ptr(it).addr()));
        let (policy, flags) = (self.policy.encode_to_vec(), [self.is_quiet, self.nest.is_some()]);
        SpecKey(self.filter.clone(), policy, self.retries, flags, identities.collect())
    }

    /// What every task submitted from here has, whatever its options: its place under its parent.
    pub fn inherited(&self) -> Self {
        let Policy { priority, depth, ancestors, lineage, root, .. } = self.policy.clone();
        let priority = if self.scope.is_some() { priority } else { 0 };
        let policy = Policy { priority, depth, ancestors, lineage, root, ..Policy::default() };
        Self { policy, scope: self.scope.clone(), ..Self::default() }
    }

    /// A predicate that panics rejects the host.
    pub fn accepts(&self, host: &HostInfo) -> bool {
        let accepts = |test: &Predicate| catch_unwind(AssertUnwindSafe(|| test(host)));
        self.predicates.iter().all(|test| accepts(test).unwrap_or(false))
    }

    /// Whether a task that is run again could start a second copy of an at-most-once child.
    pub(super) fn could_be_repeated(&self) -> bool {
        // A parent that is run again allocates a new group, so its members are not repeated.
        let is_promised = self.policy.at_most_once && !self.policy.start_at_once;
        is_promised && self.scope.as_ref().is_some_and(|scope| !scope.runs_at_most_once)
    }
}

/// The children of one task that a host has sent to this runner. They end when it does.
pub(crate) struct Scope {
    runs_at_most_once: bool,
    /// The lanes that have left the process; `None` once the task has ended.
    lanes: Mutex<Option<Vec<Enlisted>>>,
    has_remote_children: AtomicBool,
    nest: &'static Nest,
}

type Enlisted = (Arc<Desk>, u64, Weak<Mailbox>);

impl Scope {
    pub fn new(runs_at_most_once: bool, nest: &'static Nest) -> Self {
        Self {
            runs_at_most_once,
            lanes: Mutex::new(Some(Vec::new())),
            has_remote_children: false.into(),
            nest,
        }
    }

    pub fn has_remote_children(&self) -> bool {
        self.has_remote_children.load(Ordering::Relaxed)
    }

    /// Notes a lane that is about to send its first task. False if the task has ended.
    pub(super) fn enlist(&self, lane: Enlisted) -> bool {
        self.has_remote_children.store(true, Ordering::Relaxed);
        // If another thread is submitting, the task may be waiting already, and can now lend its slot.
        self.nest.wake(None);
        let mut lanes = self.lanes.lock();
        let Some(lanes) = &mut *lanes else { return false };
        if lanes.len() == lanes.capacity() {
            lanes.retain(|(.., mailbox)| mailbox.strong_count() > 0);
        }
        lanes.push(lane);
        true
    }

    pub fn end(&self) {
        let lanes = self.lanes.lock().take();
        for (desk, number, mailbox) in lanes.into_iter().flatten() {
            mailbox.upgrade().inspect(|mailbox| mailbox.abandon(&desk, number));
        }
    }
}
