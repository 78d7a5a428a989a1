//! Follows the hosts that a view accepts, and finds out which can do its work, and how well.

use std::{
    collections::HashMap,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures::{
    FutureExt, StreamExt,
    future::BoxFuture,
    stream::{self, BoxStream, FuturesUnordered},
};
use jinni_proto::{ServiceId, capacity, names};
use tokio::time::sleep;

use super::{Profile, outpost::Outpost};
use crate::{Error, Grid, Host, HostInfo};

/// A host that has failed is tried again after this, as the broker does.
const EXCLUSION: Duration = Duration::from_secs(30);
/// For a link that neither end has measured.
const ASSUMED_MBIT: f64 = 100.0;

/// A host that has run this program.
pub(super) struct Recruit {
    pub profile: Profile,
    pub outpost: Outpost,
}

pub(super) enum News {
    Joined(Recruit),
    Left(ServiceId),
}

pub(super) struct Roster {
    grid: Grid,
    /// The grid's hosts, at once and after each change.
    listings: BoxStream<'static, Result<Vec<Host>, Error>>,
    has_listing: bool,
    /// Present if the view is one host's proxy.
    only: Option<ServiceId>,
    /// The hosts that the view accepts, each with the number of its latest trial.
    listed: HashMap<ServiceId, (Host, u64)>,
    trials_begun: u64,
    /// First trials, and those of hosts that have failed.
    trials: FuturesUnordered<BoxFuture<'static, Verdict>>,
    retrials: FuturesUnordered<BoxFuture<'static, Verdict>>,
    departures: Vec<ServiceId>,
}

type Verdict = (ServiceId, u64, Result<Recruit, Error>);

impl Roster {
    pub fn new(grid: &Grid) -> Self {
        let changes = stream::once(async {}).chain(grid.engine().route.hosts().events().map(drop));
        let view = grid.clone();
        let list = move |_| listing(view.clone());
        Self {
            grid: grid.clone(),
            listings: changes.ready_chunks(256).then(list).fuse().boxed(),
            has_listing: false,
            only: None,
            listed: HashMap::new(),
            trials_begun: 0,
            trials: FuturesUnordered::new(),
            retrials: FuturesUnordered::new(),
            departures: Vec::new(),
        }
    }

    /// Whether every host has been tried.
    pub fn is_settled(&self) -> bool {
        self.has_listing && self.trials.is_empty()
    }

    /// A host that had joined has failed. It may join again later.
    pub fn exclude(&mut self, id: ServiceId) {
        if let Some((host, _)) = self.listed.remove(&id) {
            let trial = self.trial(host, EXCLUSION);
            self.retrials.push(trial);
        }
    }

    pub fn poll_news(&mut self, cx: &mut Context<'_>) -> Option<News> {
        while let Poll::Ready(Some(hosts)) = self.listings.poll_next_unpin(cx) {
            hosts.into_iter().for_each(|hosts| self.on_listing(hosts));
            self.has_listing = true;
        }
        if let Some(id) = self.departures.pop() {
            return Some(News::Left(id));
        }
        loop {
            let mut ended = |trials: &mut FuturesUnordered<_>| match trials.poll_next_unpin(cx) {
                Poll::Ready(verdict) => verdict,
                Poll::Pending => None,
            };
            let (id, number, outcome) =
                ended(&mut self.trials).or_else(|| ended(&mut self.retrials))?;
            match outcome {
                _ if self.listed.get(&id).is_none_or(|(_, latest)| *latest != number) => {}
                Ok(recruit) => return Some(News::Joined(recruit)),
                Err(_) => self.exclude(id),
            }
        }
    }

    fn on_listing(&mut self, mut hosts: Vec<Host>) {
        let id = |host: &Host| host.info.service_id();
        if !self.has_listing {
            let is_view = |it: &&Host| Arc::ptr_eq(it.lane.client(), self.grid.lane.client());
            self.only = hosts.iter().find(is_view).map(id);
        }
        let slots = |host: &Host| slots(&self.grid, &host.info);
        hosts.retain(|host| slots(host) > 0 && self.only.is_none_or(|only| only == id(host)));
        let current: HashMap<_, _> = hosts.iter().map(|host| (id(host), slots(host))).collect();
        let gone = self.listed.extract_if(|id, (host, _)| current.get(id) != Some(&slots(host)));
        self.departures.extend(gone.map(|(id, _)| id));
        hosts.retain(|host| !self.listed.contains_key(&id(host)));
        for host in hosts {
            let trial = self.trial(host, Duration::ZERO);
            self.trials.push(trial);
        }
    }

    fn trial(&mut self, host: Host, delay: Duration) -> BoxFuture<'static, Verdict> {
        self.trials_begun += 1;
        let (id, number) = (host.info.service_id(), self.trials_begun);
        self.listed.insert(id, (host.clone(), number));
        let tried = recruit(self.grid.clone(), host, delay);
        tried.map(move |outcome| (id, number, outcome)).boxed()
    }
}

async fn listing(grid: Grid) -> Result<Vec<Host>, Error> {
    let route = grid.engine().route.clone();
    grid.proxies(grid.engine().run(async move { route.listed_hosts().await }).await?)
}

async fn recruit(grid: Grid, host: Host, delay: Duration) -> Result<Recruit, Error> {
    let (id, route, info) =
        (host.info.service_id(), grid.engine().route.clone(), host.info.clone());
    let dial = async move {
        if !delay.is_zero() {
            sleep(delay).await;
        }
        // Any other host gets its tasks through the broker.
        Ok(route.discovery.dialer().dial_if_near(info.addresses(), id.into()).await.is_ok())
    };
    // The link is measured before the program takes it up.
    let (view, measured) = match grid.engine().run(dial).await? {
        true => (host.grid.clone(), host.bandwidth_mbit().await.ok()),
        false => (relayed(&grid, id), None),
    };
    let bandwidth_mbit = measured.or(host.info.number(names::BANDWIDTH)).unwrap_or(ASSUMED_MBIT);
    let mut outpost = Outpost::new(&view, Some(id));
    outpost.greet().await?;
    Ok(Recruit { profile: profile(&grid, &host.info, bandwidth_mbit), outpost })
}

/// A view whose tasks the broker sends to one host, and to the others once that one is gone.
fn relayed(grid: &Grid, id: ServiceId) -> Grid {
    let hosts = grid.engine().route.hosts().clone();
    grid.on_hosts(move |host| host.service_id() == id || hosts.items().iter().all(|it| it.id != id))
}

pub(super) fn profile(grid: &Grid, host: &HostInfo, bandwidth_mbit: f64) -> Profile {
    let speed = host.number(names::SPEED).unwrap_or(1.0);
    Profile { name: host.name().into(), slots: slots(grid, host), speed, bandwidth_mbit }
}

/// How many of the view's tasks a host runs at once.
fn slots(grid: &Grid, host: &HostInfo) -> usize {
    let policy = &grid.spec().policy;
    let fitting = |(name, needed): (&String, &u64)| {
        capacity(host.attributes(), name).checked_div(*needed).map(|count| count as usize)
    };
    policy
        .resources
        .iter()
        .filter_map(fitting)
        .fold(host.slots() / policy.width(host.slots()), usize::min)
}
