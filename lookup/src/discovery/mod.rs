//! Finds every lookup in reach, and keeps one connection to each.

mod choice;
mod diagnosis;
mod driver;
mod known;
mod listing;
mod multicast;
mod retry;
mod roster;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
    time::Duration,
};

pub use diagnosis::NoLookup;
use jinni_net::{Connection, CredentialError, Dialer, Home, Identity, Interfaces, Token};
use jinni_proto::NodeId;
use tokio::{
    sync::{mpsc, watch},
    time::{sleep, timeout},
};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::Registrar;

/// After one lookup refuses, the others get this long to accept.
const SECOND_OPINION: Duration = Duration::from_millis(250);

/// Where to look for lookups. Those that are found reveal the rest.
#[derive(Clone, Debug, Default)]
pub struct DiscoveryOptions {
    /// Addresses that a person gave, as `HOST:PORT`. They are always joined, and retried for ever.
    pub locators: Vec<String>,
    /// Addresses where lookups may be. They may be stale, foreign, or several for one lookup. A
    /// process that serves a lookup gives its own address here.
    pub hints: Vec<String>,
    /// Where to use mDNS, if at all.
    pub mdns: Option<Interfaces>,
    /// The port of this process's lookup, to announce by mDNS.
    pub announce: Option<u16>,
    /// Where to remember the locators and the lookups found, for the next start.
    pub home: Option<Home>,
}

/// The lookups of one grid. The search goes on until the last clone is dropped; each
/// [`JoinManager`](crate::JoinManager) and [`LookupCache`](crate::LookupCache) holds one.
#[derive(Clone)]
pub struct Discovery(Arc<Shared>);

struct Shared {
    dialer: Dialer,
    view: watch::Receiver<View>,
    diagnosis: watch::Receiver<NoLookup>,
    stop: DropGuard,
}

/// What discovery has to offer at one moment.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct View {
    /// Every lookup that is connected.
    pub links: BTreeMap<NodeId, Link>,
    /// Those that a service should be registered with.
    pub chosen: BTreeSet<NodeId>,
    /// A lookup has been reached, and no more are about to be.
    pub is_explored: bool,
}

/// One connection to one lookup. It equals only its own clones.
#[derive(Clone)]
pub(crate) struct Link(Arc<LinkParts>);

pub(crate) struct LinkParts {
    pub registrar: Registrar,
    lookup: NodeId,
    address: String,
    suspects: mpsc::Sender<Link>,
}

impl Discovery {
    /// Starts to search, in the current tokio runtime.
    pub fn start(dialer: Dialer, options: DiscoveryOptions) -> Self {
        let stop = CancellationToken::new();
        let (view, diagnosis) = driver::spawn(dialer.clone(), options, stop.clone());
        Self(Arc::new(Shared { dialer, view, diagnosis, stop: stop.drop_guard() }))
    }

    /// Starts the search of a process that serves nothing, in the grid of `token`.
    pub fn for_client(
        token: Token,
        home: Home,
        locators: Vec<String>,
    ) -> Result<Self, CredentialError> {
        let dialer = Dialer::new(Identity::ephemeral(&token.credential)?);
        let (hints, mdns) = (token.locators, Some(Interfaces::default()));
        let options = DiscoveryOptions { locators, hints, mdns, announce: None, home: Some(home) };
        Ok(Self::start(dialer, options))
    }

    /// The dialer that it was started with.
    pub fn dialer(&self) -> &Dialer {
        &self.0.dialer
    }

    /// A client for each lookup that is connected now.
    pub fn lookups(&self) -> BTreeMap<NodeId, Registrar> {
        self.0.view.borrow().links.iter().map(|(id, link)| (*id, link.registrar.clone())).collect()
    }

    /// Where the lookups that are connected now have answered.
    pub fn addresses(&self) -> Vec<String> {
        self.0.view.borrow().links.values().map(|link| link.address.clone()).collect()
    }

    /// How long a program waits to hear from its grid when it starts.
    pub const PATIENCE: Duration = Duration::from_secs(3);

    /// Waits until a lookup is connected. It gives up after `patience`, or soon after an answer
    /// that waiting will not change, such as that the lookup speaks another protocol.
    pub async fn first_lookup(&self, patience: Duration) -> Result<(), NoLookup> {
        let (mut view, mut diagnosis) = (self.view(), self.0.diagnosis.clone());
        let refused = async {
            let _ = diagnosis.wait_for(NoLookup::is_refusal).await;
            sleep(SECOND_OPINION).await;
        };
        let reached = async { view.wait_for(|view| !view.links.is_empty()).await.is_ok() };
        tokio::select! {
            biased;
            true = reached => Ok(()),
            _ = timeout(patience, refused) => Err(self.0.diagnosis.borrow().clone()),
        }
    }

    /// Ends the search for every clone: withdraws the mDNS announcement, and finishes remembering
    /// what was found. Connections that are in use stay open, so leases can still be cancelled.
    pub async fn shutdown(&self) {
        self.0.stop.token().cancel();
        let mut view = self.view();
        while view.changed().await.is_ok() {}
    }

    /// The view now counts as a change. The channel closes when discovery is shut down.
    pub(crate) fn view(&self) -> watch::Receiver<View> {
        let mut view = self.0.view.clone();
        view.mark_changed();
        view
    }
}

impl Link {
    fn new(connection: Connection, suspects: mpsc::Sender<Link>) -> Self {
        let (lookup, address) = (connection.peer().node, connection.address().to_owned());
        Self(Arc::new(LinkParts {
            registrar: Registrar::new(connection),
            lookup,
            address,
            suspects,
        }))
    }

    /// Asks for a new connection in place of this one.
    pub fn suspect(&self) {
        // If the queue is full, the connection's own pings find the fault a little later.
        let _ = self.suspects.try_send(self.clone());
    }
}

impl std::ops::Deref for Link {
    type Target = LinkParts;

    fn deref(&self) -> &LinkParts {
        &self.0
    }
}

impl PartialEq for Link {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "lookup {} at {}", self.lookup.short(), self.address)
    }
}
