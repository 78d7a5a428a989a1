//! Finding a grid, or starting an embedded one, and choosing its broker.

use std::{
    path::PathBuf,
    sync::{Arc, OnceLock},
    time::Duration,
};

use futures::{StreamExt, TryStreamExt, stream::FuturesUnordered};
use jinni_compute::ComputeOptions;
use jinni_lookup::{Discovery, DiscoveryOptions, Item, LookupCache, Template};
use jinni_net::{Connection, Dialer, Home, Identity, Listener, Role};
use jinni_node::{Node, NodeOptions};
use jinni_proto::{
    JobId, UserId, Value, names, service,
    v1::{HostRef, HostsRequest, Program, Start, broker_client::BrokerClient},
};
use jinni_store::{Courier, Limits, Parcel};
use tempfile::TempDir;
use tokio::{
    sync::OnceCell,
    task::spawn_blocking,
    time::{Instant, sleep, timeout_at},
};

use super::{bypass::Bypass, output::notice};
use crate::{
    Error, GridOptions, program,
    runner::{self, Station},
};

/// The head start of each broker over the next best.
pub(super) const STAGGER: Duration = Duration::from_millis(250);
/// Its folder may be in memory, and this process can send again whatever it still has a handle to.
const EMBEDDED_SPARE_BYTES: u64 = 64 << 20;
const EMBEDDED_LABEL: &str = "embedded";

/// The way to a grid, and the program to run there.
pub(crate) struct Route {
    pub discovery: Discovery,
    pub courier: Courier,
    pub user: UserId,
    pub is_guest: bool,
    pub is_embedded: bool,
    pub bypass: Bypass,
    /// How this process's job is known to brokers.
    pub start: Start,
    pub brokers: LookupCache,
    hosts: OnceLock<LookupCache>,
    preinstalled: String,
    /// In a runner, the files of its program's builds.
    stored_builds: Vec<PathBuf>,
    commands_only: bool,
    code: OnceCell<Code>,
    _node: Option<Node>,
}

pub(crate) struct Code {
    pub program: Program,
    /// None on an embedded grid, whose host has the program.
    pub executables: Vec<Arc<Parcel>>,
}

impl Route {
    /// Also returns an embedded grid's folder.
    pub(super) async fn find(options: GridOptions) -> Result<(Self, Option<TempDir>), Error> {
        if options.local {
            return Self::embed();
        }
        let home = Home::locate().map_err(Error::setup)?;
        let token = match home.membership().map_err(Error::setup)? {
            Some(token) => token,
            None if !options.lookups.is_empty() => {
                return Err(Error::setup(jinni_net::HomeError::NoGrid));
            }
            None => {
                notice("this machine has joined no grid, so the work runs here alone");
                return Self::embed();
            }
        };
        let locators = options.lookups.iter().map(|text| jinni_net::parse_locator(text));
        let locators = locators.collect::<Result<_, _>>().map_err(Error::setup)?;
        let discovery = Discovery::for_client(token, home, locators).map_err(Error::setup)?;
        let mut route = Self::new(discovery, options.preinstalled, None);
        (route.start.name, route.start.origin) = (options.name.unwrap_or_else(own_name), origin());
        route.commands_only = options.commands_only;
        route.settle(&route.brokers).await?;
        Ok((route, None))
    }

    /// A runner's way to its grid, through its host.
    pub(super) fn nested(station: &Station) -> Result<Self, Error> {
        let lane = station.lane.lock().clone();
        let dialer = Dialer::through(station.tunnel.clone()).map_err(Error::setup)?;
        let search = DiscoveryOptions { hints: station.setup.lookups.clone(), ..<_>::default() };
        let own = lane.program.unwrap_or_default();
        let stored_builds = program::stored_builds(&own, &runner::path(&station.setup.blobs));
        let route = Self::new(Discovery::start(dialer, search), own.preinstalled, None);
        let user = UserId::from_wire(&lane.user).map_err(Error::setup)?;
        Ok(Self { user, is_guest: lane.guest, stored_builds, ..route })
    }

