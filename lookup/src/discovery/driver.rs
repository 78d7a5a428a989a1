//! The task that does the roster's I/O: it dials, listens, and publishes what it has.

use std::{collections::BTreeMap, time::Duration};

use futures::{FutureExt, StreamExt, future::OptionFuture, stream, stream::BoxStream};
use jinni_net::{Alarm, Connection, Dialer, Home, Sighting};
use jinni_proto::{GridId, NodeId};
use tokio::{
    sync::{mpsc, watch},
    task::{JoinSet, spawn_blocking},
    time::{Instant, timeout},
};
use tokio_stream::StreamMap;
use tokio_util::sync::CancellationToken;

use super::{
    DiscoveryOptions, Link, NoLookup, View,
    diagnosis::Failure,
    listing::{ListingWatch, Report},
    multicast::Multicast,
    roster::{Roster, Target},
};
use crate::{
    LookupError, Registrar,
    watch::{Directory, referrals_into_wire},
};

const LISTING_TIMEOUT: Duration = Duration::from_secs(5);
const PROBE_TIMEOUT: Duration = Duration::from_millis(750);
const MAX_SUSPECTS_QUEUED: usize = 64;

type Reached = (Connection, ListingWatch);

struct Driver {
    dialer: Dialer,
    roster: Roster,
    multicast: Option<Multicast>,
    dials: JoinSet<(Target, Result<Reached, Failure>)>,
    links: BTreeMap<NodeId, Link>,
    listings: StreamMap<NodeId, BoxStream<'static, Result<Report, LookupError>>>,
    /// Each yields its link if the lookup does not answer.
    probes: StreamMap<NodeId, BoxStream<'static, Link>>,
    suspects: mpsc::Sender<Link>,
    view: watch::Sender<View>,
    diagnosis: watch::Sender<NoLookup>,
    /// This process's own lookup, and what it should refer its watchers to.
    referrals: watch::Sender<Option<(Link, Directory)>>,
    to_remember: Option<watch::Sender<Vec<String>>>,
}

pub(super) fn spawn(
    dialer: Dialer,
    options: DiscoveryOptions,
    stop: CancellationToken,
) -> (watch::Receiver<View>, watch::Receiver<NoLookup>) {
    let DiscoveryOptions { locators, hints, mdns, announce, home } = options;
    let identity = dialer.identity();
    let multicast = mdns.and_then(|interfaces| Multicast::start(&interfaces, identity, announce));
    let seeds = locators.iter().chain(&hints).cloned().collect();
    let diagnosis = NoLookup::new(identity.grid(), seeds, multicast.is_some());
    let (suspects, suspected) = mpsc::channel(MAX_SUSPECTS_QUEUED);
    let (referrals, to_refer) = watch::channel(None);
    jinni_net::spawn(refer(to_refer));
    let mut chores = JoinSet::new();
    let to_remember = home.map(|home| {
        let (sender, addresses) = watch::channel(Vec::new());
        chores.spawn(remember(home, identity.grid(), addresses).boxed());
        sender
    });
    let driver = Driver {
        roster: Roster::new(identity.peer().node, &locators, &hints, Instant::now()),
        dialer,
        multicast,
        dials: JoinSet::new(),
        links: BTreeMap::new(),
        listings: StreamMap::new(),
        probes: StreamMap::new(),
        suspects,
        view: watch::Sender::default(),
        diagnosis: watch::Sender::new(diagnosis),
        referrals,
        to_remember,
    };
    let receivers = (driver.view.subscribe(), driver.diagnosis.subscribe());
    jinni_net::spawn(driver.run(suspected, chores, stop));
    receivers
}

impl Driver {
    async fn run(
        mut self,
        mut suspected: mpsc::Receiver<Link>,
        chores: JoinSet<()>,
        stop: CancellationToken,
    ) {
        let mut alarm = Alarm::default();
        loop {
            let deadline = self.act(Instant::now());
            let sighting = OptionFuture::from(self.multicast.as_mut().map(Multicast::next));
            tokio::select! {
                () = stop.cancelled() => break,
                () = alarm.ring(deadline.map(Instant::into_std)) => {}
                Some(Ok((target, outcome))) = self.dials.join_next() => match outcome {
                    Ok(reached) => self.on_reached(&target, reached),
                    Err(failure) => self.on_failed(&target, failure),
                },
                Some((lookup, report)) = self.listings.next() => match report {
                    Ok(report) => self.on_report(lookup, report),
                    Err(error) => self.on_lost(lookup, &error.to_string()),
                },
                Some((lookup, silent)) = self.probes.next() => {
                    if self.is_current(&silent) {
                        self.on_lost(lookup, "its lease ran out, and it does not answer");
                    }
                }
                Some(link) = suspected.recv() => self.on_suspect(&link),
                Some(sighting) = sighting => self.on_sighting(sighting),
            }
        }
        // `view` closes last, which is how `shutdown` knows that all is done.
        self.to_remember = None;
        OptionFuture::from(self.multicast.take().map(Multicast::shutdown)).await;
        chores.join_all().await;
    }

