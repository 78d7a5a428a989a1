//! The client's side of a job. It runs on a thread of its own, so that it works with any executor
//! or none, and keeps going while the program's threads are busy.

mod flow;
mod job;
mod lane;
mod output;
mod route;
mod submission;
mod transfer;

use std::{
    collections::HashMap,
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, AtomicUsize, Ordering},
    },
    thread::{self, JoinHandle},
};

use futures::channel::oneshot;
use parking_lot::Mutex;
use tokio::sync::Notify;

use self::{job::Job, lane::Mailbox, route::Route};
pub(crate) use self::{
    lane::Lane,
    submission::{Answer, Encoder},
};
use crate::{Error, GridOptions};

/// What the program's threads ask of the client's.
enum Command {
    Open {
        lane: u64,
        filter: String,
        mailbox: Arc<Mailbox>,
    },
    /// The lane's mailbox has tasks.
    Collect(u64),
    /// Nobody can submit to the lane any more. It closes once its tasks are answered.
    Release(u64),
    /// Nobody wants the lane's results any more.
    Cancel(u64),
}

/// What both sides see.
#[derive(Default)]
struct Desk {
    /// At most one of each kind for a lane.
    commands: Mutex<Vec<Command>>,
    bell: Notify,
    slots: AtomicUsize,
}

pub(crate) struct Client {
    desk: Arc<Desk>,
    lanes_opened: AtomicU64,
    /// The lanes for single tasks, by filter.
    shared_lanes: Mutex<HashMap<String, Weak<Lane>>>,
    thread: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Client {
    /// Resolves once a broker has accepted the job.
    pub async fn start(options: GridOptions) -> Result<Arc<Self>, Error> {
        let desk = Arc::new(Desk::default());
        let (started, start) = oneshot::channel();
        let (stop, stopped) = oneshot::channel();
        let thread = thread::Builder::new().name("jinni-client".into()).spawn({
            let desk = desk.clone();
            move || run(options, desk, started, stopped)
        });
        let client = Self {
            desk,
            lanes_opened: AtomicU64::new(0),
            shared_lanes: Mutex::default(),
            thread: Some((stop, thread.map_err(Error::setup)?)),
        };
        start.await.map_err(|_| Error::Stopped)??;
        Ok(Arc::new(client))
    }

    pub fn slots(&self) -> usize {
        self.desk.slots.load(Ordering::Relaxed)
    }

    /// The lane for single tasks with this filter.
    pub fn shared_lane(self: &Arc<Self>, filter: &str) -> Arc<Lane> {
        let mut lanes = self.shared_lanes.lock();
        lanes.get(filter).and_then(Weak::upgrade).unwrap_or_else(|| {
            let lane = Arc::new(Lane::open(self.clone(), filter, Command::Release));
            if lanes.len() == lanes.capacity() {
                lanes.retain(|_, lane| lane.strong_count() > 0);
            }
            lanes.insert(filter.to_owned(), Arc::downgrade(&lane));
            lane
        })
    }

    fn command(&self, command: Command) {
        self.desk.commands.lock().push(command);
        self.desk.bell.notify_one();
    }
}

impl Drop for Client {
    /// Waits for the thread, so that an embedded grid's runners and files go before the program does.
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.thread.take() {
            drop(stop);
            if thread.thread().id() != thread::current().id() {
                let _ = thread.join();
            }
        }
    }
}

fn run(
    options: GridOptions,
    desk: Arc<Desk>,
    started: oneshot::Sender<Result<(), Error>>,
    stopped: oneshot::Receiver<()>,
) {
    let runtime = match tokio::runtime::Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => runtime,
        Err(cause) => return drop(started.send(Err(Error::setup(cause)))),
    };
    // Outlives the runtime, whose tasks use an embedded grid's folder.
    let mut route = None;
    let work = async {
        let connect = async {
            let route = route.insert(Route::find(options).await?);
            let mut job = Job::new(desk, route);
            let session = job.connect_first().await?;
            Ok((job, session))
        };
        match connect.await {
            Ok((job, session)) => {
                let _ = started.send(Ok(()));
                job.run(session).await;
            }
            Err(error) => drop(started.send(Err(error))),
        }
    };
    runtime.block_on(async {
        tokio::select! {
            () = work => {}
            _ = stopped => {}
        }
    });
    runtime.shutdown_timeout(std::time::Duration::from_millis(100));
}
