//! The cache of compute proxies: one connection, kept open, to every host that the lookups list.

use std::{
    collections::BTreeSet,
    convert::Infallible,
    error::Error,
    io,
    sync::{Arc, OnceLock},
    time::Duration,
};

use dashmap::DashMap;
use futures::{
    FutureExt, StreamExt,
    future::{OptionFuture, join},
};
use jinni_lookup::{CacheEvent, Discovery, Item, LookupCache, Template};
use jinni_net::{Connection, DialError, Dialer, Outbox};
use jinni_proto::{
    ServiceId, escape,
    v1::{FromHost, HostContact, HostRef, compute_client::ComputeClient},
};
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
    time::{Instant, sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    driver::{Driver, Event},
    summons::{Summons, Unreached},
};

const FIRST_BACKOFF: Duration = Duration::from_millis(50);
const MAX_BACKOFF: Duration = Duration::from_secs(5);
/// How long a host whose lease has ended gets to show that only the lookup lost it.
const PROBE_PATIENCE: Duration = Duration::from_secs(1);
/// A shorter round trip is a LAN's, or a busy machine's.
const DISTANT: Duration = Duration::from_millis(10);
const LONGEST_ROUND_TRIP: Duration = Duration::from_secs(1);
const RETIMING_PAUSE: Duration = Duration::from_secs(30);
const REFUSAL_ATTEMPTS: usize = 3;
const REFUSAL_PAUSE: Duration = Duration::from_millis(2);

/// The host's item; `None` while no lookup lists it.
type Listing = Option<Arc<Item>>;

/// What a broker does about a host that it cannot connect to.
#[derive(Clone)]
pub(crate) enum Fallback {
    /// It asks the host to call back.
    Summons,
    /// It goes through the broker that this names.
    Relay(Arc<dyn Fn() -> Option<HostRef> + Send + Sync>),
}

#[derive(Clone, Default)]
pub(crate) struct Proxies {
    hosts: Arc<DashMap<ServiceId, Proxy>>,
    unreached: Unreached,
}

struct Proxy {
    listing: watch::Sender<Listing>,
    /// `None` until the first attempt to connect has ended.
    contact: Option<HostContact>,
}

impl Proxy {
    fn item(&self) -> Listing {
        self.listing.borrow().clone()
    }
}

impl Proxies {
    pub fn addresses(&self, host: ServiceId) -> Vec<String> {
        let item = self.hosts.get(&host).and_then(|proxy| proxy.item());
        item.map(|item| item.addresses.clone()).unwrap_or_default()
    }

    pub fn items(&self) -> Vec<Arc<Item>> {
        self.hosts.iter().filter_map(|proxy| proxy.item()).collect()
    }

    pub fn contacts(&self) -> Vec<HostContact> {
        self.hosts.iter().filter_map(|proxy| proxy.contact.clone()).collect()
    }

    pub fn unreached(&self) -> watch::Receiver<BTreeSet<ServiceId>> {
        self.unreached.subscribe()
    }

    fn is_in_use(&self, host: ServiceId) -> bool {
        let proxy = self.hosts.get(&host);
        proxy.is_some_and(|it| it.contact.as_ref().is_some_and(|contact| contact.fault.is_empty()))
    }

    fn note(&self, host: ServiceId, contact: HostContact) {
        if let Some(mut proxy) = self.hosts.get_mut(&host) {
            proxy.contact = Some(HostContact { host: host.to_wire(), ..contact });
        }
    }

    /// Follows the lookups, with one task for each host.
    pub async fn maintain(
        self,
        discovery: Discovery,
        hosts: Template,
        fallback: Fallback,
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
            let proxy = self.hosts.entry(id).or_insert_with(|| {
                let (proxy, listing) = watch::channel(None);
                let (dialer, fallback) = (discovery.dialer().clone(), fallback.clone());
                let summons = matches!(fallback, Fallback::Summons)
                    .then(|| Summons::new(id, dialer.clone(), self.unreached.clone()));
                let (events, proxies) = (events.clone(), self.clone());
                let link = Link { id, listing, dialer, fallback, summons, events, proxies };
                links.spawn(link.run().boxed());
                Proxy { listing: proxy, contact: None }
            });
            proxy.listing.send_replace(listing);
        }
    }
}

struct Link {
    id: ServiceId,
    listing: watch::Receiver<Listing>,
    dialer: Dialer,
    fallback: Fallback,
    summons: Option<Summons>,
    events: mpsc::Sender<Event>,
    proxies: Proxies,
}

/// How a conversation with a host ended.
struct Parting {
    cause: String,
    /// The host's address, if its end closed the connection.
    closed_at: Option<String>,
}

