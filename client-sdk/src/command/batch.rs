//! Many commands, read on a thread of their own and reported as they end.
//!
//! A map reads its iterator while it is polled. A command line's arguments may be slow to come, and
//! its files slow to hash, and results must not wait for either.

use std::{
    collections::{BTreeMap, VecDeque},
    pin::Pin,
    sync::{Arc, Weak},
    task::{Context, Poll},
    thread,
};

use futures::task::AtomicWaker;
use parking_lot::{Condvar, Mutex};
use rustc_hash::FxHashMap;

use super::{Command, CommandOutput};
use crate::{
    Bytes, Error, Grid,
    client::{Answer, Encoder, Lane, Submission},
};

/// How far a batch reads ahead of its consumer, and how much further for each slot.
const CREDIT_BYTES: u64 = 64 << 20;
const SLOT_CREDIT_BYTES: u64 = 3 * BULK_BYTES;
/// What a command counts as, apart from its files. This bounds their number.
const COMMAND_BYTES: u64 = 32 << 10;
/// Larger files are on a disk, and count only as this much.
const BULK_BYTES: u64 = 2 << 20;

/// How [`Grid::batch`] runs its commands.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct BatchOptions {
    /// Output is reported as it is written, and not with the result. A command that has written to
    /// its standard output is then never run again.
    pub live: bool,
    /// The consumer holds results back until all before them have ended, and must not be made to
    /// hold too many.
    pub keeps_order: bool,
    /// No more than this many are submitted beyond those whose end the consumer has dealt with.
    pub at_once: Option<usize>,
    /// How many commands there are, for `jinni jobs` to show.
    pub expected: Option<u64>,
}

/// One of a command's standard streams.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    /// Standard output.
    Stdout,
    /// Standard error.
    Stderr,
}

/// News of one command of a batch. `index` is its place in the input, from 0.
#[derive(Debug)]
#[allow(missing_docs, clippy::large_enum_variant)]
pub enum Report {
    /// In a live batch, it has written something. `tag` is the one in its [label](Command::label).
    Printed { index: u64, tag: Bytes, stream: Stream, data: Bytes },
    /// Each command has exactly one of these, after all that it has printed.
    Ended { index: u64, command: Command, result: Result<CommandOutput, Error> },
}

/// The reports of [`Grid::batch`]. Dropping it cancels the commands that are unfinished.
#[must_use = "a batch runs only as far as its reports are consumed"]
pub struct Batch {
    lane: Arc<Lane>,
    shared: Arc<Shared>,
    keeps_order: bool,
    ready: VecDeque<(Report, u64)>,
    answers: Vec<Answer>,
    /// The index and cost of the last command that was reported to have ended.
    last: Option<(u64, u64)>,
    /// The costs of results that wait for the one with the index `due`.
    held: BTreeMap<u64, u64>,
    due: u64,
}

/// Stops a [`Batch`] from any thread.
#[derive(Clone)]
pub struct BatchControl(Arc<Shared>);

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    has_room: Condvar,
    consumer: AtomicWaker,
}

#[derive(Default)]
struct State {
    /// Weak, and held only under the lock, so that the grid ends on the consumer's thread even if
    /// the feeder is stuck in its iterator.
    lane: Weak<Lane>,
    unanswered: FxHashMap<u64, (Command, u64)>,
    /// Those whose end the consumer has not dealt with.
    unsettled: usize,
    at_once: Option<usize>,
    cost: u64,
    /// The cost to which that must fall before a waiting feeder is woken.
    low_water: u64,
    is_closed: bool,
    is_aborted: bool,
}

impl Grid {
    /// Runs commands from an iterator that may block, in flat memory, and reports each as it ends.
    #[doc(hidden)]
    pub fn batch(
        &self,
        commands: impl Iterator<Item = Command> + Send + 'static,
        options: BatchOptions,
    ) -> Result<Batch, Error> {
        let mut spec = self.for_commands().spec().clone();
        (spec.policy.listened, spec.policy.live) = (options.live, options.live);
        let (lane, shared) = (self.lane.cousin(spec), Arc::<Shared>::default());
        *shared.state.lock() =
            State { lane: Arc::downgrade(&lane), at_once: options.at_once, ..State::default() };
        lane.expect(options.expected.unwrap_or(0) as usize);
        let feeder = shared.clone();
        let feed = move || {
            let feeder = scopeguard::guard(BatchControl(feeder), |control| control.close());
            let mut encoder = Encoder::default();
            for (command, index) in commands.zip(0..) {
                let submission = encoder.encode(index, None, &command);
                if !feeder.0.admit(index, command, submission) {
                    return;
                }
            }
        };
        thread::Builder::new().name("jinni-feeder".into()).spawn(feed).map_err(Error::setup)?;
        let (ready, answers, last, held, due) = Default::default();
        Ok(Batch {
            lane,
            shared,
            keeps_order: options.keeps_order,
            ready,
            answers,
            last,
            held,
            due,
        })
    }
}

