//! The Broker service, which turns each client's stream into events for the driver.

use std::sync::Arc;

use futures::{Stream, StreamExt, stream};
use jinni_lookup::{Discovery, Item, Template};
use jinni_net::{Outbox, Outgoing, Peer};
use jinni_proto::{
    NodeId, ServiceId, UserId,
    limits::LANE_BYTES,
    service,
    v1::{
        self, FromBroker, HostsRequest, ToBroker,
        broker_server::{self, BrokerServer},
        to_broker::Frame,
    },
};
use prost::Message;
use tokio::sync::{mpsc, watch};
use tokio_util::task::AbortOnDropHandle;
use tonic::{Request, Response, Status, Streaming};

use crate::{
    driver::{self, Event, Standing},
    proxies::Proxies,
    scheduler::JobKey,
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
        Self::watching(discovery, Template::of_type(service::COMPUTE))
    }

    /// A private broker for one host, with which a client calls that host directly.
    pub fn for_host(discovery: &Discovery, host: ServiceId) -> Self {
        Self::watching(
            discovery,
            Template { id: Some(host), ..Template::of_type(service::COMPUTE) },
        )
    }

    fn watching(discovery: &Discovery, hosts: Template) -> Self {
        let (events, inbox) = mpsc::channel(EVENT_QUEUE);
        let (publisher, standing) = watch::channel(Standing::default());
        let proxies = Proxies::default();
        let tasks = [
            tokio::spawn(driver::drive(inbox, publisher)),
            tokio::spawn(proxies.clone().maintain(discovery.clone(), hosts, events.clone())),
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

    /// Runs the job on a client's stream, and returns the broker's side.
    pub async fn attach(
        &self,
        user: UserId,
        mut frames: impl Stream<Item = Result<ToBroker, Status>> + Send + Unpin + 'static,
    ) -> Result<Outgoing<Result<FromBroker, Status>>, Status> {
        let Some(ToBroker { frame: Some(Frame::Start(program)) }) =
            frames.next().await.transpose()?
        else {
            return Err(Status::invalid_argument("a job begins with its program"));
        };
        if program.encoded_len() > LANE_BYTES {
            return Err(Status::invalid_argument(format!(
                "a program's description is over the limit of {LANE_BYTES} bytes"
            )));
        }
        let (outbox, outgoing) = Outbox::new();
        let (events, job) = (self.events.clone(), JobKey::unique());
        tokio::spawn(async move {
            events.send(Event::JobStarted { job, user, program, outbox }).await?;
            let fault = loop {
                match frames.next().await.transpose() {
                    Ok(Some(ToBroker { frame: Some(frame) })) => {
                        events.send(Event::FromClient(job, frame)).await?;
                    }
                    // A later release's frame.
                    Ok(Some(_)) => {}
                    end => break end.err(),
                }
            };
            events.send(Event::JobEnded(job, fault)).await
        });
        Ok(outgoing)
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
        let user = Peer::of(&request)?.user;
        self.attach(user, request.into_inner()).await.map(Response::new)
    }

    type HostsStream = stream::Iter<std::vec::IntoIter<Result<v1::Item, Status>>>;

    async fn hosts(&self, _: Request<HostsRequest>) -> Result<Response<Self::HostsStream>, Status> {
        let items = self.proxies.items().into_iter().map(|item| Ok(Item::clone(&item).into_wire()));
        Ok(Response::new(stream::iter(items.collect::<Vec<_>>())))
    }
}
