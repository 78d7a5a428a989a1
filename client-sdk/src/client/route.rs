//! Finding a grid, or starting an embedded one, and choosing its broker.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use jinni_compute::ComputeOptions;
use jinni_lookup::{Discovery, Item, LookupCache, Template};
use jinni_net::{Authority, Connection, Home, Identity, Listener, Role, Token};
use jinni_node::{Node, NodeOptions};
use jinni_proto::{Value, names, service, v1::Program};
use tempfile::TempDir;
use tokio::time::{Instant, sleep, timeout_at};

use super::output::notice;
use crate::{Error, GridOptions, program, program::Executable, runner};

/// How long a program waits to hear from its grid when it starts.
pub(super) const PATIENCE: Duration = Duration::from_secs(3);
/// The head start of each broker over the next best.
const STAGGER: Duration = Duration::from_millis(250);
const EMBEDDED_LABEL: &str = "embedded";

/// The way to a grid, and the program to run there.
pub(super) struct Route {
    pub program: Program,
    /// `None` on an embedded grid, whose host has the program.
    pub executable: Option<Arc<Executable>>,
    pub discovery: Discovery,
    pub brokers: LookupCache,
    embedded: Option<(Node, TempDir)>,
}

impl Route {
    pub async fn find(options: GridOptions) -> Result<Self, Error> {
        let test_harness = !runner::has_entry();
        if test_harness && !program::is_test_harness()? {
            return Err(Error::MissingMain);
        }
        if options.local {
            return Self::embed(test_harness);
        }
        let home = Home::locate().map_err(Error::setup)?;
        match home.membership().map_err(Error::setup)? {
            Some(token) => Self::join(home, token, options, test_harness).await,
            None if !options.lookups.is_empty() => Err(Error::setup(jinni_net::HomeError::NoGrid)),
            None => {
                notice("this machine has joined no grid, so the work runs here alone");
                Self::embed(test_harness)
            }
        }
    }

    async fn join(
        home: Home,
        token: Token,
        options: GridOptions,
        test_harness: bool,
    ) -> Result<Self, Error> {
        let executable = tokio::task::spawn_blocking(Executable::read);
        let locators = options.lookups.iter().map(|text| jinni_net::parse_locator(text));
        let locators = locators.collect::<Result<_, _>>().map_err(Error::setup)?;
        let discovery = Discovery::for_client(token, home, locators).map_err(Error::setup)?;
        let brokers = LookupCache::start(&discovery, Template::of_type(service::BROKER));
        let found = discovery.first_lookup(PATIENCE).await;
        found.map_err(|cause| Error::Unreachable(cause.to_string()))?;
        brokers.settled().await;
        let executable = Arc::new(executable.await.map_err(Error::setup)??);
        let program = executable.program(options.preinstalled, test_harness);
        Ok(Self { program, executable: Some(executable), discovery, brokers, embedded: None })
    }

    fn embed(test_harness: bool) -> Result<Self, Error> {
        let identity = Authority::generate()
            .and_then(|authority| Identity::ephemeral(&authority.issue("local", Role::Admin)?))
            .map_err(Error::setup)?;
        let folder = tempfile::Builder::new()
            .prefix("jinni-")
            .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700))
            .tempdir()
            .map_err(|cause| Error::Setup(format!("cannot make a temporary folder: {cause}")))?;
        let facts = jinni_compute::detect();
        let compute = ComputeOptions {
            is_temporary: true,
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
        let discovery = node.discovery().clone();
        Ok(Self {
            program: Program {
                builds: Vec::new(),
                preinstalled: EMBEDDED_LABEL.into(),
                test_harness,
            },
            executable: None,
            brokers: LookupCache::start(&discovery, Template::of_type(service::BROKER)),
            discovery,
            embedded: Some((node, folder)),
        })
    }

    pub fn is_embedded(&self) -> bool {
        self.embedded.is_some()
    }

    /// Connects to the best broker that answers, waiting until `deadline` for there to be one.
    pub async fn broker(&self, deadline: Instant) -> Result<Connection, Error> {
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

/// The broker that reaches the most hosts; among equals, the one that others are using.
fn preference(broker: &Item) -> impl Ord + use<> {
    let hosts = broker.attributes.get(names::BROKER_HOSTS).and_then(Value::as_number);
    let is_in_use = broker.attributes.get(names::BROKER_IN_USE) == Some(&Value::Flag(true));
    (std::cmp::Reverse((hosts.unwrap_or(0.0) as u64, is_in_use)), broker.id)
}