impl Link {
    /// Connects, and connects again, for as long as the host is listed.
    async fn run(mut self) {
        let mut backoff = FIRST_BACKOFF;
        while self.proxies.hosts.remove_if(&self.id, |_, proxy| proxy.item().is_none()).is_none() {
            let Some(item) = self.listing.borrow_and_update().clone() else { continue };
            let started = Instant::now();
            let dialled = self.connect(&item).await;
            let has_met = dialled.is_ok();
            let Err(Parting { cause, closed_at }) = match dialled {
                Ok(connection) => self.converse(connection, &item).await,
                Err(cause) => Err(Parting { cause: cause.to_string(), closed_at: None }),
            };
            let was_in_use = self.proxies.is_in_use(self.id);
            self.proxies
                .note(self.id, HostContact { fault: cause.clone(), ..HostContact::default() });
            let reason =
                format!("{} is listed, but the broker cannot use it: {cause}", item.name());
            match was_in_use && self.summons.is_some() {
                true => tracing::info!("host {} has gone: {cause}", escape(&item.name(), &[])),
                false => tracing::debug!("{reason}"),
            }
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
            if let Some(summons) = self.summons.as_mut().filter(|_| has_met) {
                summons.on_parted(backoff);
            }
            let has_moved = tokio::select! {
                waited = timeout(backoff, moved(self.listing.clone(), &item)) => waited.is_ok(),
                Some(_) = OptionFuture::from(self.summons.as_mut().map(Summons::answer)) => false,
            };
            backoff = if has_moved { FIRST_BACKOFF } else { MAX_BACKOFF.min(backoff * 2) };
            if let Some(summons) = self.summons.as_mut().filter(|_| has_moved) {
                summons.on_moved();
            }
            if self.listing.borrow().is_none() {
                self.tell(Event::HostLost(self.id, None)).await;
            }
        }
    }

    async fn connect(&mut self, item: &Item) -> Result<Connection, DialError> {
        let node = self.id.into();
        if let Fallback::Relay(relay) = &self.fallback {
            return self.dialer.dial_host(&item.addresses, node, relay()).await;
        }
        let connection = tokio::select! {
            biased;
            Some(call) = OptionFuture::from(self.summons.as_mut().map(Summons::answer)) => call,
            dialled = self.dialer.dial_exactly(&item.addresses, Some(node)) => dialled?,
        };
        self.summons.iter_mut().for_each(|summons| summons.on_connected(&connection));
        Ok(connection)
    }

    async fn converse(
        &mut self,
        connection: Connection,
        item: &Arc<Item>,
    ) -> Result<Infallible, Parting> {
        // Only the host's own port can show that it has died.
        let address = match connection.is_direct() {
            true => OnceLock::from(connection.address().to_owned()),
            false => OnceLock::new(),
        };
        let tending = self.tend_callback(item.clone(), &address);
        let silence = silence(connection.clone(), self.listing.clone(), item);
        let exchange = async {
            let (outbox, outgoing) = Outbox::new();
            let asked = Instant::now();
            let mut frames =
                ComputeClient::new(connection.clone()).work(outgoing).await?.into_inner();
            let seems_distant = asked.elapsed() >= DISTANT;
            self.proxies.note(self.id, HostContact::default());
            // A client's private broker has no summons, and no log to keep.
            if self.summons.is_some() {
                tracing::info!("host {} has joined", escape(&item.name(), &[]));
            }
            self.tell(Event::HostConnected(item.clone(), outbox)).await;
            let timing = keep_timed(connection, self.id, self.events.clone());
            let _timing = seems_distant.then(|| AbortOnDropHandle::new(jinni_net::spawn(timing)));
            let hearing = async {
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
                ended = hearing => ended,
                Some(never) = OptionFuture::from(tending) => match never {},
            }
        };
        tokio::select! {
            ended = exchange => ended.map_err(|status| Parting {
                closed_at: address.get().cloned().filter(|_| was_closed(&status)),
                cause: status.message().to_owned(),
            }),
            () = silence => Err(Parting { cause: "it does not answer".into(), closed_at: None }),
        }
    }

    /// If the host has called: sees to its line for data, and finds out whether it had to call. The
    /// broker's own dial may only have been slow, and then `address` is where it was answered.
    fn tend_callback<'a>(
        &self,
        item: Arc<Item>,
        address: &'a OnceLock<String>,
    ) -> Option<impl Future<Output = Infallible> + use<'a>> {
        let data_line = self.summons.as_ref()?.keep_data_line()?;
        let (id, dialer, proxies) = (self.id, self.dialer.clone(), self.proxies.clone());
        let dial = async move {
            match dialer.dial_exactly(&item.addresses, Some(id.into())).await {
                Ok(direct) => _ = address.set(direct.address().to_owned()),
                Err(_) => {
                    proxies.note(id, HostContact { dials_out: true, ..HostContact::default() })
                }
            }
        };
        Some(join(data_line, dial).map(|(never, ())| never))
    }

    /// Whether nothing listens at an address. A dying process may close its port a moment late.
    async fn is_refused(&self, address: String) -> bool {
        let addresses = [address];
        for _ in 0..REFUSAL_ATTEMPTS {
            match self.dialer.dial_exactly(&addresses, Some(self.id.into())).await {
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

/// Tells the scheduler of the shortest round trip to a host, until that shows it to be near.
async fn keep_timed(connection: Connection, host: ServiceId, events: mpsc::Sender<Event>) {
    let mut least = LONGEST_ROUND_TRIP;
    while least >= DISTANT {
        for _ in 0..3 {
            let asked = Instant::now();
            if connection.answers(least).await {
                least = least.min(asked.elapsed());
            }
        }
        // A host that has answered no probe may only be busy.
        if least < LONGEST_ROUND_TRIP {
            let round_trip = if least < DISTANT { Duration::ZERO } else { least };
            let errand = move |it: &mut Driver, _| it.scheduler.on_host_timed(host, round_trip);
            let _ = events.send(Event::Errand(Box::new(errand))).await;
        }
        sleep(RETIMING_PAUSE).await;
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
