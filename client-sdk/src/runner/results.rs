//! Sends a runner's outcomes to its host: at once for a lone task, in batches for a queue.

use std::{
    io::{self, Write},
    os::unix::net::UnixStream,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread::{self, Thread},
    time::Duration,
};

use jinni_compute::wire;
use jinni_proto::{
    Weigh, limits,
    v1::{FromRunner, Outcome, Results, RunnerReady, from_runner::Frame},
};
use parking_lot::Mutex;

/// While more tasks are queued, outcomes gather for this much work. Every message wakes three
/// processes, which costs far more than a short task.
const GATHER: Duration = Duration::from_millis(2);
/// The longest that an outcome, or half a line of output, waits behind a long task.
const BACKSTOP: Duration = Duration::from_millis(10);

pub(super) struct ResultSender {
    shared: Arc<Shared>,
    backstop: Thread,
}

struct Shared {
    batch: Mutex<Batch>,
    is_working: AtomicBool,
}

struct Batch {
    socket: UnixStream,
    outcomes: Vec<Outcome>,
    bytes: usize,
    busy: Duration,
    frame: Vec<u8>,
}

impl ResultSender {
    /// Tells the host that this runner is ready.
    pub fn start(socket: UnixStream) -> io::Result<Self> {
        let mut batch = Batch {
            socket,
            outcomes: Vec::new(),
            bytes: 0,
            busy: Duration::ZERO,
            frame: Vec::new(),
        };
        batch.write(&FromRunner { frame: Some(Frame::Ready(RunnerReady {})) })?;
        let shared = Arc::new(Shared { batch: Mutex::new(batch), is_working: false.into() });
        let backstop = thread::Builder::new().name("jinni-results".into()).spawn({
            let shared = shared.clone();
            move || shared.backstop()
        })?;
        Ok(Self { shared, backstop: backstop.thread().clone() })
    }

    /// Tasks are about to run.
    pub fn begin(&self) {
        self.shared.is_working.store(true, Ordering::Release);
        self.backstop.unpark();
    }

    pub fn add(&self, outcome: Outcome, took: Duration) -> io::Result<()> {
        let mut batch = self.shared.batch.lock();
        batch.bytes += outcome.weight();
        batch.busy += took;
        batch.outcomes.push(outcome);
        if batch.busy >= GATHER || batch.bytes >= limits::INLINE_BYTES {
            batch.flush()
        } else {
            Ok(())
        }
    }

    /// There are no more tasks for now.
    pub fn end(&self) -> io::Result<()> {
        self.shared.is_working.store(false, Ordering::Release);
        self.shared.batch.lock().flush()
    }
}

impl Shared {
    fn backstop(&self) {
        loop {
            thread::sleep(BACKSTOP);
            // The task thread meets the same errors, and reports them.
            let _ = self.batch.lock().flush();
            let _ = io::stdout().flush();
            if !self.is_working.load(Ordering::Acquire) {
                thread::park();
            }
        }
    }
}

impl Batch {
    fn flush(&mut self) -> io::Result<()> {
        if self.outcomes.is_empty() {
            return Ok(());
        }
        let next = Vec::with_capacity(self.outcomes.len());
        let results = Results {
            outcomes: std::mem::replace(&mut self.outcomes, next),
            busy_nanos: std::mem::take(&mut self.busy).as_nanos() as u64,
            ..Results::default()
        };
        self.bytes = 0;
        self.write(&FromRunner { frame: Some(Frame::Results(results)) })
    }

    fn write(&mut self, message: &FromRunner) -> io::Result<()> {
        self.frame.clear();
        wire::encode(message, &mut self.frame);
        self.socket.write_all(&self.frame)
    }
}
