//! The Broker service, which turns each client's stream into events for the driver.

use std::sync::Arc;

use jinni_lookup::Discovery;
use jinni_net::{Outbox, Outgoing, Peer};
use jinni_proto::{
    NodeId,
    v1::{
        FromBroker, ToBroker,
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
/// It is passed on to hosts, in a message that must not be over their limit.
const MAX_PROGRAM_BYTES: usize = 1 << 16;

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
        let (events, inbox) = mpsc::channel(EVENT_QUEUE);
        let (publisher, standing) = watch::channel(Standing::default());
        let proxies = Proxies::default();
        let tasks = [
            tokio::spawn(driver::drive(inbox, publisher)),
            tokio::spawn(proxies.clone().maintain(discovery.clone(), events.clone())),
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
        let mut frames = request.into_inner();
        let Some(ToBroker { frame: Some(Frame::Start(program)) }) = frames.message().await? else {
            return Err(Status::invalid_argument("a job begins with its program"));
        };
        if program.encoded_len() > MAX_PROGRAM_BYTES {
            return Err(Status::invalid_argument(format!(
                "a program's description is over the limit of {MAX_PROGRAM_BYTES} bytes"
            )));
        }
        let (outbox, outgoing) = Outbox::new();
        let (events, job) = (self.events.clone(), JobKey::unique());
        tokio::spawn(async move {
            events.send(Event::JobStarted { job, user, program, outbox }).await?;
            let fault = loop {
                match frames.message().await {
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
        Ok(Response::new(outgoing))
    }
}
