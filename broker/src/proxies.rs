//! The cache of compute proxies: one connection, kept open, to every host that the lookups list.

use std::{convert::Infallible, error::Error, io, sync::Arc, time::Duration};

use dashmap::DashMap;
use futures::StreamExt;
use jinni_lookup::{CacheEvent, Discovery, Item, LookupCache, Template};
use jinni_net::{Connection, DialError, Dialer, Outbox};
use jinni_proto::{
    ServiceId,
    v1::{FromHost, compute_client::ComputeClient},
};
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
    time::{Instant, sleep, timeout},
};

use crate::driver::Event;

const FIRST_BACKOFF: Duration = Duration::from_millis(50);
const MAX_BACKOFF: Duration = Duration::from_secs(5);
/// How long a host whose lease has ended gets to show that only the lookup lost it.
const PROBE_PATIENCE: Duration = Duration::from_secs(1);
const REFUSAL_ATTEMPTS: usize = 3;
const REFUSAL_PAUSE: Duration = Duration::from_millis(2);

/// The host's item; `None` while no lookup lists it.
type Listing = Option<Arc<Item>>;

#[derive(Clone, Default)]
pub(crate) struct Proxies(Arc<DashMap<ServiceId, watch::Sender<Listing>>>);

impl Proxies {
    pub fn addresses(&self, host: ServiceId) -> Vec<String> {
        let item = self.0.get(&host).and_then(|proxy| proxy.borrow().clone());
        item.map(|item| item.addresses.clone()).unwrap_or_default()
    }

    pub fn items(&self) -> Vec<Arc<Item>> {
        self.0.iter().filter_map(|proxy| proxy.borrow().clone()).collect()
    }

    /// Follows the lookups, with one task for each host.
    pub async fn maintain(
        self,
        discovery: Discovery,
        hosts: Template,
        events: mpsc::Sender<Event>,
    ) {
        let cache = LookupCache::start(&discovery, hosts);
        let mut changes = cache.events();
        let mut links = JoinSet::new();
        while let Some(change) = changes.next().await {
            while links.try_join_next().is_some() {}
            let (id, listing) = match change {
                CacheEvent::Added(item) | CacheEvent::Changed(item) => (item.id, Some(item)),
                CacheEvent::Removed(id) => (id, None),
            };
            let proxy = self.0.entry(id).or_insert_with(|| {
                let (proxy, listing) = watch::channel(None);
                let dialer = discovery.dialer().clone();
                links.spawn(Link { id, listing, dialer, events: events.clone() }.run(self.clone()));
                proxy
            });
            proxy.send_replace(listing);
        }
    }
}

struct Link {
    id: ServiceId,
    listing: watch::Receiver<Listing>,
    dialer: Dialer,
    events: mpsc::Sender<Event>,
}

/// How a conversation with a host ended.
struct Parting {
    cause: String,
    /// The host's address, if its end closed the connection.
    closed_at: Option<String>,
}

impl Link {
    /// Connects, and connects again, for as long as the host is listed.
    async fn run(mut self, proxies: Proxies) {
        let mut backoff = FIRST_BACKOFF;
        while proxies.0.remove_if(&self.id, |_, proxy| proxy.borrow().is_none()).is_none() {
            let Some(item) = self.listing.borrow_and_update().clone() else { continue };
            let started = Instant::now();
            let Err(Parting { cause, closed_at }) = self.converse(&item).await;
            let reason =
                format!("{} is listed, but the broker cannot use it: {cause}", item.name());
            tracing::debug!("{reason}");
            self.tell(Event::HostLost(self.id, Some(reason))).await;
            // A firewall can refuse a connection too, but only the host's own kernel closes one.
            if let Some(address) = closed_at
                && self.is_refused(address).await
            {
                self.tell(Event::HostDead(self.id)).await;
            }
            if started.elapsed() > MAX_BACKOFF {
                backoff = FIRST_BACKOFF;
            }
            match timeout(backoff, moved(self.listing.clone(), &item)).await {
                Ok(()) => backoff = FIRST_BACKOFF,
                Err(_) => backoff = MAX_BACKOFF.min(backoff * 2),
            }
            if self.listing.borrow().is_none() {
                self.tell(Event::HostLost(self.id, None)).await;
            }
        }
    }

    async fn converse(&mut self, item: &Arc<Item>) -> Result<Infallible, Parting> {
        let dialled = self.dialer.dial(&item.addresses, Some(self.id.into())).await;
        let connection =
            dialled.map_err(|cause| Parting { cause: cause.to_string(), closed_at: None })?;
        let address = connection.address().to_owned();
        let silence = silence(connection.clone(), self.listing.clone(), item);
        let exchange = async {
            let (outbox, outgoing) = Outbox::new();
            let mut frames = ComputeClient::new(connection).work(outgoing).await?.into_inner();
            self.tell(Event::HostConnected(item.clone(), outbox)).await;
            loop {
                let event = tokio::select! {
                    message = frames.message() => match message? {
                        Some(FromHost { frame }) => frame.map(|it| Event::FromHost(self.id, it)),
                        None => return Err(tonic::Status::unavailable("it has stopped")),
                    },
                    Ok(()) = self.listing.changed() => {
                        self.listing.borrow_and_update().clone().map(Event::HostChanged)
                    }
                };
                if let Some(event) = event {
                    self.tell(event).await;
                }
            }
        };
        tokio::select! {
            ended = exchange => ended.map_err(|status| Parting {
                closed_at: was_closed(&status).then_some(address),
                cause: status.message().to_owned(),
            }),
            () = silence => Err(Parting { cause: "it does not answer".into(), closed_at: None }),
        }
    }

    /// Whether nothing listens at an address. A dying process may close its port a moment late.
    async fn is_refused(&self, address: String) -> bool {
        let addresses = [address];
        for _ in 0..REFUSAL_ATTEMPTS {
            match self.dialer.dial(&addresses, Some(self.id.into())).await {
                Err(DialError::Refused(_)) => return true,
                Err(DialError::Unreachable(..)) => sleep(REFUSAL_PAUSE).await,
                _ => break,
            }
        }
        false
    }

    async fn tell(&self, event: Event) {
        // The driver stops only together with this task.
        let _ = self.events.send(event).await;
    }
}

/// Whether a stream ended because the other end closed its socket, and did not reset it.
fn was_closed(status: &tonic::Status) -> bool {
    let causes = std::iter::successors(status.source(), |cause| (*cause).source());
    let mut socket = causes.filter_map(|cause| cause.downcast_ref::<h2::Error>()?.get_io());
    socket.any(|cause| cause.kind() == io::ErrorKind::UnexpectedEof)
}

/// Resolves once the host is no longer listed as the same process at the same addresses.
async fn moved(mut listing: watch::Receiver<Listing>, item: &Item) {
    let is_same = |now: &Arc<Item>| {
        now.addresses == item.addresses && now.stamp.incarnation == item.stamp.incarnation
    };
    let _ = listing.wait_for(|now| !now.as_ref().is_some_and(is_same)).await;
}

/// Resolves when the lookups cast doubt on a connection, and the host then fails to answer on it.
async fn silence(connection: Connection, listing: watch::Receiver<Listing>, item: &Arc<Item>) {
    let mut trusted = item.clone();
    loop {
        moved(listing.clone(), &trusted).await;
        if !connection.answers(PROBE_PATIENCE).await {
            return;
        }
        let current = listing.borrow().clone();
        match current {
            Some(item) => trusted = item,
            None => sleep(PROBE_PATIENCE).await,
        }
    }
}
