//! What a runner's threads share: the task in hand, its children, and the ways to the host.

use std::{
    io::{self, Write},
    os::fd::{AsFd, OwnedFd},
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    thread::{self, Thread},
    time::Duration,
};

use jinni_compute::Turnstile;
use jinni_net::Tunnel;
use jinni_proto::v1::{AdmitLane, Output, Policy, Reservation, RunnerSetup, Task};
use parking_lot::Mutex;
use rustix::io::ioctl_fionread;

use super::{Nest, reporter::Reporter};
use crate::{
    Grid,
    client::{Client, Engine, Scope, Spec},
};

/// The longest that an outcome, a start, or half a line of output waits behind a long task.
const TICK: Duration = Duration::from_millis(10);
/// In a runner whose tasks have children. Those that wait for one whole tick are offered to others.
const SHORT_TICK: Duration = Duration::from_millis(2);
/// While its task waits for children, only other threads can have anything to report.
const WAITING_TICK: Duration = Duration::from_millis(100);
const OUTPUT_POLL: Duration = Duration::from_micros(20);

/// There is one in a runner, for as long as it lives.
pub(crate) struct Station {
    pub setup: RunnerSetup,
    pub tunnel: Tunnel,
    /// The lane of the task in hand.
    pub lane: Mutex<AdmitLane>,
    pub(super) turnstile: Turnstile,
    pub(super) reporter: Reporter,
    pub(super) nest: Nest,
    current: Current,
    /// What the task in hand submits to, once it has asked.
    children: Mutex<Option<Grid>>,
    has_children: AtomicBool,
    client: OnceLock<Arc<Client>>,
    /// The pipes to the host, whatever a task does with its standard descriptors.
    pipes: [OwnedFd; 2],
    is_working: AtomicBool,
    ticker: OnceLock<Thread>,
}

/// The task in hand.
#[derive(Default)]
struct Current {
    id: AtomicU64,
    kind: AtomicU64,
    is_isolated: AtomicBool,
}

impl Station {
    pub(super) fn start(
        setup: RunnerSetup,
        (turnstile, tunnel): (Turnstile, Tunnel),
        reporter: Reporter,
    ) -> io::Result<&'static Self> {
        let station: &Self = Box::leak(Box::new(Self {
            setup,
            tunnel,
            lane: Mutex::default(),
            turnstile,
            reporter,
            nest: Nest::new(),
            current: Current::default(),
            children: Mutex::default(),
            has_children: false.into(),
            client: OnceLock::new(),
            pipes: [
                io::stdout().as_fd().try_clone_to_owned()?,
                io::stderr().as_fd().try_clone_to_owned()?,
            ],
            is_working: false.into(),
            ticker: OnceLock::new(),
        }));
        let ticker = thread::Builder::new().name("jinni-ticker".into()).spawn(|| station.tick())?;
        station.ticker.get_or_init(|| ticker.thread().clone());
        Ok(station)
    }

    /// Says whether there are tasks to run. An idle runner's threads all sleep.
    pub(super) fn set_working(&self, is_working: bool) {
        self.is_working.store(is_working, Relaxed);
        self.ticker.get().filter(|_| is_working).inspect(|ticker| ticker.unpark());
    }

    pub(super) fn begin(&self, task: &Task) {
        self.current.id.store(task.id, Relaxed);
        self.current.kind.store(task.kind, Relaxed);
        self.current.is_isolated.store(task.isolated, Relaxed);
    }

    /// Cancels the children that the task in hand has left, and sees its output off.
    pub(super) fn end(&self) {
        if self.has_children.load(Relaxed) {
            self.nest.clear();
            self.has_children.store(false, Relaxed);
            let grid = self.children.lock().take();
            grid.iter().flat_map(|grid| &grid.spec().scope).for_each(|scope| scope.end());
        }
        self.hand_over_output();
    }

    /// Parks the task thread. If other processes may be working for its task, the slot is free.
    pub(super) fn wait(&self) {
        let is_remote = |grid: &Grid| grid.spec().scope.iter().any(|it| it.has_remote_children());
        if self.children.lock().as_ref().is_some_and(is_remote) {
            self.reporter.suspend(self.current.id.load(Relaxed));
        }
        thread::park();
        self.reporter.wake();
        self.ticker.get().inspect(|ticker| ticker.unpark());
    }

    pub fn grid(&'static self) -> Grid {
        self.children.lock().get_or_insert_with(|| self.open_scope()).clone()
    }

    pub fn emit(&self, output: Output) {
        self.reporter.emit(output, || self.hand_over_output());
    }

    fn open_scope(&'static self) -> Grid {
        self.has_children.store(true, Relaxed);
        let AdmitLane { policy, grid_slots, .. } = self.lane.lock().clone();
        let client = self.client.get_or_init(|| {
            let engine = Engine::nested(self).expect("this runner cannot start a client");
            Client::lazy(engine, grid_slots as usize)
        });
        let Policy {
            priority,
            depth,
            at_most_once,
            start_at_once,
            resources,
            mut ancestors,
            mut lineage,
            root,
            ..
        } = *policy.unwrap_or_default();
        if !resources.is_empty() {
            ancestors.push(Reservation { host: self.setup.host_id.clone(), resources });
        }
        let kind = self.current.kind.load(Relaxed);
        lineage.extend(Some(kind).filter(|kind| !lineage.contains(kind)));
        let shares_process = !at_most_once && !self.current.is_isolated.load(Relaxed);
        // The member of a group runs again if a task that owns the group does.
        let is_never_repeated = at_most_once && !(start_at_once && depth > 0);
        let spec = Spec {
            policy: Policy {
                priority,
                depth: depth + 1,
                ancestors,
                lineage,
                root,
                ..Policy::default()
            },
            scope: Some(Arc::new(Scope::new(is_never_repeated, &self.nest))),
            nest: shares_process.then_some(&self.nest),
            ..Spec::default()
        };
        Grid::new(client, spec)
    }

    /// Waits until the host has read what the task wrote, so that it knows whose output that is.
    fn hand_over_output(&self) {
        let _ = io::stdout().flush();
        for pipe in &self.pipes {
            let mut pause = OUTPUT_POLL;
            while ioctl_fionread(pipe).is_ok_and(|unread| unread > 0) {
                thread::sleep(pause);
                pause = (pause * 2).min(256 * OUTPUT_POLL);
            }
        }
    }

    /// Does what the task thread cannot while it is in a task.
    fn tick(&'static self) {
        let mut had_spare = false;
        loop {
            let client = self.client.get();
            thread::sleep(if client.is_some() { SHORT_TICK } else { TICK });
            let is_waiting = self.reporter.tick();
            let has_spare = self.nest.has_spare();
            if let Some(client) = client.filter(|_| had_spare && has_spare) {
                client.offer(&self.nest);
            }
            had_spare = has_spare;
            let _ = io::stdout().flush();
            if !self.is_working.load(Relaxed) {
                thread::park();
            } else if is_waiting {
                thread::park_timeout(WAITING_TICK);
            }
        }
    }
}