impl Shared {
    /// Submits a command once there is credit. False if the batch has been closed.
    fn admit(&self, index: u64, mut command: Command, task: Submission) -> bool {
        let words = command.message.words.iter().map(|word| 3 * word.len() as u64).sum::<u64>();
        let cost = COMMAND_BYTES + words + (4 * command.input_bytes()).min(BULK_BYTES);
        command.lighten();
        let mut state = self.state.lock();
        while let Some(lane) = state.lane.upgrade().filter(|_| !state.is_closed) {
            let credit = CREDIT_BYTES + lane.client().slots() as u64 * SLOT_CREDIT_BYTES;
            if state.cost < credit && state.at_once.is_none_or(|most| state.unsettled < most.max(1))
            {
                state.unanswered.insert(index, (command, cost));
                (state.cost, state.unsettled) = (state.cost + cost, state.unsettled + 1);
                lane.push(task, true);
                return true;
            }
            drop(lane);
            // It then has a good many to submit, and is not woken for each.
            state.low_water = if state.cost < credit { credit } else { credit - BULK_BYTES };
            self.has_room.wait(&mut state);
        }
        false
    }
}

impl BatchControl {
    /// No more commands are submitted. The batch ends when those that have been have ended.
    pub fn close(&self) {
        self.0.state.lock().is_closed = true;
        self.0.has_room.notify_one();
        self.0.consumer.wake();
    }

    /// Changes [`BatchOptions::at_once`].
    pub fn set_at_once(&self, commands: usize) {
        self.0.state.lock().at_once = Some(commands);
        self.0.has_room.notify_one();
    }

    /// Its commands are killed now. It reports those that have already ended, and ends.
    pub fn abort(&self) {
        let mut state = self.0.state.lock();
        state.is_closed = true;
        if let Some(lane) =
            std::mem::take(&mut state.lane).upgrade().filter(|_| !state.unanswered.is_empty())
        {
            lane.abandon();
        }
        state.is_aborted = true;
        drop(state);
        self.close();
    }
}

impl Batch {
    /// A way to stop it.
    pub fn control(&self) -> BatchControl {
        BatchControl(self.shared.clone())
    }

    /// The consumer has come back for more, and so has dealt with the last result.
    fn settle(&mut self, state: &mut State) {
        let Some((index, cost)) = self.last.take() else { return };
        state.unsettled -= 1;
        if self.keeps_order {
            self.held.insert(index, cost);
            while let Some(cost) = self.held.remove(&self.due) {
                (state.cost, self.due) = (state.cost - cost, self.due + 1);
            }
        } else {
            state.cost -= cost;
        }
        if state.cost < state.low_water {
            self.shared.has_room.notify_one();
        }
    }
}

impl futures::Stream for Batch {
    type Item = Report;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Report>> {
        let this = self.get_mut();
        let shared = this.shared.clone();
        shared.consumer.register(cx.waker());
        let mut state = shared.state.lock();
        this.settle(&mut state);
        if state.is_closed && state.unsettled == 0 {
            return Poll::Ready(None);
        }
        if this.ready.is_empty() {
            // In this order, so that all that a command has printed comes before its end.
            this.lane.exchange(&mut this.answers, cx.waker());
            for (index, stream, data) in this.lane.overheard() {
                let Some((command, cost)) = state.unanswered.get_mut(&index) else { continue };
                let tag = command.message.tag.clone().into();
                let held = (data.len() as u64).min(BULK_BYTES.saturating_sub(*cost));
                *cost += held;
                state.cost += held;
                this.ready.push_back((Report::Printed { index, tag, stream, data }, 0));
            }
            for answer in this.answers.drain(..) {
                let index = answer.id;
                let Some((command, cost)) = state.unanswered.remove(&index) else { continue };
                let result = answer.decode::<Command>();
                if state.is_aborted && matches!(result, Err(Error::Cancelled)) {
                    continue;
                }
                let size = result.as_ref().map_or(0, |output| output.size().min(BULK_BYTES));
                state.cost += size;
                this.ready.push_back((Report::Ended { index, command, result }, cost + size));
            }
        }
        let Some((report, cost)) = this.ready.pop_front() else {
            return if state.is_aborted { Poll::Ready(None) } else { Poll::Pending };
        };
        if let Report::Ended { index, .. } = report {
            this.last = Some((index, cost));
        }
        Poll::Ready(Some(report))
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        self.control().abort();
    }
}
