//! Light stand-ins for hosts. Each has its own key, port, lease and connections, and speaks the
//! real protocol, but answers its tasks at once with an empty output.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::Context;
use futures::{StreamExt, stream::BoxStream};
use jinni_lookup::{Discovery, DiscoveryOptions, Item, JoinManager};
use jinni_net::{Dialer, Home, Identity, Interfaces, Listener, Server, Token};
use jinni_proto::{
    names, service,
    v1::{
        FromHost, Outcome, Results, Returned, ToHost, Welcome,
        compute_server::{Compute, ComputeServer},
        from_host::Frame,
        to_host,
    },
};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::{
    signal::unix::{SignalKind, signal},
    time::sleep,
};
use tonic::{Request, Response, Status, Streaming};

/// As often as a real host publishes its load.
const REFRESH: Duration = Duration::from_secs(2);
const NANOS_PER_TASK: u64 = 500;

#[derive(Clone, Default)]
struct StandIn(Arc<Tally>);

#[derive(Default)]
struct Tally {
    is_connected: AtomicBool,
    tasks: AtomicU64,
}

pub async fn serve(count: usize) -> anyhow::Result<()> {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })?;
    let mut stop = signal(SignalKind::terminate())?;
    let token = Home::locate()?.membership()?.context("this machine has joined no grid")?;
    let mut hosts = Vec::new();
    for number in 0..count {
        hosts.push(StandIn::start(&token, number)?);
        sleep(Duration::from_millis(2)).await;
    }
    while !hosts.iter().all(|host| host.0.is_connected.load(Relaxed)) {
        sleep(Duration::from_millis(100)).await;
    }
    eprintln!("all are connected");
    stop.recv().await;
    let took = |least| hosts.iter().filter(|host| host.0.tasks.load(Relaxed) >= least).count();
    println!("{} hosts took tasks, and {} over a hundred", took(1), took(101));
    Ok(())
}

impl StandIn {
    fn start(token: &Token, number: usize) -> anyhow::Result<Self> {
        let (host, identity) = (Self::default(), Identity::ephemeral(&token.credential)?);
        let listener = Listener::bind(0, &Interfaces::default())?;
        let mut item = Item::new(identity.peer().node.into(), vec![service::COMPUTE.into()]);
        item.addresses = listener.locator()();
        let facts = [(names::NAME, format!("h{number}").into()), (names::SLOTS, 1.into())];
        item.attributes.extend(facts.map(|(name, value)| (name.into(), value)));
        tokio::spawn(Server::new(&identity).with(ComputeServer::new(host.clone())).serve(listener));
        let options = DiscoveryOptions { locators: token.locators[..1].into(), ..<_>::default() };
        let discovery = Discovery::start(Dialer::new(identity), options);
        let (manager, tally) = (JoinManager::start(&discovery, item)?, host.0.clone());
        tokio::spawn(async move {
            let _discovery = discovery;
            loop {
                let before = tally.tasks.load(Relaxed);
                sleep(REFRESH).await;
                let load = f64::from(tally.tasks.load(Relaxed) > before);
                manager
                    .update(|item| _ = item.attributes.insert(names::LOAD.into(), load.into()))
                    .unwrap();
            }
        });
        Ok(host)
    }

    fn answer(&self, frame: to_host::Frame) -> Option<Frame> {
        match frame {
            to_host::Frame::Tasks(batch) => {
                let count = batch.tasks.len() as u64;
                self.0.tasks.fetch_add(count, Relaxed);
                let mut unit = Vec::new();
                jinni_codec::encode_into(&(), &mut unit).ok()?;
                let value = bytes::Bytes::from(unit);
                let outcome = |id| Outcome { id, value: value.clone(), ..Outcome::default() };
                let outcomes = batch.tasks.iter().map(|task| outcome(task.id)).collect();
                let (lane, busy_nanos) = (batch.lane, count * NANOS_PER_TASK);
                Some(Frame::Results(Results { lane, outcomes, busy_nanos, ..Results::default() }))
            }
            to_host::Frame::Recall(recall) => Some(Frame::Returned(Returned {
                lane: recall.lane,
                ids: Vec::new(),
                recalled: true,
            })),
            _ => None,
        }
    }
}

#[tonic::async_trait]
impl Compute for StandIn {
    type WorkStream = BoxStream<'static, Result<FromHost, Status>>;

    async fn work(
        &self,
        request: Request<Streaming<ToHost>>,
    ) -> Result<Response<Self::WorkStream>, Status> {
        self.0.is_connected.store(true, Relaxed);
        let host = self.clone();
        let answer =
            move |message: Result<ToHost, _>| message.ok()?.frame.and_then(|it| host.answer(it));
        let answers = request.into_inner().map(answer).filter_map(std::future::ready);
        let frames =
            futures::stream::iter([Frame::Welcome(Welcome { slots: 1, ..<_>::default() })]);
        Ok(Response::new(frames.chain(answers).map(|it| Ok(FromHost { frame: Some(it) })).boxed()))
    }
}