    fn embed() -> Result<(Self, Option<TempDir>), Error> {
        let identity = Identity::solitary().map_err(Error::setup)?;
        let facts = jinni_compute::detect();
        let folder = tempfile::Builder::new()
            .prefix("jinni-")
            .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700))
            .tempdir()
            .map_err(|cause| Error::Setup(format!("cannot make a temporary folder: {cause}")))?;
        let compute = ComputeOptions {
            is_temporary: true,
            cache: Limits { quota: u64::MAX, spare: EMBEDDED_SPARE_BYTES, ..Limits::default() },
            preinstalled: EMBEDDED_LABEL.into(),
            ..ComputeOptions::for_machine(&facts, folder.path().into())
        };
        let options = NodeOptions {
            lookup: true,
            broker: true,
            compute: Some(compute),
            facts,
            ..<_>::default()
        };
        let (listener, dialer) = Listener::in_memory(identity);
        let node = Node::start(listener, dialer, options).map_err(Error::setup)?;
        Ok((Self::new(node.discovery().clone(), EMBEDDED_LABEL.into(), Some(node)), Some(folder)))
    }

    fn new(discovery: Discovery, preinstalled: String, node: Option<Node>) -> Self {
        let local = node.as_ref().and_then(Node::store).cloned();
        Self {
            courier: Courier::new(discovery.dialer().clone(), local),
            user: discovery.dialer().identity().peer().user,
            is_guest: discovery.dialer().identity().peer().role == Role::Guest,
            start: Start { job: JobId::random().to_wire(), ..Start::default() },
            bypass: Bypass::default(),
            is_embedded: preinstalled == EMBEDDED_LABEL,
            brokers: LookupCache::start(&discovery, Template::of_type(service::BROKER)),
            hosts: OnceLock::new(),
            discovery,
            preinstalled,
            stored_builds: Vec::new(),
            commands_only: false,
            code: OnceCell::new(),
            _node: node,
        }
    }

    /// Who runs this process, and where.
    pub fn origin(&self) -> &str {
        &self.start.origin
    }

    /// Nodes would refuse a guest too, but some callers take that for a fault that will pass.
    pub fn refuse_guest(&self, deed: &str) -> Result<(), Error> {
        let refusal = format!("a guest cannot {deed}; ask the admin for a member's token");
        if self.is_guest { Err(Error::Refused(refusal)) } else { Ok(()) }
    }

    /// Waits until a cache has heard from the grid's lookups.
    pub async fn settle(&self, cache: &LookupCache) -> Result<(), Error> {
        let found = self.discovery.first_lookup(Discovery::PATIENCE).await;
        found.map_err(|cause| Error::Unreachable(cause.to_string()))?;
        cache.settled().await;
        Ok(())
    }

    /// The program, which is read when first needed.
    pub async fn code(&self) -> Result<&Code, Error> {
        let read = || async {
            let stored = self.stored_builds.clone();
            let read = move || program::executables(&stored);
            let executables = match self.is_embedded || self.commands_only {
                true => Vec::new(),
                false => spawn_blocking(read).await.map_err(Error::setup)??,
            };
            let (builds, executables) =
                executables.into_iter().map(|it| (it.build, it.parcel)).unzip();
            let (preinstalled, test_harness) =
                (self.preinstalled.clone(), program::is_test_harness()?);
            Ok(Code { program: Program { builds, preinstalled, test_harness }, executables })
        };
        self.code.get_or_try_init(read).await
    }

    /// Starts to follow the hosts, if nothing has yet.
    pub fn hosts(&self) -> &LookupCache {
        self.hosts.get_or_init(|| {
            LookupCache::start(&self.discovery, Template::of_type(service::COMPUTE))
        })
    }

    pub async fn listed_hosts(&self) -> Result<Vec<Arc<Item>>, Error> {
        let mut changes = self.hosts().events();
        self.settle(self.hosts()).await?;
        // Its one host registers just after its lookup starts.
        while self.is_embedded && self.hosts().items().is_empty() {
            changes.next().await;
        }
        // A program that only calls hosts directly may never speak to a broker.
        let best = || self.brokers.items().into_iter().min_by_key(|broker| preference(broker));
        if self.courier.relay().is_none()
            && let Some(broker) = best()
        {
            self.courier.set_relay(broker.reference());
        }
        Ok(self.hosts().items())
    }

    /// A host with no neighbour has not measured its link. If `filter` asks, this process does.
    pub fn measure_links_for(self: &Arc<Self>, filter: &str) {
        let measure = |route: Arc<Self>| async move {
            let (hosts, courier) = (route.listed_hosts().await, route.courier.clone());
            drop(route);
            for host in hosts.unwrap_or_default().iter().map(|host| host.reference()) {
                if host.bandwidth_mbit == 0.0 {
                    // The filter's own notice says that the attribute is missing.
                    let _ = courier.probe(&host).await;
                }
            }
        };
        if filter.contains(names::BANDWIDTH) {
            tokio::spawn(measure(self.clone()));
        }
    }

    pub async fn brokers_hosts(&self) -> Result<Vec<Arc<Item>>, Error> {
        let connection = self.broker(Instant::now() + Discovery::PATIENCE).await?;
        self.relay_through(&connection);
        let mut broker = BrokerClient::new(connection);
        let list = async { broker.hosts(HostsRequest {}).await?.into_inner().try_collect().await };
        let items: Vec<_> = list.await.map_err(|status: tonic::Status| {
            Error::Unreachable(format!("the broker failed: {}", status.message()))
        })?;
        Ok(items.into_iter().filter_map(|item| Item::from_wire(item).ok()).map(Arc::new).collect())
    }

    /// Makes a broker the way to the hosts that cannot be reached directly.
    pub(super) fn relay_through(&self, broker: &Connection) {
        let (id, addresses) = (broker.peer().node.to_wire(), vec![broker.address().into()]);
        self.courier.set_relay(HostRef { id, addresses, ..HostRef::default() });
    }

    /// Connects to the best broker that answers, waiting until `deadline` for there to be one.
    pub(super) async fn broker(&self, deadline: Instant) -> Result<Connection, Error> {
        let mut changes = self.brokers.events();
        let mut trouble =
            "the grid has no broker; run `jinni up` on one of its machines".to_owned();
        loop {
            let mut brokers = self.brokers.items();
            brokers.sort_by_key(|broker| preference(broker));
            let dial = |(broker, rank): (Arc<Item>, u32)| async move {
                if rank > 0 {
                    sleep(rank * STAGGER).await;
                }
                let node = Some(broker.id.into());
                (self.discovery.dialer().dial(&broker.addresses, node).await, broker)
            };
            let mut attempts: FuturesUnordered<_> =
                brokers.into_iter().zip(0..).map(dial).collect();
            while let Some((attempt, broker)) = attempts.next().await {
                match attempt {
                    Ok(connection) => return Ok(connection),
                    Err(cause) => {
                        trouble = format!("cannot reach the broker on {}: {cause}", broker.name());
                        self.brokers.set_aside(broker.id);
                    }
                }
            }
            if Instant::now() >= deadline || timeout_at(deadline, changes.next()).await.is_err() {
                return Err(Error::Unreachable(trouble));
            }
        }
    }
}

/// The program's name, and a subcommand if it has one. Other arguments may be secret.
fn own_name() -> String {
    let mut words = std::env::args_os().map(|word| word.to_string_lossy().into_owned());
    let program = words.next().unwrap_or_default();
    let program = program.rsplit('/').next().filter(|name| !name.is_empty()).unwrap_or("job");
    match words.next().filter(|word| program == "jinni" && !word.starts_with('-')) {
        Some(command) => format!("{program} {command}"),
        None => program.into(),
    }
}

fn origin() -> String {
    let machine = rustix::system::uname().nodename().to_string_lossy().into_owned();
    std::env::var("USER").map_or(machine.clone(), |user| format!("{user}@{machine}"))
}

/// The broker that reaches the most hosts; among equals, the one that others are using.
fn preference(broker: &Item) -> impl Ord + use<> {
    let hosts = broker.attributes.get(names::BROKER_HOSTS).and_then(Value::as_number);
    let is_in_use = broker.attributes.get(names::BROKER_IN_USE) == Some(&Value::Flag(true));
    (std::cmp::Reverse((hosts.unwrap_or(0.0) as u64, is_in_use)), broker.id)
}
