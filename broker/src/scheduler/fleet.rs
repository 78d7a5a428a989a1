//! The hosts, indexed so that placing a task costs the same however many there are.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    ops::Index,
};

use jinni_proto::{Rank, ServiceId};
use rustc_hash::{FxHashMap, FxHashSet};

use super::host::Host;

#[derive(Default)]
pub(super) struct Fleet {
    hosts: FxHashMap<ServiceId, (Host, Entry)>,
    /// The hosts that have room for any task, the best first.
    roomy: BTreeSet<(Appeal, ServiceId)>,
    /// The others, by the highest rank that they have no room for.
    full: BTreeMap<Rank, FxHashSet<ServiceId>>,
    slots: usize,
    free_slots: usize,
    /// How many have tasks that wait for a slot.
    overfull: usize,
}

/// Whether every slot is taken, and then the merit.
type Appeal = (bool, Reverse<u64>);

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Roomy(Appeal),
    Full(Rank),
    /// It has no slots.
    Nowhere,
}

/// How a host counts in the indexes and sums.
#[derive(Clone, Copy)]
struct Entry {
    place: Place,
    slots: usize,
    free_slots: usize,
    is_overfull: bool,
}

impl Entry {
    const NONE: Self = Self { place: Place::Nowhere, slots: 0, free_slots: 0, is_overfull: false };

    fn of(host: &Host) -> Self {
        let free_slots = host.free_slots();
        let place = match host.full_at() {
            _ if host.slots == 0 => Place::Nowhere,
            Some(rank) => Place::Full(rank),
            // The bits of positive numbers are in the same order as the numbers.
            None => Place::Roomy((free_slots == 0, Reverse(host.merit(0, true).to_bits()))),
        };
        Self { place, slots: host.slots, free_slots, is_overfull: host.surplus() > 0 }
    }
}

impl Fleet {
    pub fn len(&self) -> usize {
        self.hosts.len()
    }

    pub fn slots(&self) -> usize {
        self.slots
    }

    pub fn free_slots(&self) -> usize {
        self.free_slots
    }

    pub fn has_surplus(&self) -> bool {
        self.overfull > 0
    }

    pub fn get(&self, id: ServiceId) -> Option<&Host> {
        self.hosts.get(&id).map(|(host, _)| host)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Host> {
        self.hosts.values().map(|(host, _)| host)
    }

    /// The hosts that take more work of this rank. Those with free slots come first, by merit.
    pub fn with_room(&self, rank: Rank) -> impl Iterator<Item = ServiceId> {
        let outranked =
            self.full.iter().take_while(move |(full, _)| rank.starts_at_once() || **full < rank);
        self.roomy.iter().map(|(_, id)| *id).chain(outranked.flat_map(|(_, ids)| ids).copied())
    }

    /// Adds a host that has no slots yet.
    pub fn insert(&mut self, host: Host) {
        self.hosts.insert(host.item.id, (host, Entry::NONE));
    }

    pub fn remove(&mut self, id: ServiceId) {
        if let Some((_, entry)) = self.hosts.remove(&id) {
            self.reindex(id, entry, Entry::NONE);
        }
    }

    /// The only way to change a host.
    pub fn update<T>(&mut self, id: ServiceId, change: impl FnOnce(&mut Host) -> T) -> Option<T> {
        let (host, entry) = self.hosts.get_mut(&id)?;
        let outcome = change(host);
        let new = Entry::of(host);
        let old = std::mem::replace(entry, new);
        self.reindex(id, old, new);
        Some(outcome)
    }

    fn reindex(&mut self, id: ServiceId, old: Entry, new: Entry) {
        self.slots = self.slots + new.slots - old.slots;
        self.free_slots = self.free_slots + new.free_slots - old.free_slots;
        self.overfull = self.overfull + usize::from(new.is_overfull) - usize::from(old.is_overfull);
        if old.place == new.place {
            return;
        }
        match old.place {
            Place::Roomy(appeal) => _ = self.roomy.remove(&(appeal, id)),
            Place::Full(rank) => {
                self.full.entry(rank).or_default().remove(&id);
                // The last set is kept, since a busy host leaves it and joins it for every task.
                if self.full.len() > 1 && self.full[&rank].is_empty() {
                    self.full.remove(&rank);
                }
            }
            Place::Nowhere => {}
        }
        match new.place {
            Place::Roomy(appeal) => _ = self.roomy.insert((appeal, id)),
            Place::Full(rank) => _ = self.full.entry(rank).or_default().insert(id),
            Place::Nowhere => {}
        }
    }
}

impl Index<&ServiceId> for Fleet {
    type Output = Host;

    fn index(&self, id: &ServiceId) -> &Host {
        &self.hosts[id].0
    }
}
