//! Merges what several lookups say into one account of each item. It does no I/O, and is given the
//! time.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use jinni_proto::{NodeId, ServiceId};
use tokio::time::Instant;

use super::CacheEvent;
use crate::{Change, Item, LEASE, WatchEvent};

/// How long an item whose lookups were lost has to turn up in one that is watched.
const GRACE: Duration = LEASE;
const SHORTEST_ASIDE: Duration = Duration::from_millis(250);
const LONGEST_ASIDE: Duration = Duration::from_secs(4);
/// An item that has been back for this long starts again from the shortest back-off.
const FORGIVE_AFTER: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Tracker {
    entries: BTreeMap<ServiceId, Entry>,
    /// The lookups whose snapshots are in, and their epochs.
    watched: HashMap<NodeId, u64>,
    /// When to look at an entry again. By then there may be nothing to do.
    alarms: BTreeSet<(Instant, ServiceId)>,
    events: Vec<CacheEvent>,
}

struct Entry {
    item: Arc<Item>,
    /// Each watched lookup's copy, the one last heard last. With none, the item is an orphan.
    copies: Vec<(NodeId, Arc<Item>)>,
    /// When an orphan is given up. It never is while no lookup is watched.
    orphan_until: Option<Instant>,
    /// When its lease ran out in some lookup, if nothing has been heard of it since.
    expired_at: Option<Instant>,
    is_aside: bool,
    /// When it was last due back from being set aside, and after how long.
    aside: Option<(Instant, Duration)>,
}

/// Why a lookup's copy of an item is gone.
#[derive(Clone, Copy, PartialEq)]
enum Cause {
    /// There is reason to think that the service is gone too.
    Dropped,
    /// The lookup failed or restarted, which says nothing about the service.
    LookupLost,
}

impl Tracker {
    pub fn on_event(&mut self, lookup: NodeId, event: WatchEvent, now: Instant) {
        match event {
            WatchEvent::Snapshot { epoch, items } => self.on_snapshot(lookup, epoch, items, now),
            WatchEvent::Changes(changes) => {
                for change in changes {
                    match change {
                        Change::Added(item) | Change::Changed(item) => self.hold(lookup, item),
                        Change::Expired(id) => {
                            self.entries.entry(id).and_modify(|it| it.expired_at = Some(now));
                            self.release(lookup, id, Cause::Dropped, now);
                        }
                        Change::Unmatched(id) | Change::Left(id) => {
                            self.release(lookup, id, Cause::Dropped, now);
                        }
                    }
                }
            }
        }
    }

    pub fn on_lost(&mut self, lookup: NodeId, now: Instant) {
        if self.watched.remove(&lookup).is_none() {
            return;
        }
        for id in self.held_by(lookup) {
            // A node that does not answer as a lookup is no witness to its own health.
            let cause = if id == lookup.into() { Cause::Dropped } else { Cause::LookupLost };
            self.release(lookup, id, cause, now);
        }
    }

    pub fn set_aside(&mut self, id: ServiceId, now: Instant) {
        let Some(entry) = self.entries.get_mut(&id).filter(|it| !it.is_aside) else { return };
        if entry.copies.is_empty() {
            return self.remove(id);
        }
        let recent = entry.aside.filter(|(back_at, _)| now < *back_at + FORGIVE_AFTER);
        let delay = recent.map_or(SHORTEST_ASIDE, |(_, delay)| LONGEST_ASIDE.min(delay * 2));
        (entry.is_aside, entry.aside) = (true, Some((now + delay, delay)));
        self.alarms.insert((now + delay, id));
        self.events.push(CacheEvent::Removed(id));
    }

    pub fn on_time(&mut self, now: Instant) {
        while let Some(&(at, id)) = self.alarms.first().filter(|(at, _)| *at <= now) {
            self.alarms.pop_first();
            let Some(entry) = self.entries.get_mut(&id) else { continue };
            let is_due_back = entry.is_aside && entry.aside.is_some_and(|(due, _)| due == at);
            let is_given_up = entry.orphan_until == Some(at) && !self.watched.is_empty();
            if is_given_up || is_due_back && entry.copies.is_empty() {
                self.remove(id);
            } else if is_due_back {
                entry.is_aside = false;
                self.events.push(CacheEvent::Added(entry.item.clone()));
            }
        }
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.alarms.first().map(|(at, _)| *at)
    }

