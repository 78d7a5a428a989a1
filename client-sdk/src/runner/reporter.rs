//! Tells a runner's host of its tasks. Outcomes go at once for a lone task, and in batches for a queue.

use std::{io::Write, os::unix::net::UnixStream, time::Duration};

use jinni_compute::wire;
use jinni_proto::{
    Weigh, limits,
    v1::{
        FromRunner, Outcome, Output, Results, RunnerReady, Suspension, from_runner::Frame,
        output::Kind,
    },
};
use parking_lot::Mutex;

/// While more tasks are queued, outcomes gather for this much work. Every message wakes three
/// processes, which costs far more than a short task.
const GATHER: Duration = Duration::from_millis(2);
/// Even the shortest command takes a good part of that.
const GATHER_COMMANDS: Duration = Duration::from_millis(8);
/// Past this many reports of progress in one tick, only the latest is sent.
const PROGRESS_PER_TICK: u32 = 32;

pub(super) struct Reporter(Mutex<State>);

struct State {
    socket: UnixStream,
    frame: Vec<u8>,
    outcomes: Vec<Outcome>,
    bytes: usize,
    busy: Duration,
    gather: Duration,
    /// A task that is listened to, and whose start has not been reported.
    unannounced: Option<u64>,
    /// A task that the host believes to be waiting for others.
    suspended: Option<u64>,
    /// Whether it really is. This is under the same lock, or a tick could tell the host that a task
    /// has woken just after it has gone back to waiting, and its slot would be lost for good.
    is_waiting: bool,
    progress_sent: u32,
    latest_progress: Option<Output>,
}

impl Reporter {
    /// Tells the host that this runner is ready.
    pub fn start(socket: UnixStream) -> Self {
        let (frame, outcomes, bytes, busy) = Default::default();
        let (unannounced, suspended, progress_sent, latest_progress) = Default::default();
        let mut state = State {
            socket,
            frame,
            outcomes,
            bytes,
            busy,
            gather: GATHER,
            unannounced,
            suspended,
            is_waiting: false,
            progress_sent,
            latest_progress,
        };
        state.write(Frame::Ready(RunnerReady {}));
        Self(Mutex::new(state))
    }

    pub fn expect_commands(&self) {
        self.0.lock().gather = GATHER_COMMANDS;
    }

    /// A task that is listened to begins. If it ends within a tick, its outcome says as much.
    pub fn announce(&self, task: u64) {
        self.0.lock().unannounced = Some(task);
    }

    pub fn add(&self, outcome: Outcome, took: Duration) {
        let mut state = self.0.lock();
        state.send_progress();
        (state.unannounced, state.suspended) = (None, None);
        state.bytes += outcome.weight();
        state.busy += took;
        state.outcomes.push(outcome);
        if state.busy >= state.gather || state.bytes >= limits::INLINE_BYTES {
            state.send_outcomes();
        }
    }

    pub fn flush(&self) {
        self.0.lock().send_outcomes();
    }

    /// `before` is called first, if the output is sent now.
    pub fn emit(&self, output: Output, before: impl FnOnce()) {
        let mut state = self.0.lock();
        if output.kind() == Kind::Progress {
            state.progress_sent = state.progress_sent.saturating_add(1);
            state.latest_progress = None;
            if state.progress_sent > PROGRESS_PER_TICK {
                state.latest_progress = Some(output);
                return;
            }
        }
        state.send_progress();
        before();
        state.write(Frame::Output(output));
    }

    pub fn suspend(&self, task: u64) {
        let mut state = self.0.lock();
        state.is_waiting = true;
        if state.suspended.replace(task).is_none() {
            state.send_outcomes();
            state.write(Frame::Suspension(Suspension { lane: 0, task, suspended: true }));
        }
    }

    pub fn wake(&self) {
        self.0.lock().is_waiting = false;
    }

    /// A task that wakes only to take results and submit more is seldom caught at it, and so does
    /// not take its slot back.
    ///
    /// Returns whether the task is waiting for others.
    pub fn tick(&self) -> bool {
        let mut state = self.0.lock();
        state.send_outcomes();
        if let Some(task) = state.unannounced.take() {
            state.write(Frame::Output(Output {
                task,
                kind: Kind::Started.into(),
                ..<_>::default()
            }));
        }
        state.progress_sent = 0;
        state.send_progress();
        if !state.is_waiting
            && let Some(task) = state.suspended.take()
        {
            state.write(Frame::Suspension(Suspension { lane: 0, task, suspended: false }));
        }
        state.is_waiting
    }
}

impl State {
    fn send_outcomes(&mut self) {
        if self.outcomes.is_empty() {
            return;
        }
        let next = Vec::with_capacity(self.outcomes.len());
        let results = Results {
            outcomes: std::mem::replace(&mut self.outcomes, next),
            busy_nanos: std::mem::take(&mut self.busy).as_nanos() as u64,
            ..Results::default()
        };
        self.bytes = 0;
        self.write(Frame::Results(results));
    }

    fn send_progress(&mut self) {
        if let Some(progress) = self.latest_progress.take() {
            self.write(Frame::Output(progress));
        }
    }

    fn write(&mut self, frame: Frame) {
        self.frame.clear();
        wire::encode(&FromRunner { frame: Some(frame) }, &mut self.frame);
        // An error means that the host is gone, and the thread that watches for that ends the process.
        let _ = self.socket.write_all(&self.frame);
    }
}