    /// Does what is due, publishes what changed, and returns when to act next.
    fn act(&mut self, now: Instant) -> Option<Instant> {
        for (target, addresses) in self.roster.poll(now) {
            let dialer = self.dialer.clone();
            self.dials.spawn(async move {
                let outcome = reach(&dialer, &target, &addresses).await;
                (target, outcome)
            });
        }
        let roster = &self.roster;
        let search = self.multicast.as_mut().map(|it| it.poll(roster.is_alone(), now));
        let may_find_more = |it: &mut Multicast| it.may_find_more(|| roster.addresses_in_reach());
        let is_explored =
            roster.is_explored(now) && !self.multicast.as_mut().is_some_and(may_find_more);
        let chosen = roster.chosen().clone();
        publish(&self.view, View { links: self.links.clone(), chosen, is_explored });
        let own = self.links.get(&self.dialer.identity().peer().node);
        publish(&self.referrals, own.map(|link| (link.clone(), roster.referrals())));
        if let Some(to_remember) = &self.to_remember {
            publish(to_remember, roster.worth_remembering());
        }
        roster.next_deadline(now).into_iter().chain(search).min()
    }

    fn on_reached(&mut self, target: &Target, (connection, watch): Reached) {
        self.diagnosis.send_modify(|diagnosis| diagnosis.on_reached(target));
        let link = Link::new(connection, self.suspects.clone());
        let listing = watch.listing.clone();
        if self.roster.on_reached(target, link.lookup, &link.address, listing, Instant::now()) {
            match self.links.is_empty() {
                true => tracing::info!("reached {link}"),
                false => tracing::debug!("reached {link}"),
            }
            self.listings.insert(link.lookup, watch.reports().boxed());
            self.links.insert(link.lookup, link);
        }
    }

    fn on_failed(&mut self, target: &Target, failure: Failure) {
        self.roster.on_failed(target, Instant::now());
        let is_explicit = self.roster.is_explicit(target);
        self.diagnosis.send_modify(|it| match it.on_failed(target, failure.clone(), is_explicit) {
            true => tracing::warn!("cannot use a lookup, and will keep trying: {failure}"),
            false => tracing::debug!("cannot use a lookup: {failure}"),
        });
    }

    /// A dead lookup goes on vouching for all that it held, itself included, until it is seen to be
    /// lost. The connection's pings would take two leases to show that.
    fn on_report(&mut self, lookup: NodeId, Report { listing, expired }: Report) {
        self.roster.on_listing(lookup, listing, Instant::now());
        for link in expired.iter().filter_map(|id| self.links.get(id)).cloned() {
            if !self.probes.contains_key(&link.lookup) {
                self.probes.insert(link.lookup, stream::iter([link]).filter_map(if_silent).boxed());
            }
        }
    }

    fn on_lost(&mut self, lookup: NodeId, error: &str) {
        self.roster.on_lost(lookup, Instant::now());
        self.listings.remove(&lookup);
        match self.links.remove(&lookup) {
            Some(link) if self.links.is_empty() => tracing::info!("lost the last {link}: {error}"),
            Some(link) => tracing::debug!("lost {link}: {error}"),
            None => {}
        }
    }

    fn on_suspect(&mut self, link: &Link) {
        if self.is_current(link) {
            tracing::debug!("{link} is not answering; dialling it again");
            self.roster.on_suspect(link.lookup, Instant::now());
        }
    }

    fn is_current(&self, link: &Link) -> bool {
        self.links.get(&link.lookup) == Some(link)
    }

    fn on_sighting(&mut self, sighting: Sighting) {
        if sighting.grid == self.dialer.identity().grid() {
            self.roster.on_announced(sighting.node, sighting.addresses, Instant::now());
        } else {
            self.diagnosis.send_modify(|diagnosis| diagnosis.on_other_grid(sighting));
        }
    }
}

fn publish<T: PartialEq>(channel: &watch::Sender<T>, value: T) {
    if *channel.borrow() != value {
        channel.send_replace(value);
    }
}

async fn if_silent(link: Link) -> Option<Link> {
    (!link.registrar.connection().answers(PROBE_TIMEOUT).await).then_some(link)
}

async fn reach(dialer: &Dialer, target: &Target, addresses: &[String]) -> Result<Reached, Failure> {
    let connection = match target {
        Target::Seed(_) => dialer.dial(addresses, None).await?,
        // The address that answers is passed on to others, so a callback is of no use.
        Target::Lookup(id) => dialer.dial_exactly(addresses, Some(*id)).await?,
    };
    let registrar = Registrar::new(connection.clone());
    let opened = timeout(LISTING_TIMEOUT, ListingWatch::open(&registrar)).await;
    match opened.unwrap_or_else(|_| Err(LookupError::Transport("it did not answer".into()))) {
        Ok(watch) => Ok((connection, watch)),
        Err(error) => Err(Failure::Call(connection.address().to_owned(), error)),
    }
}

/// A call that fails has lost its connection, and the next connection brings another call.
async fn refer(mut referrals: watch::Receiver<Option<(Link, Directory)>>) {
    while referrals.changed().await.is_ok() {
        let latest = referrals.borrow_and_update().clone();
        if let Some((link, lookups)) = latest
            && let Err(error) = link.registrar.client().refer(referrals_into_wire(lookups)).await
        {
            tracing::debug!("cannot give referrals to {link}: {error}");
        }
    }
}

async fn remember(home: Home, grid: GridId, mut addresses: watch::Receiver<Vec<String>>) {
    while addresses.changed().await.is_ok() {
        let (home, latest) = (home.clone(), addresses.borrow_and_update().clone());
        if let Ok(Err(error)) = spawn_blocking(move || home.remember(grid, &latest)).await {
            tracing::debug!("cannot remember where the lookups are: {error}");
        }
    }
}
