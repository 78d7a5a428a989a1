//! The client's own thread, and its way to the grid. With a thread of its own, the SDK works with
//! any executor or none, and keeps going while the program's threads are busy.

use std::{
    cell::Cell,
    collections::HashMap,
    sync::{Arc, Weak},
    thread::{self, JoinHandle},
    time::Duration,
};

use futures::channel::oneshot;
use jinni_proto::ServiceId;
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::{
    runtime::{Builder, Handle},
    sync::Semaphore,
};
use tokio_util::task::TaskTracker;

use super::{Client, route::Route};
use crate::{Error, GridOptions, runner::Station};

/// A write to a full pipe, or a name lookup, must not hold up the program's end.
const SHUTDOWN_PATIENCE: Duration = Duration::from_millis(100);

/// Half of the threads that Tokio allows for blocking work.
const LISTENER_THREADS: usize = 256;

thread_local! {
    static IS_OURS: Cell<bool> = const { Cell::new(false) };
}

pub(crate) struct Engine {
    pub route: Arc<Route>,
    /// The clients that call hosts directly.
    pub(super) direct: Mutex<HashMap<ServiceId, Weak<Client>>>,
    reactor: Reactor,
    /// An embedded grid's. It goes after the reactor, whose tasks use it.
    _folder: Option<TempDir>,
}

/// Starts work that the engine waits for when it stops.
#[derive(Clone)]
pub(crate) struct Spawner {
    pub runtime: Handle,
    pub tracker: TaskTracker,
    listener_threads: Arc<Semaphore>,
}

impl Spawner {
    /// Calls a user's listener, on a thread that printing and transfers will not need.
    pub fn listen(&self, work: impl FnOnce() + Send + 'static) {
        let threads = self.listener_threads.clone();
        let run = async move {
            let _thread = threads.acquire().await;
            tokio::task::spawn_blocking(work).await
        };
        self.tracker.spawn_on(run, &self.runtime);
    }
}

/// A thread that runs async work until this is dropped.
pub(crate) struct Reactor {
    pub spawner: Spawner,
    thread: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Engine {
    /// Resolves once a lookup has been reached.
    pub async fn start(options: GridOptions) -> Result<Arc<Self>, Error> {
        let reactor = Reactor::start()?;
        let (route, folder) = reactor.run(Route::find(options)).await?;
        Ok(Self::new(route, reactor, folder))
    }

    /// The engine of a runner, whose tasks submit tasks.
    pub fn nested(station: &'static Station) -> Result<Arc<Self>, Error> {
        let reactor = Reactor::start()?;
        let runtime = reactor.spawner.runtime.clone();
        let _inside = runtime.enter();
        Ok(Self::new(Route::nested(station)?, reactor, None))
    }

    fn new(route: Route, reactor: Reactor, folder: Option<TempDir>) -> Arc<Self> {
        Arc::new(Self {
            route: Arc::new(route),
            direct: Mutex::default(),
            reactor,
            _folder: folder,
        })
    }

    pub fn spawner(&self) -> &Spawner {
        &self.reactor.spawner
    }

    /// Runs `work` on the engine's thread, until it ends or the returned future is dropped.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, Error>> + Send + 'static,
    ) -> Result<T, Error> {
        self.reactor.run(work).await
    }
}

impl Reactor {
    pub fn start() -> Result<Self, Error> {
        let runtime = Builder::new_current_thread()
            .enable_all()
            .on_thread_start(|| IS_OURS.set(true))
            .build()
            .map_err(Error::setup)?;
        let spawner = Spawner {
            runtime: runtime.handle().clone(),
            tracker: TaskTracker::new(),
            listener_threads: Arc::new(Semaphore::new(LISTENER_THREADS)),
        };
        let (tracker, (stop, stopped)) = (spawner.tracker.clone(), oneshot::channel::<()>());
        let thread = thread::Builder::new().name("jinni-client".into()).spawn(move || {
            IS_OURS.set(true);
            let _ = runtime.block_on(stopped);
            tracker.close();
            runtime.block_on(tracker.wait());
            runtime.shutdown_timeout(SHUTDOWN_PATIENCE);
        });
        Ok(Self { spawner, thread: Some((stop, thread.map_err(Error::setup)?)) })
    }

    async fn run<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, Error>> + Send + 'static,
    ) -> Result<T, Error> {
        let (mut reply, answer) = oneshot::channel();
        self.spawner.runtime.spawn(async move {
            tokio::select! {
                outcome = work => drop(reply.send(outcome)),
                () = reply.cancellation() => {}
            }
        });
        answer.await.map_err(|_| Error::Stopped)?
    }
}

impl Drop for Reactor {
    /// Waits for the thread, so that listeners hear their last events, and an embedded grid's
    /// runners and files go, before the program does.
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.thread.take() {
            drop(stop);
            if !IS_OURS.get() {
                let _ = thread.join();
            }
        }
    }
}
