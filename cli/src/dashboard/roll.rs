//! The grid's items, with the nodes that have lately gone, and how they differ from a page's copy.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use futures::StreamExt;
use jinni_lookup::{CacheEvent, Item, LookupCache};
use jinni_proto::{ServiceId, service};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::listing;

/// How long, and how many, nodes stay listed once their leases have ended.
const REMEMBERED_FOR: Duration = Duration::from_secs(600);
const REMEMBERED: usize = 4096;

pub struct Roll {
    cache: LookupCache,
    book: Mutex<Book>,
}

#[derive(Default)]
struct Book {
    entries: Entries,
    /// The earliest first.
    departures: VecDeque<(ServiceId, Instant)>,
}

pub type Entries = BTreeMap<ServiceId, Entry>;

#[derive(Clone)]
pub struct Entry {
    item: Arc<Item>,
    ended: Option<Instant>,
}

impl Roll {
    pub fn new(cache: LookupCache) -> Self {
        Self { cache, book: Mutex::default() }
    }

    /// Follows the lookups, for as long as it is polled.
    pub async fn keep(&self) {
        let mut events = self.cache.events();
        while let Some(event) = events.next().await {
            self.book.lock().note(event, Instant::now());
        }
    }

    /// Waits for a first full picture.
    pub async fn settled(&self) {
        self.cache.settled().await;
    }

    pub fn item(&self, id: ServiceId) -> Option<Arc<Item>> {
        self.book.lock().entries.get(&id).map(|entry| entry.item.clone())
    }

    /// Each broker, and whether its lease has ended.
    pub fn brokers(&self) -> Vec<(Arc<Item>, bool)> {
        let book = self.book.lock();
        let brokers = book.entries.values().filter(|entry| entry.item.offers(service::BROKER));
        brokers.map(|entry| (entry.item.clone(), entry.ended.is_some())).collect()
    }

    /// Brings `shown` up to date, and returns what that took.
    pub fn changes(&self, shown: &mut Entries) -> Vec<Value> {
        self.book.lock().changes(shown, Instant::now())
    }
}

impl Book {
    fn note(&mut self, event: CacheEvent, now: Instant) {
        match event {
            CacheEvent::Added(item) | CacheEvent::Changed(item) => {
                self.entries.insert(item.id, Entry { item, ended: None });
            }
            CacheEvent::Removed(id) => match self.entries.get_mut(&id) {
                Some(entry) if service::ALL.iter().any(|role| entry.item.offers(role)) => {
                    self.departures.push_back((id, *entry.ended.insert(now)));
                }
                _ => drop(self.entries.remove(&id)),
            },
        }
        self.forget(now);
    }

    fn forget(&mut self, now: Instant) {
        while let Some(&(id, at)) = self.departures.front()
            && (self.departures.len() > REMEMBERED || now - at > REMEMBERED_FOR)
        {
            self.departures.pop_front();
            if self.entries.get(&id).is_some_and(|entry| entry.ended == Some(at)) {
                self.entries.remove(&id);
            }
        }
    }

    fn changes(&mut self, shown: &mut Entries, now: Instant) -> Vec<Value> {
        self.forget(now);
        let dropped = shown.extract_if(.., |id, _| !self.entries.contains_key(id));
        let mut changes: Vec<_> =
            dropped.map(|(id, _)| json!({ "drop": id.to_string() })).collect();
        for (id, entry) in &self.entries {
            match shown.get(id).filter(|old| old.ended == entry.ended) {
                Some(old) if Arc::ptr_eq(&old.item, &entry.item) => continue,
                Some(old) if let Some(patch) = patch(&old.item, &entry.item) => changes.push(patch),
                _ => {
                    let mut item = listing::describe(&entry.item, "types", &entry.item.types);
                    item["ended_seconds"] = json!(entry.ended.map(|at| (now - at).as_secs()));
                    changes.push(json!({ "put": item }));
                }
            }
            shown.insert(*id, entry.clone());
        }
        changes
    }
}

/// The attributes that differ, null for one that has gone, if nothing else does.
fn patch(old: &Item, new: &Item) -> Option<Value> {
    let is_alike = old.types == new.types && old.addresses == new.addresses;
    let names = old.attributes.keys().chain(new.attributes.keys());
    let changed = names.filter(|name| old.attributes.get(*name) != new.attributes.get(*name));
    let attributes: BTreeMap<_, _> = changed.map(|name| (name, new.attributes.get(name))).collect();
    (is_alike && old.name() == new.name())
        .then(|| json!({ "patch": new.id.to_string(), "attributes": attributes }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_is_sent_only_what_has_changed_and_a_lost_node_lingers() {
        let (mut book, mut shown, now) = (Book::default(), Entries::new(), Instant::now());
        let mut host = Item::new(ServiceId::random(), vec![service::COMPUTE.into()]);
        host.attributes = ["load", "cores", "room"].map(|name| (name.into(), 1.into())).into();
        let id = host.id.to_string();
        book.note(CacheEvent::Added(host.clone().into()), now);
        assert_eq!(book.changes(&mut shown, now)[0]["put"]["attributes"]["cores"], 1);
        assert!(book.changes(&mut shown, now).is_empty());

        host.attributes.remove("room");
        host.attributes.insert("load".into(), 2.into());
        book.note(CacheEvent::Changed(host.clone().into()), now);
        let patch = json!({ "patch": id, "attributes": { "load": 2, "room": null } });
        assert_eq!(book.changes(&mut shown, now), [patch]);

        book.note(CacheEvent::Removed(host.id), now);
        assert_eq!(book.changes(&mut shown, now + REMEMBERED_FOR)[0]["put"]["ended_seconds"], 600);
        assert_eq!(book.changes(&mut shown, now + 2 * REMEMBERED_FOR), [json!({ "drop": id })]);
    }
}
