//! Recursive children, which stay in their parent's process until an idle slot asks for them.
//!
//! The deepest run here first, so that recursion does not grow breadth-first. The shallowest are
//! given away, since they stand for the most work.

use std::{
    collections::VecDeque,
    sync::Arc,
    thread::{self, Thread},
};

use parking_lot::Mutex;
use rustc_hash::FxHashSet;

use super::executor;
use crate::client::{Lane, Spec, Submission};

pub(super) struct Child {
    pub lane: Arc<Lane>,
    pub task: Submission,
}

/// A lane's number, and one task of it or all.
pub(super) type Cancellations = FxHashSet<(u64, Option<u64>)>;

/// What the task thread should do next.
pub(super) enum Step {
    Cancel(Cancellations),
    /// Poll the child in this place.
    Resume(usize),
    /// Start a child, which is at this depth.
    Start(Child, usize),
}

pub(crate) struct Nest {
    state: Mutex<State>,
    task_thread: Thread,
}

#[derive(Default)]
struct State {
    /// Unstarted children, by how deep their parents are. None past `height` has any.
    levels: Vec<VecDeque<Child>>,
    height: usize,
    woken: Vec<usize>,
    cancelled: Cancellations,
}

impl Nest {
    /// Made on the task thread.
    pub(super) fn new() -> Self {
        Self { state: Mutex::default(), task_thread: thread::current() }
    }

    /// A child of another type is likely to be long, and would keep its parent from running.
    pub fn takes(&self, spec: &Spec, task: &Submission) -> bool {
        spec.policy.lineage.contains(&task.registration.kind()) && executor::depth().is_some()
    }

    pub fn adopt(&self, lane: Arc<Lane>, task: Submission) {
        let depth = executor::depth().unwrap_or(0);
        let mut state = self.state.lock();
        if state.levels.len() <= depth {
            state.levels.resize_with(depth + 1, VecDeque::new);
        }
        state.height = state.height.max(depth + 1);
        state.levels[depth].push_back(Child { lane, task });
    }

    pub fn cancel(&self, lane: u64, task: Option<u64>) {
        self.state.lock().cancelled.insert((lane, task));
        self.task_thread.unpark();
    }

    /// Sends children to the broker for `idle` slots: at least half of the shallowest.
    pub fn share(&self, idle: usize) {
        let mut state = self.state.lock();
        let mut shared = Vec::new();
        for level in state.levels.iter_mut().filter(|level| !level.is_empty()) {
            let least = if shared.is_empty() { level.len().div_ceil(2) } else { 0 };
            let count = idle.saturating_sub(shared.len()).max(least).min(level.len());
            shared.extend(level.drain(level.len() - count..));
        }
        shared.retain(|child| !child.is_among(&state.cancelled));
        // Sent under the lock, so that a cancellation finds each child either here or in its lane.
        let lanes: Vec<_> = shared.into_iter().map(Child::send).collect();
        drop(state);
        drop(lanes);
        // Its task may now have nothing to do but wait, and should free its slot.
        self.task_thread.unpark();
    }

    pub(super) fn has_spare(&self) -> bool {
        let state = self.state.lock();
        state.levels[..state.height].iter().any(|level| !level.is_empty())
    }

    pub fn wake(&self, place: Option<usize>) {
        if let Some(place) = place {
            self.state.lock().woken.push(place);
        }
        self.task_thread.unpark();
    }

    pub(super) fn next_step(&self) -> Option<Step> {
        let mut guard = self.state.lock();
        let state = &mut *guard;
        if !state.cancelled.is_empty() {
            let cancelled = std::mem::take(&mut state.cancelled);
            for level in &mut state.levels[..state.height] {
                level.retain(|child| !child.is_among(&cancelled));
            }
            return Some(Step::Cancel(cancelled));
        }
        if let Some(place) = state.woken.pop() {
            return Some(Step::Resume(place));
        }
        while let Some(deepest) = state.height.checked_sub(1) {
            match state.levels[deepest].pop_front() {
                Some(child) => return Some(Step::Start(child, state.height)),
                None => state.height = deepest,
            }
        }
        None
    }

    /// Drops every child, started or not. Only for the task thread.
    pub(super) fn clear(&self) {
        executor::drop_children(|_| true);
        let state = std::mem::take(&mut *self.state.lock());
        drop(state);
    }
}

impl Child {
    pub fn key(&self) -> (u64, u64) {
        (self.lane.id(self.task.id).lane, self.task.id)
    }

    fn is_among(&self, cancelled: &Cancellations) -> bool {
        is_cancelled(self.key(), cancelled)
    }

    fn send(self) -> Arc<Lane> {
        self.lane.send(self.task, true);
        self.lane
    }
}

pub(super) fn is_cancelled((lane, task): (u64, u64), cancelled: &Cancellations) -> bool {
    cancelled.contains(&(lane, None)) || cancelled.contains(&(lane, Some(task)))
}
