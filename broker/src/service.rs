//! The Broker service, which turns each client's stream into events for the driver.

use std::{collections::BTreeSet, sync::Arc, time::Instant};

use futures::{Stream, StreamExt, stream};
use jinni_lookup::{Discovery, Item, Template};
use jinni_net::{Outbox, Outgoing, Peer, Role, forward, spawn};
use jinni_proto::{
    JobId, NodeId, ServiceId, UserId, service,
    v1::{
        self, FromBroker, HostContact, HostRef, HostsRequest, JobDetail, JobSummary, ToBroker,
        Usage,
        broker_server::{self, BrokerServer},
        to_broker::Frame,
    },
};
use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::task::AbortOnDropHandle;
use tonic::{Request, Response, Status, Streaming};

use crate::{
    driver::{self, Driver, Event, Standing},
    proxies::{Fallback, Proxies},
    scheduler::{Caller, JobKey},
};

/// When this is full, the streams that feed it wait.
const EVENT_QUEUE: usize = 256;

/// A running broker. It stops when the last clone is dropped.
#[derive(Clone)]
pub struct Broker {
    events: mpsc::Sender<Event>,
    proxies: Proxies,
    standing: watch::Receiver<Standing>,
    _tasks: Arc<[AbortOnDropHandle<()>; 2]>,
}

impl Broker {
    /// Starts watching for hosts.
    pub fn start(discovery: &Discovery) -> Self {
        Self::watching(discovery, Template::of_type(service::COMPUTE), Fallback::Summons)
    }

    /// A private broker for one host, with which a client calls that host directly. If it
    /// cannot connect, it goes through the grid's broker that `relay` names.
    pub fn for_host(
        discovery: &Discovery,
        host: ServiceId,
        relay: impl Fn() -> Option<HostRef> + Send + Sync + 'static,
    ) -> Self {
        Self::watching(
            discovery,
            Template { id: Some(host), ..Template::of_type(service::COMPUTE) },
            Fallback::Relay(Arc::new(relay)),
        )
    }

    fn watching(discovery: &Discovery, hosts: Template, fallback: Fallback) -> Self {
        let (events, inbox) = mpsc::channel(EVENT_QUEUE);
        let (publisher, standing) = watch::channel(Standing::default());
        let proxies = Proxies::default();
        let tasks = [
            spawn(driver::drive(inbox, publisher)),
            spawn(proxies.clone().maintain(discovery.clone(), hosts, fallback, events.clone())),
        ];
        Self { events, proxies, standing, _tasks: Arc::new(tasks.map(AbortOnDropHandle::new)) }
    }

    /// What clients choose a broker by, as it changes.
    pub fn standing(&self) -> watch::Receiver<Standing> {
        self.standing.clone()
    }

    /// Where a host is listed; empty if it is not.
    pub fn addresses(&self, host: NodeId) -> Vec<String> {
        self.proxies.addresses(host.into())
    }

    /// The hosts that it wants to call back, as that changes.
    pub fn unreached(&self) -> watch::Receiver<BTreeSet<ServiceId>> {
        self.proxies.unreached()
    }

    /// How it stands with each host that it has tried.
    pub fn contacts(&self) -> Vec<HostContact> {
        self.proxies.contacts()
    }

    /// Runs the job on a client's stream, and returns the broker's side.
    pub async fn attach(
        &self,
        caller: Caller,
        mut frames: impl Stream<Item = Result<ToBroker, Status>> + Send + Unpin + 'static,
    ) -> Result<Outgoing<Result<FromBroker, Status>>, Status> {
        let Some(ToBroker { frame: Some(Frame::Start(start)) }) =
            frames.next().await.transpose()?
        else {
            return Err(Status::invalid_argument("a job begins with its program"));
        };
        let (outbox, outgoing) = Outbox::new();
        let (events, job) = (self.events.clone(), JobKey::unique());
        spawn(async move {
            events.send(Event::JobStarted { job, caller, start, outbox }).await?;
            let event = |ToBroker { frame }| Some(Event::FromClient(job, frame?));
            let fault = forward(frames, &events, event).await.err();
            events.send(Event::JobEnded(job, fault)).await
        });
        Ok(outgoing)
    }

    /// The jobs that are running here, and those that have lately ended.
    pub(crate) async fn jobs(&self) -> Vec<JobSummary> {
        self.ask(|driver, now| driver.scheduler.summaries(now)).await
    }

    /// All about one of those.
    pub(crate) async fn job(&self, user: UserId, id: JobId) -> Option<JobDetail> {
        self.ask(move |driver, now| driver.scheduler.detail(user, id, now)).await
    }

    /// What each user has of this broker's hosts, and has had.
    pub async fn usage(&self) -> Vec<Usage> {
        self.ask(|driver, _| driver.scheduler.usage()).await
    }

    /// Ends one of a user's jobs, or else all of them, and tells their clients why. Returns whether
    /// any was running.
    pub async fn cancel(&self, user: UserId, job: Option<JobId>, reason: String) -> bool {
        let is_chosen = move |owner, id| owner == user && job.is_none_or(|job| job == id);
        self.ask(move |driver, now| driver.cancel(is_chosen, &reason, now)).await
    }

    /// The last word on a job that its keeper lists from now on.
    pub(crate) async fn hand_over(&self, user: UserId, id: JobId) -> Option<JobDetail> {
        self.ask(move |driver, now| {
            driver.scheduler.unlist(user, id);
            driver.scheduler.detail(user, id, now)
        })
        .await
    }

    async fn ask<T: Default + Send + 'static>(
        &self,
        errand: impl FnOnce(&mut Driver, Instant) -> T + Send + 'static,
    ) -> T {
        let (reply, answer) = oneshot::channel();
        let errand = move |driver: &mut Driver, now| drop(reply.send(errand(driver, now)));
        // The driver stops only together with this.
        let _ = self.events.send(Event::Errand(Box::new(errand))).await;
        answer.await.unwrap_or_default()
    }

    /// The gRPC service.
    pub fn into_server(self) -> BrokerServer<Self> {
        BrokerServer::new(self)
    }
}

#[tonic::async_trait]
impl broker_server::Broker for Broker {
    type RunStream = Outgoing<Result<FromBroker, Status>>;

    async fn run(
        &self,
        request: Request<Streaming<ToBroker>>,
    ) -> Result<Response<Self::RunStream>, Status> {
        let Peer { user, role, .. } = Peer::of(&request)?;
        self.attach(Caller { user, is_guest: role == Role::Guest }, request.into_inner())
            .await
            .map(Response::new)
    }

    type HostsStream = stream::Iter<std::vec::IntoIter<Result<v1::Item, Status>>>;

    async fn hosts(&self, _: Request<HostsRequest>) -> Result<Response<Self::HostsStream>, Status> {
        let items = self.proxies.items().into_iter().map(|item| Ok(Item::clone(&item).into_wire()));
        Ok(Response::new(stream::iter(items.collect::<Vec<_>>())))
    }
}
