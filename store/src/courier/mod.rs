//! The calling side of the Store service, for clients and for hosts that read from each other.

mod deliver;
mod fetch;
mod keep;
mod probe;

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use futures::future::BoxFuture;
use jinni_net::{Connection, DialError, Dialer, Peer, Role};
use jinni_proto::{BlobId, NodeId, UserId, v1::HostRef};
use parking_lot::Mutex;
use tokio::{
    sync::{Mutex as AsyncMutex, Semaphore},
    time::{Instant, sleep_until},
};

use self::keep::Keeper;
pub use self::{
    deliver::{Delivery, Terms},
    fetch::map_file,
    keep::Claim,
};
use crate::{Error, Store};

/// A connection that has had no new call for this long closes when its last call ends.
const IDLE: Duration = Duration::from_secs(60);
/// How many blobs go to one host at once. Arguments go nearly in turn, so that the first task can
/// start while the next one's is on its way.
const BLOBS_AT_ONCE: usize = 16;
const ARGUMENTS_AT_ONCE: usize = 2;

/// Moves blobs to and from hosts, on connections of its own, so that bulk data never delays tasks.
/// Clones share them.
#[derive(Clone)]
pub struct Courier(Arc<Shared>);

struct Shared {
    dialer: Dialer,
    local: Option<Store>,
    /// Whose blobs it moves, if not this process's own.
    principal: Option<(UserId, Role)>,
    relay: Mutex<Option<HostRef>>,
    links: Mutex<HashMap<NodeId, Arc<Link>>>,
    keepers: Mutex<HashMap<NodeId, Weak<Keeper>>>,
    guests: Mutex<HashMap<UserId, Courier>>,
    /// The least that this machine's own link carries, and whether that is known to be all.
    own_mbit: AsyncMutex<Option<(f64, bool)>>,
}

/// The way to one host.
struct Link {
    node: NodeId,
    /// With the time of its latest call.
    connection: AsyncMutex<Option<(Connection, Instant)>>,
    blobs: Semaphore,
    arguments: Semaphore,
    /// Held during a delivery, so that a host that asks twice is not sent the blob twice at once.
    deliveries: Mutex<HashMap<BlobId, Weak<AsyncMutex<()>>>>,
}

impl Courier {
    /// With `local`, the only host is in this process, and its store is used directly.
    pub fn new(dialer: Dialer, local: Option<Store>) -> Self {
        Self::start(dialer, local, None)
    }

    /// One that moves another user's blobs.
    pub fn acting_for(dialer: Dialer, user: UserId, role: Role) -> Self {
        Self::start(dialer, None, Some((user, role)))
    }

    fn start(dialer: Dialer, local: Option<Store>, principal: Option<(UserId, Role)>) -> Self {
        let (relay, links, keepers, guests, own_mbit) = Default::default();
        Self(Arc::new(Shared { dialer, local, principal, relay, links, keepers, guests, own_mbit }))
    }

    /// The one to dial addresses that `caller` has named. A guest's may lead through its own
    /// machine, so nobody else uses the connections to them.
    pub fn for_addresses_from(&self, caller: Peer) -> Self {
        if caller.role != Role::Guest {
            return self.clone();
        }
        let start = || Self::new(self.0.dialer.apart(), None);
        self.0.guests.lock().entry(caller.user).or_insert_with(start).clone()
    }

    /// Names the broker through which to reach hosts that cannot be reached directly.
    pub fn set_relay(&self, broker: HostRef) {
        *self.0.relay.lock() = Some(broker);
    }

    /// That broker.
    pub fn relay(&self) -> Option<HostRef> {
        self.0.relay.lock().clone()
    }

    fn user(&self) -> UserId {
        self.0.dialer.identity().peer().user
    }

    fn link(&self, host: &HostRef) -> Result<Arc<Link>, Error> {
        let node = NodeId::from_wire(&host.id)?;
        let mut links = self.0.links.lock();
        if links.len() == links.capacity() {
            links.retain(|_, link| Arc::strong_count(link) > 1 || Arc::weak_count(link) > 0);
        }
        Ok(links.entry(node).or_insert_with(|| Link::new(node)).clone())
    }

    /// A connection to a host, through the broker `relay` if there is no direct way.
    pub fn connect<'a>(
        &'a self,
        host: &'a HostRef,
        relay: Option<HostRef>,
    ) -> BoxFuture<'a, Result<Connection, Error>> {
        Box::pin(async move {
            self.keep_connected(host, |node| self.0.dialer.dial_host(&host.addresses, node, relay))
                .await
        })
    }

    /// Without a relay the sender is another source, so a silent host is not waited for twice.
    pub(crate) async fn connect_to_source(
        &self,
        host: &HostRef,
        relay: Option<HostRef>,
    ) -> Result<Connection, Error> {
        if relay.is_some() {
            return self.connect(host, relay).await;
        }
        self.keep_connected(host, |node| self.0.dialer.dial_unless_silent(&host.addresses, node))
            .await
    }

    async fn keep_connected<F: Future<Output = Result<Connection, DialError>>>(
        &self,
        host: &HostRef,
        dial: impl FnOnce(NodeId) -> F,
    ) -> Result<Connection, Error> {
        let link = self.link(host)?;
        let mut kept = link.connection.lock().await;
        let connection = match kept.take() {
            Some((connection, _)) if !connection.is_closed() => connection,
            _ => {
                let connection = dial(link.node).await.map_err(|it| Error::Host(it.to_string()))?;
                tokio::spawn(Link::close_when_idle(Arc::downgrade(&link)));
                connection
            }
        };
        *kept = Some((connection.clone(), Instant::now()));
        Ok(match self.0.principal {
            Some((user, role)) => connection.acting_for(user, role),
            None => connection,
        })
    }

    /// The next call to this host dials anew.
    pub async fn hang_up(&self, host: &HostRef) {
        if let Ok(link) = self.link(host) {
            *link.connection.lock().await = None;
        }
    }
}

impl Link {
    fn new(node: NodeId) -> Arc<Self> {
        let (connection, deliveries) = Default::default();
        let [blobs, arguments] = [BLOBS_AT_ONCE, ARGUMENTS_AT_ONCE].map(Semaphore::new);
        Arc::new(Self { node, connection, blobs, arguments, deliveries })
    }

    async fn close_when_idle(link: Weak<Self>) -> Option<()> {
        loop {
            let alive = link.upgrade()?;
            let mut kept = alive.connection.lock().await;
            kept.take_if(|(_, used)| used.elapsed() >= IDLE);
            let due = kept.as_ref()?.1 + IDLE;
            drop(kept);
            drop(alive);
            sleep_until(due).await;
        }
    }
}
