//! What a process knows about lookups, and so what it dials. It does no I/O, and is given the time.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jinni_proto::{NodeId, limits::ADDRESSES};
use tokio::time::Instant;

use super::{
    choice::{Candidate, Choice},
    known::{Known, distinct},
    listing::Listing,
    retry::Retry,
};
use crate::watch::Directory;

/// The longest wait between dials to an explicit locator, or to anything while the process is alone.
const URGENT_CAP: Duration = Duration::from_secs(2);
const RELAXED_CAP: Duration = Duration::from_secs(10);
/// A lookup that nobody mentions is given up after failing for this long. Seeds never are.
const FORGET_AFTER: Duration = Duration::from_secs(3600);
/// Anyone can announce, so announcements may fill only half of this.
const MAX_LOOKUPS: usize = 1024;
/// How long a seed's first dial has to itself, before its lookup is dialled by id as well.
const HEAD_START: Duration = Duration::from_millis(50);
/// When a whole grid starts at once, handshakes with everyone would starve the renewals. A dial that
/// outlasts its turn may be to a dead address, and stops counting.
const DIALS_AT_ONCE: usize = 6;
const DIAL_TURN: Duration = Duration::from_millis(400);
/// How long after the latest progress a first dial still counts as likely to succeed. A seed may
/// well be stale, whereas a listed lookup was alive a moment ago.
const SEED_PATIENCE: Duration = Duration::from_millis(100);
const LISTED_PATIENCE: Duration = Duration::from_millis(500);

/// Something to dial.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Target {
    /// A locator or hint: whichever lookup is at this address.
    Seed(String),
    /// This lookup, at any of its addresses.
    Lookup(NodeId),
}

pub(super) struct Roster {
    own: NodeId,
    seeds: BTreeMap<String, Seed>,
    lookups: BTreeMap<NodeId, Known>,
    choice: Choice,
    /// When a lookup was last reached for the first time.
    progressed_at: Option<Instant>,
}

struct Seed {
    is_explicit: bool,
    /// Who last answered there. While that lookup is connected, the seed rests.
    lookup: Option<NodeId>,
    retry: Retry,
}

impl Roster {
    pub fn new(own: NodeId, locators: &[String], hints: &[String], now: Instant) -> Self {
        let seed = |address: &String| {
            let is_explicit = locators.contains(address);
            (address.clone(), Seed { is_explicit, lookup: None, retry: Retry::new(now) })
        };
        let seeds = locators.iter().chain(hints).map(seed).collect();
        let (lookups, choice) = Default::default();
        Self { own, seeds, lookups, choice, progressed_at: None }
    }

    pub fn on_announced(&mut self, id: NodeId, addresses: Vec<String>, now: Instant) {
        if let Some(lookup) = self.admit(id, &addresses, MAX_LOOKUPS / 2, now) {
            if !lookup.announced.is_empty() && lookup.announced != addresses {
                lookup.retry.restart(now, true);
            }
            lookup.retry.hurry();
            lookup.announced = addresses;
        }
    }

    /// Returns whether the new connection is wanted: not if a healthy one is there already.
    pub fn on_reached(
        &mut self,
        target: &Target,
        id: NodeId,
        address: &str,
        listing: Listing,
        now: Instant,
    ) -> bool {
        self.retry(target).map(Retry::on_dial_ended);
        if let Target::Seed(address) = target
            && let Some(seed) = self.seeds.get_mut(address)
        {
            seed.lookup = Some(id);
        }
        let Some(lookup) = self.admit(id, &[], usize::MAX, now).filter(|it| !it.is_healthy())
        else {
            return false;
        };
        lookup.is_suspect = false;
        if lookup.answered.replace(address.to_owned()).is_none() {
            self.progressed_at = Some(now);
        }
        self.replace_listing(id, Some(listing), now);
        true
    }

    pub fn on_failed(&mut self, target: &Target, now: Instant) {
        self.retry(target).map(Retry::on_dial_ended);
        if let Target::Lookup(id) = target
            && let Some(lookup) = self.lookups.get(id)
            && lookup.retry.age(now) > FORGET_AFTER
            && !(lookup.is_listed || lookup.listing.is_some() || *id == self.own)
        {
            self.lookups.remove(id);
        }
    }

    pub fn on_listing(&mut self, id: NodeId, listing: Listing, now: Instant) {
        if self.lookups.get(&id).is_some_and(|lookup| lookup.listing.is_some()) {
            self.replace_listing(id, Some(listing), now);
        }
    }

