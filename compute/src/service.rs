//! The Compute service, which turns each stream of work into events for the host.

use std::{
    fs, io,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use futures::{Stream, StreamExt, TryStreamExt, stream::BoxStream};
use jinni_net::{Dialer, Doors, Outbox, Outgoing, Peer, Role, forward, spawn};
use jinni_proto::{
    Attributes, Value, names,
    v1::{
        FromHost, ToHost,
        compute_server::{self, ComputeServer},
    },
};
use jinni_store::{Limits, Store};
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::{AbortOnDropHandle, TaskTracker};
use tonic::{Request, Response, Status, Streaming};

use crate::{
    confine, family, guest,
    host::{Adjustment, Event, Host, SessionId, Survey},
    janitor::Janitor,
    litter,
};

/// When this is full, the streams and runners that feed it wait.
const EVENT_QUEUE: usize = 256;
const GOODBYE_PATIENCE: Duration = Duration::from_secs(2);

/// How a host computes.
#[derive(Clone, Debug)]
pub struct ComputeOptions {
    /// What tasks and errors call this host.
    pub name: String,
    /// How many tasks run at once.
    pub slots: u32,
    /// An absolute path for blobs and scratch files, which no other process uses.
    pub folder: PathBuf,
    /// Whether `folder` should be deleted even if this process is killed.
    pub is_temporary: bool,
    /// How much of the disk its blobs may take.
    pub cache: Limits,
    /// Programs with this label are run from this process's own executable. Empty for none.
    pub preinstalled: String,
    /// Why it takes no guests' work; empty if it does.
    pub refuses_guests: String,
}

/// What a host needs from the node that it is part of.
pub struct Surroundings {
    /// Its attributes, which say how much it has of each resource.
    pub attributes: Attributes,
    /// Connects for runners whose tasks submit tasks.
    pub dialer: Dialer,
    /// Where runners that are members of a group let each other in.
    pub doors: Doors,
    /// Where this host is now.
    pub addresses: Box<dyn Fn() -> Vec<String> + Send + Sync>,
    /// Where lookups are now.
    pub lookups: Box<dyn Fn() -> Vec<String> + Send + Sync>,
}

impl ComputeOptions {
    /// The defaults for a machine with these [detected](crate::detect) facts: a slot for each core.
    pub fn for_machine(facts: &Attributes, folder: PathBuf) -> Self {
        Self {
            name: facts.get(names::NAME).map(ToString::to_string).unwrap_or_default(),
            slots: facts.get(names::CORES).and_then(Value::as_number).unwrap_or(1.0) as u32,
            folder,
            is_temporary: false,
            cache: Limits::default(),
            preinstalled: String::new(),
            refuses_guests: confine::obstacle().unwrap_or_default(),
        }
    }

    pub(crate) fn scratch(&self) -> PathBuf {
        self.folder.join("scratch")
    }

    pub(crate) fn setups(&self, user: jinni_proto::UserId) -> PathBuf {
        self.folder.join("setups-v1").join(user.to_string())
    }
}

/// A running host. When the last clone is dropped it stops, and its runners are killed.
#[derive(Clone)]
pub struct Compute {
    events: mpsc::Sender<Event>,
    store: Store,
    streams: TaskTracker,
    _host: Arc<AbortOnDropHandle<()>>,
    _janitor: Option<Arc<Janitor>>,
}

impl Compute {
    /// Opens the host's folder, and waits for work.
    pub fn start(options: ComputeOptions, surroundings: Surroundings) -> io::Result<Self> {
        // A machine with no shell still computes.
        let janitor = options.is_temporary.then(|| Janitor::start(&options.folder).ok()).flatten();
        // What an earlier run's tasks left.
        family::kill_strays(&options.scratch());
        litter::remove(&options.scratch());
        fs::create_dir_all(options.scratch())?;
        let store = Store::open(options.folder.join("blobs-v1"), options.cache)?;
        let (events, inbox) = mpsc::channel(EVENT_QUEUE);
        let host = Host::new(options, surroundings, store.clone(), events.clone());
        Ok(Self {
            events,
            store,
            streams: TaskTracker::new(),
            _host: Arc::new(AbortOnDropHandle::new(spawn(host.run(inbox)))),
            _janitor: janitor.map(Arc::new),
        })
    }

    /// The host's blobs.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Takes work from a stream, whichever end opened it, and returns the host's side.
    pub fn attach(
        &self,
        requests: impl Stream<Item = Result<ToHost, Status>> + Send + Unpin + 'static,
    ) -> Outgoing<Result<FromHost, Status>> {
        static SESSIONS: AtomicU64 = AtomicU64::new(0);
        let session = SessionId(SESSIONS.fetch_add(1, Ordering::Relaxed));
        let (outbox, outgoing) = Outbox::new();
        let events = self.events.clone();
        spawn(self.streams.track_future(async move {
            events.send(Event::Opened(session, outbox)).await?;
            let event = |ToHost { frame }| Some(Event::FromSession(session, frame?));
            let fault = forward(requests, &events, event).await.err();
            events.send(Event::Closed(session, fault)).await
        }));
        outgoing
    }

    /// Changes what the host offers. Tasks that are running carry on.
    pub async fn adjust(&self, adjustment: Adjustment) {
        // The host stops only together with this.
        let _ = self.events.send(Event::Adjust(adjustment)).await;
    }

    /// Kills the work of every user who is revoked.
    pub async fn oust(&self) {
        let _ = self.events.send(Event::Oust).await;
    }

    /// What the host is doing.
    pub async fn survey(&self) -> Survey {
        let (reply, answer) = oneshot::channel();
        let _ = self.events.send(Event::Survey(reply)).await;
        answer.await.unwrap_or_default()
    }

    /// Takes no more tasks, returns those that have not started, and waits for the rest.
    pub async fn drain(&self) {
        let (done, drained) = oneshot::channel();
        if self.events.send(Event::Drain(done)).await.is_ok() {
            let _ = drained.await;
        }
        // A broker ends its side of a stream once it has read all of ours.
        self.streams.close();
        let _ = tokio::time::timeout(GOODBYE_PATIENCE, self.streams.wait()).await;
    }

    /// The gRPC service.
    pub fn into_server(self) -> ComputeServer<Self> {
        ComputeServer::new(self)
    }
}

#[tonic::async_trait]
impl compute_server::Compute for Compute {
    type WorkStream = BoxStream<'static, Result<FromHost, Status>>;

    async fn work(
        &self,
        request: Request<Streaming<ToHost>>,
    ) -> Result<Response<Self::WorkStream>, Status> {
        let (Peer { user, role, .. }, requests) = (Peer::of(&request)?, request.into_inner());
        if role != Role::Guest {
            return Ok(Response::new(self.attach(requests).boxed()));
        }
        let replies = self.attach(requests.map_ok(move |request| guest::restrain(request, user)));
        Ok(Response::new(
            replies.try_filter_map(|it| std::future::ready(Ok(guest::censor(it)))).boxed(),
        ))
    }
}