    /// What listeners have been told of, in the order of ids.
    pub fn items(&self) -> impl Iterator<Item = Arc<Item>> {
        self.entries.values().filter(|it| !it.is_aside).map(|it| it.item.clone())
    }

    pub fn take_events(&mut self) -> Vec<CacheEvent> {
        std::mem::take(&mut self.events)
    }

    fn on_snapshot(&mut self, lookup: NodeId, epoch: u64, items: Vec<Item>, now: Instant) {
        if self.watched.is_empty() {
            for (id, orphan) in &mut self.entries {
                self.alarms.insert((*orphan.orphan_until.insert(now + GRACE), *id));
            }
        }
        let has_restarted = self.watched.insert(lookup, epoch) != Some(epoch);
        let cause = if has_restarted { Cause::LookupLost } else { Cause::Dropped };
        let present: HashSet<_> = items.iter().map(|item| item.id).collect();
        for id in self.held_by(lookup).into_iter().filter(|id| !present.contains(id)) {
            self.release(lookup, id, cause, now);
        }
        items.into_iter().for_each(|item| self.hold(lookup, item));
    }

    fn held_by(&self, lookup: NodeId) -> Vec<ServiceId> {
        let is_held = |entry: &Entry| entry.copies.iter().any(|(holder, _)| *holder == lookup);
        self.entries.iter().filter(|(_, entry)| is_held(entry)).map(|(id, _)| *id).collect()
    }

    fn hold(&mut self, lookup: NodeId, item: Item) {
        let known = self.entries.get(&item.id).filter(|entry| *entry.item == item);
        let item = known.map_or_else(|| Arc::new(item), |entry| entry.item.clone());
        let entry = self.entries.entry(item.id).or_insert_with(|| {
            self.events.push(CacheEvent::Added(item.clone()));
            let (copies, orphan_until, expired_at, is_aside, aside) = Default::default();
            Entry { item: item.clone(), copies, orphan_until, expired_at, is_aside, aside }
        });
        (entry.orphan_until, entry.expired_at) = (None, None);
        entry.copies.retain(|(holder, _)| *holder != lookup);
        entry.copies.push((lookup, item));
        self.events.extend(entry.adopt_newest());
    }

    fn release(&mut self, lookup: NodeId, id: ServiceId, cause: Cause, now: Instant) {
        let Some(entry) = self.entries.get_mut(&id) else { return };
        let Some(place) = entry.copies.iter().position(|(it, _)| *it == lookup) else { return };
        entry.copies.remove(place);
        if !entry.copies.is_empty() {
            self.events.extend(entry.adopt_newest());
        } else if cause == Cause::Dropped || entry.expired_at.is_some_and(|it| now < it + GRACE) {
            self.remove(id);
        } else {
            self.alarms.insert((*entry.orphan_until.insert(now + GRACE), id));
        }
    }

    fn remove(&mut self, id: ServiceId) {
        if self.entries.remove(&id).is_some_and(|entry| !entry.is_aside) {
            self.events.push(CacheEvent::Removed(id));
        }
    }
}

impl Entry {
    /// Within an incarnation the item never goes back. An incarnation that no lookup holds any more
    /// gives way even to a lower one, which is a restart on a clock that went back.
    fn adopt_newest(&mut self) -> Option<CacheEvent> {
        let newest = self.copies.iter().map(|(_, copy)| copy).max_by_key(|copy| copy.stamp)?;
        let has_restarted = newest.stamp.incarnation != self.item.stamp.incarnation;
        if !has_restarted && newest.stamp < self.item.stamp {
            return None;
        }
        let before = std::mem::replace(&mut self.item, newest.clone());
        if has_restarted || before.addresses != self.item.addresses {
            self.aside = None;
            if std::mem::take(&mut self.is_aside) {
                return Some(CacheEvent::Added(self.item.clone()));
            }
        }
        let is_news = has_restarted || !before.says_the_same_as(&self.item);
        (is_news && !self.is_aside).then(|| CacheEvent::Changed(self.item.clone()))
    }
}