    /// The connection is slow or failing. It stays until another replaces it.
    pub fn on_suspect(&mut self, id: NodeId, now: Instant) {
        if let Some(lookup) = self.lookups.get_mut(&id).filter(|it| it.is_healthy()) {
            lookup.is_suspect = true;
            self.redial(id, now);
        }
    }

    pub fn on_lost(&mut self, id: NodeId, now: Instant) {
        if let Some(lookup) = self.lookups.get_mut(&id) {
            lookup.is_suspect = false;
            self.redial(id, now);
            self.replace_listing(id, None, now);
        }
    }

    /// Brings the choice up to date, and returns the dials to start now, with their addresses.
    pub fn poll(&mut self, now: Instant) -> Vec<(Target, Vec<String>)> {
        let explicit = self.seeds.values().filter(|seed| seed.is_explicit);
        let required: Vec<_> = explicit.filter_map(|seed| seed.lookup).chain([self.own]).collect();
        let candidates = self.lookups.iter().filter_map(|(&id, lookup)| {
            let (listing, is_suspect) = (lookup.listing.as_ref()?, lookup.is_suspect);
            Some(Candidate { id, listing, is_required: required.contains(&id), is_suspect })
        });
        self.choice.revise(candidates, now);

        let due: Vec<_> = self.schedule(now).filter(|(_, at)| *at <= now).collect();
        let dial = |(target, _)| {
            let is_paced =
                matches!(&target, Target::Lookup(id) if self.lookups.get(id)?.is_paced());
            if is_paced && self.next_turn(now) > now {
                return None;
            }
            self.retry(&target)?.on_dial(now);
            let addresses = match &target {
                Target::Seed(address) => vec![address.clone()],
                Target::Lookup(id) => self.lookups.get(id)?.addresses_to_dial(*id == self.own),
            };
            Some((target, addresses))
        };
        due.into_iter().filter_map(dial).collect()
    }

    pub fn next_deadline(&self, now: Instant) -> Option<Instant> {
        let dials = self.schedule(now).map(|(_, at)| at);
        dials.chain(self.choice.next_deadline()).chain(self.exploring_until(now)).min()
    }

    /// The lookups that services should be registered with.
    pub fn chosen(&self) -> &BTreeSet<NodeId> {
        self.choice.joined()
    }

    /// Whether a lookup has been reached, and no more are about to be.
    pub fn is_explored(&self, now: Instant) -> bool {
        self.progressed_at.is_some() && self.exploring_until(now).is_none()
    }

    /// Whether no lookup but the process's own is connected.
    pub fn is_alone(&self) -> bool {
        self.connected().all(|(id, _)| id == self.own)
    }

    pub fn is_explicit(&self, target: &Target) -> bool {
        matches!(target, Target::Seed(it) if self.seeds.get(it).is_some_and(|it| it.is_explicit))
    }

    /// Where this process's own lookup should send those who reach only it.
    pub fn referrals(&self) -> Directory {
        let is_useful = |id: &NodeId| *id != self.own && self.chosen().contains(id);
        let joined = self.connected().filter(|(id, lookup)| is_useful(id) && !lookup.is_suspect);
        joined.map(|(id, lookup)| (id, lookup.confirmed_addresses(id))).collect()
    }

    /// Every address of every connected lookup.
    pub fn addresses_in_reach(&self) -> Vec<String> {
        self.connected().flat_map(|(_, lookup)| lookup.addresses()).cloned().collect()
    }

    /// What the next start should try. All of the own lookup's addresses are there, because tokens
    /// are made from these, for machines on any of its networks.
    pub fn worth_remembering(&self) -> Vec<String> {
        let explicit = self.seeds.iter().filter(|(_, seed)| seed.is_explicit).map(|(it, _)| it);
        let own = self.lookups.get(&self.own).map(|it| it.confirmed_addresses(self.own));
        let others = self.connected().filter_map(|(_, lookup)| lookup.answered.as_ref());
        distinct(explicit.chain(own.iter().flatten()).chain(others), usize::MAX)
    }

    fn connected(&self) -> impl Iterator<Item = (NodeId, &Known)> {
        self.lookups.iter().filter(|(_, it)| it.listing.is_some()).map(|(id, it)| (*id, it))
    }

    fn admit(
        &mut self,
        id: NodeId,
        addresses: &[String],
        limit: usize,
        now: Instant,
    ) -> Option<&mut Known> {
        if !self.lookups.contains_key(&id) && self.lookups.len() < limit {
            let mut seeds = addresses.iter().filter_map(|address| self.seeds.get(address));
            let is_being_dialled = seeds.any(|seed| seed.retry.is_untried());
            let retry = Retry::new(if is_being_dialled { now + HEAD_START } else { now });
            self.lookups.insert(id, Known::new(retry));
        }
        self.lookups.get_mut(&id)
    }

