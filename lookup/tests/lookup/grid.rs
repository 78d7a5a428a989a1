//! A grid of real servers in this process.

use std::{convert::Infallible, time::Duration};

use futures::StreamExt;
use jinni_lookup::*;
use jinni_net::{Authority, Credential, Dialer, Identity, Interfaces, Listener, Role, Server};
use jinni_proto::{NodeId, ServiceId, Value, service::LOOKUP};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

/// Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(30);
pub const LONG: Duration = Duration::from_secs(300);
pub const HOST: &str = "Host";

pub struct Grid(Authority);

/// A lookup service. Dropping it closes its port and connections.
pub struct Lookup {
    pub identity: Identity,
    pub address: String,
    port: u16,
    server: AbortOnDropHandle<Infallible>,
}

/// A lookup that lists itself and is a host, as a full node is.
pub struct Node {
    pub lookup: Lookup,
    pub discovery: Discovery,
    pub joined: JoinManager,
}

/// A relay in front of a server, whose connections can be made to fall silent.
pub struct Cable {
    pub address: String,
    cut: std::sync::Arc<parking_lot::Mutex<CancellationToken>>,
    _relay: AbortOnDropHandle<()>,
}

impl Grid {
    pub fn new() -> Self {
        Self(Authority::generate().unwrap())
    }

    pub fn credential(&self, role: Role) -> Credential {
        self.0.issue("someone", role).unwrap()
    }

    pub fn identity(&self, role: Role) -> Identity {
        Identity::ephemeral(&self.credential(role)).unwrap()
    }

    pub fn lookup(&self) -> Lookup {
        Lookup::serve(self.identity(Role::Member), 0)
    }

    pub fn node(&self, hints: &[&String]) -> Node {
        self.lookup().into_node(hints)
    }

    pub fn discovery(&self, hints: &[&String]) -> Discovery {
        discover(self.identity(Role::Member), hints)
    }

    pub async fn registrar(&self, lookup: &Lookup, role: Role) -> Registrar {
        let dialer = Dialer::new(self.identity(role));
        Registrar::new(dialer.dial(std::slice::from_ref(&lookup.address), None).await.unwrap())
    }
}

/// A lookup of a new grid, and a member's client of it.
pub async fn one_lookup() -> (Grid, Lookup, Registrar) {
    let grid = Grid::new();
    let lookup = grid.lookup();
    let registrar = grid.registrar(&lookup, Role::Member).await;
    (grid, lookup, registrar)
}

pub fn discover(identity: Identity, hints: &[&String]) -> Discovery {
    let hints = hints.iter().map(|hint| hint.to_string()).collect();
    Discovery::start(Dialer::new(identity), DiscoveryOptions { hints, ..Default::default() })
}

impl Lookup {
    fn serve(identity: Identity, port: u16) -> Self {
        let listener = Listener::bind(port, &Interfaces::loopback()).unwrap();
        let port = listener.port().unwrap();
        let server = Server::new(&identity).with(LookupService::start().into_server());
        let server = AbortOnDropHandle::new(tokio::spawn(server.serve(listener)));
        Self { identity, address: format!("127.0.0.1:{port}"), port, server }
    }

    pub fn id(&self) -> NodeId {
        self.identity.peer().node
    }

    /// Returns what starts it again, empty, on the same port.
    pub async fn stop(self) -> impl FnOnce() -> Self {
        self.server.abort();
        let _ = self.server.await;
        move || Self::serve(self.identity, self.port)
    }

    pub fn into_node(self, hints: &[&String]) -> Node {
        let discovery = discover(self.identity.clone(), &[hints, &[&self.address]].concat());
        let mut item = Item::new(self.id().into(), vec![LOOKUP.into(), HOST.into()]);
        item.addresses.push(self.address.clone());
        Node { joined: JoinManager::start(&discovery, item).unwrap(), discovery, lookup: self }
    }
}

impl Cable {
    pub async fn to(server: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let cut = std::sync::Arc::new(parking_lot::Mutex::new(CancellationToken::new()));
        let (server, current) = (server.to_owned(), cut.clone());
        let relay = tokio::spawn(async move {
            while let Ok((mut near, _)) = listener.accept().await {
                let (mut far, cut) =
                    (TcpStream::connect(&server).await.unwrap(), current.lock().clone());
                tokio::spawn(async move {
                    let copy = tokio::io::copy_bidirectional(&mut near, &mut far);
                    if cut.run_until_cancelled(copy).await.is_none() {
                        std::future::pending::<()>().await;
                    }
                });
            }
        });
        Self { address, cut, _relay: AbortOnDropHandle::new(relay) }
    }

    /// The connections that are open now stay open, and carry nothing more. New ones work.
    pub fn silence(&self) {
        std::mem::take(&mut *self.cut.lock()).cancel();
    }
}

pub fn host(attributes: &[(&str, Value)]) -> Item {
    let attributes = attributes.iter().map(|(name, it)| (name.to_string(), it.clone())).collect();
    Item { attributes, ..Item::new(ServiceId::random(), vec![HOST.into()]) }
}

pub fn set(name: &str, value: impl Into<Value>) -> Edit {
    Edit { set: [(name.to_owned(), value.into())].into(), ..Edit::default() }
}

pub fn filter(text: &str) -> Template {
    Template { filter: Filter::parse(text).unwrap(), ..Template::default() }
}

pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.expect("it never happened")
}

pub async fn everything(registrar: &Registrar) -> Vec<Item> {
    registrar.query(&Query::default()).await.unwrap().items
}

/// Waits until the lookup lists an item that matches, and returns it.
pub async fn listed(registrar: &Registrar, template: Template) -> Item {
    let query = Query { template, min: 1, wait: PATIENCE, max: None };
    registrar.query(&query).await.unwrap().items.pop().expect("it was never listed")
}

pub async fn until_it_has(cache: &LookupCache, count: usize) {
    let mut events = cache.events();
    while cache.items().len() != count {
        soon(events.next()).await;
    }
}

/// A watch whose snapshot has been read.
pub async fn watching(registrar: &Registrar, template: &Template) -> Watch {
    let mut watch = registrar.watch(template).await.unwrap();
    assert!(matches!(soon(watch.next()).await, Ok(WatchEvent::Snapshot { .. })));
    watch
}

pub async fn changes(watch: &mut Watch, count: usize) -> Vec<Change> {
    let mut all = Vec::new();
    while all.len() < count {
        let Ok(WatchEvent::Changes(changes)) = soon(watch.next()).await else {
            panic!("no changes")
        };
        all.extend(changes);
    }
    all
}
