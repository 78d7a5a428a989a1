//! The client's side of a job: lanes of tasks on their way to a broker, or straight to one host.

mod bypass;
mod engine;
mod flow;
mod job;
mod lane;
mod observer;
mod output;
mod route;
mod session;
#[cfg(test)]
mod simulation;
mod spec;
mod submission;
mod transfer;

use std::{
    collections::HashMap,
    sync::{
        Arc, Weak,
        atomic::{AtomicUsize, Ordering},
    },
};

use futures::channel::oneshot;
use jinni_proto::{ServiceId, intern};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::{CancellationToken, DropGuard};

pub(crate) use self::{
    engine::{Engine, Reactor},
    lane::{Lane, Milestone},
    observer::{Inbox, Observer},
    output::notice,
    route::Route,
    spec::{Scope, Spec},
    submission::{Answer, Encoder, Submission},
    transfer::SPOOL_BYTES,
};
use self::{job::Job, lane::Mailbox, spec::SpecKey};
use crate::{Error, runner::Nest};

/// What the program's threads ask of the engine's.
enum Command {
    Open {
        lane: u64,
        spec: Arc<Spec>,
        mailbox: Arc<Mailbox>,
    },
    /// The lane's mailbox has news.
    Collect(u64),
    /// Nobody can submit to the lane any more. It closes once its tasks are answered.
    Release(u64),
    /// Nobody wants the lane's results any more.
    Abandon(u64),
    /// This runner has children that idle slots could take.
    Offer(&'static Nest),
}

/// What both sides see.
#[derive(Default)]
struct Desk {
    /// At most one of each kind for a lane.
    commands: Mutex<Vec<Command>>,
    bell: Notify,
    slots: AtomicUsize,
}

impl Desk {
    fn post(&self, command: Command) {
        self.commands.lock().push(command);
        self.bell.notify_one();
    }
}

/// One job. Dropping it cancels what is unfinished.
pub(crate) struct Client {
    desk: Arc<Desk>,
    /// The lanes for single tasks.
    shared_lanes: Mutex<HashMap<SpecKey, Weak<Lane>>>,
    is_direct: bool,
    _stop: DropGuard,
    engine: Arc<Engine>,
}

impl Client {
    /// Resolves once a broker has accepted the job.
    pub async fn connected(engine: Arc<Engine>) -> Result<Arc<Self>, Error> {
        let (started, start) = oneshot::channel();
        let client = Self::start(engine, None, 0, Some(started));
        start.await.map_err(|_| Error::Stopped)??;
        Ok(client)
    }

    /// It looks for a broker when it first has a task to send.
    pub fn lazy(engine: Arc<Engine>, slots: usize) -> Arc<Self> {
        Self::start(engine, None, slots, None)
    }

    /// The client that sends its tasks straight to this host.
    pub fn direct(engine: &Arc<Engine>, host: ServiceId, slots: usize) -> Arc<Self> {
        intern(&mut engine.direct.lock(), host, || {
            Self::start(engine.clone(), Some(host), slots, None)
        })
    }

    fn start(
        engine: Arc<Engine>,
        host: Option<ServiceId>,
        slots: usize,
        started: Option<oneshot::Sender<Result<(), Error>>>,
    ) -> Arc<Self> {
        let desk = Arc::new(Desk { slots: slots.into(), ..Desk::default() });
        let stop = CancellationToken::new();
        let job = Job::new(desk.clone(), &engine, host).run(started);
        let spawner = engine.spawner();
        spawner.tracker.spawn_on(stop.clone().run_until_cancelled_owned(job), &spawner.runtime);
        Arc::new(Self {
            desk,
            shared_lanes: Mutex::default(),
            is_direct: host.is_some(),
            _stop: stop.drop_guard(),
            engine,
        })
    }

    pub fn engine(&self) -> &Arc<Engine> {
        &self.engine
    }

    pub fn is_direct(&self) -> bool {
        self.is_direct
    }

    pub fn slots(&self) -> usize {
        self.desk.slots.load(Ordering::Relaxed)
    }

    /// The lane for single tasks that are to be run this way.
    pub fn shared_lane(self: &Arc<Self>, spec: Spec) -> Arc<Lane> {
        intern(&mut self.shared_lanes.lock(), spec.key(), || {
            Lane::new(self.clone(), Arc::new(spec))
        })
    }

    pub fn offer(&self, nest: &'static Nest) {
        // Without a broker nothing reads the commands, and these would pile up.
        if !self.desk.commands.lock().iter().any(|command| matches!(command, Command::Offer(_))) {
            self.desk.post(Command::Offer(nest));
        }
    }
}