    /// Only the lookups that the two listings disagree on are looked at again.
    fn replace_listing(&mut self, id: NodeId, listing: Option<Listing>, now: Instant) {
        let Some(lookup) = self.lookups.get_mut(&id) else { return };
        let before = std::mem::replace(&mut lookup.listing, listing).unwrap_or_default();
        for id in before.differences(lookup.listing.as_ref().unwrap_or(&Listing::default())) {
            self.read_mentions(id, now);
        }
    }

    fn read_mentions(&mut self, id: NodeId, now: Instant) {
        let listings = self.lookups.values().filter_map(|lookup| lookup.listing.as_ref());
        let addresses = distinct(listings.flat_map(|it| it.addresses_of(id)), 2 * ADDRESSES);
        if addresses.is_empty() {
            self.lookups.entry(id).and_modify(|lookup| lookup.is_listed = false);
        } else if let Some(lookup) = self.admit(id, &addresses, MAX_LOOKUPS, now) {
            let is_news =
                !lookup.is_listed || addresses.iter().any(|it| !lookup.listed.contains(it));
            if is_news && !lookup.retry.is_untried() {
                lookup.retry.restart(now, true);
            }
            (lookup.listed, lookup.is_listed) = (addresses, true);
        }
    }

    fn redial(&mut self, id: NodeId, now: Instant) {
        let seeds = self.seeds.values_mut().filter(|seed| seed.lookup == Some(id));
        let lookup = self.lookups.get_mut(&id).map(|lookup| &mut lookup.retry);
        seeds.map(|seed| &mut seed.retry).chain(lookup).for_each(|it| it.restart(now, false));
    }

    fn retry(&mut self, target: &Target) -> Option<&mut Retry> {
        match target {
            Target::Seed(address) => self.seeds.get_mut(address).map(|seed| &mut seed.retry),
            Target::Lookup(id) => self.lookups.get_mut(id).map(|lookup| &mut lookup.retry),
        }
    }

    /// When each thing that is not connected should next be dialled.
    fn schedule(&self, now: Instant) -> impl Iterator<Item = (Target, Instant)> {
        let cap = if self.is_alone() { URGENT_CAP } else { RELAXED_CAP };
        let is_healthy = |id: NodeId| self.lookups.get(&id).is_some_and(Known::is_healthy);
        let seeds = self.seeds.iter().filter(move |(_, seed)| !seed.lookup.is_some_and(is_healthy));
        let seeds = seeds.filter_map(move |(address, seed)| {
            let due = seed.retry.due(if seed.is_explicit { URGENT_CAP } else { cap }, false)?;
            Some((Target::Seed(address.clone()), due))
        });
        let lookups = self.lookups.iter().filter(|(_, lookup)| !lookup.is_healthy());
        let turn = self.next_turn(now);
        seeds.chain(lookups.filter_map(move |(id, lookup)| {
            let due = lookup.retry.due(cap, lookup.is_suspect)?;
            Some((Target::Lookup(*id), if lookup.is_paced() { due.max(turn) } else { due }))
        }))
    }

    /// When another paced dial may start, unless one ends sooner.
    fn next_turn(&self, now: Instant) -> Instant {
        let paced = self.lookups.values().filter(|lookup| lookup.is_paced());
        let began = paced.filter_map(|lookup| lookup.retry.in_flight_since());
        let turns = began.map(|it| it + DIAL_TURN).filter(|ends| now < *ends);
        turns.clone().min().filter(|_| turns.count() >= DIALS_AT_ONCE).unwrap_or(now)
    }

    fn exploring_until(&self, now: Instant) -> Option<Instant> {
        let progressed_at = self.progressed_at?;
        let is_new = |it: &Known| it.answered.is_none() && it.retry.is_untried();
        let is_in_reach =
            |address| self.connected().any(|(_, it)| it.addresses().any(|it| it == address));
        let wait = |patience| Some(progressed_at + patience).filter(|until| now < *until);
        let mut seeds = self.seeds.iter().filter(|(_, seed)| seed.retry.is_untried());
        wait(LISTED_PATIENCE)
            .filter(|_| self.lookups.values().any(|it| is_new(it) && it.is_listed))
            .or_else(|| {
                wait(SEED_PATIENCE).filter(|_| {
                    self.lookups.values().any(is_new) || seeds.any(|(it, _)| !is_in_reach(it))
                })
            })
    }
}
