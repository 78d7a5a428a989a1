//! The lookup's state: items and watches under leases. It does no I/O, and is given the time.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use dashmap::DashMap;
use jinni_net::{Peer, Role};
use jinni_proto::{NodeId, ServiceId};
use parking_lot::Mutex;
use prost::Message;
use tokio::{sync::broadcast, time::Instant};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{Edit, Item, ItemError, LeaseError, LeaseId, Stamp, limits};

/// An item, encoded once for all who will read it.
pub struct Record {
    pub item: Item,
    pub encoded: Bytes,
}

/// What one operation did to one item.
#[derive(Clone)]
pub struct Transition {
    pub before: Option<Arc<Record>>,
    pub after: After,
}

/// What became of an item.
#[derive(Clone)]
pub enum After {
    Listed(Arc<Record>),
    Cancelled,
    Expired,
}

/// Why the registry did nothing.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error(
        "service {0} is registered by another node; only that node or the admin may replace it"
    )]
    NotOwner(ServiceId),
    #[error("a newer copy of the item is registered")]
    Superseded(Stamp),
    #[error("this lookup holds as many {0} as it can; stop some, or use another lookup")]
    Full(&'static str),
    #[error(transparent)]
    Lease(#[from] LeaseError),
    #[error(transparent)]
    Item(#[from] ItemError),
}

pub struct Registry {
    items: DashMap<ServiceId, Leased<Arc<Record>>>,
    watches: DashMap<ServiceId, Leased<DropGuard>>,
    /// Held while `items` gains, loses or changes an item, so that transitions have one order and
    /// a snapshot has a place in it. Renewals and queries do without. It is taken before any shard.
    journal: Mutex<Journal>,
}

struct Journal {
    transitions: broadcast::Sender<Transition>,
    items: usize,
    bytes: usize,
}

struct Leased<T> {
    value: T,
    terms: Terms,
}

#[derive(Clone, Copy)]
struct Terms {
    serial: u64,
    owner: NodeId,
    deadline: Instant,
}

impl Record {
    fn new(item: Item) -> Arc<Self> {
        Arc::new(Self { encoded: item.clone().into_wire().encode_to_vec().into(), item })
    }
}

impl Terms {
    /// The serial is random, so that a lease from before a restart is unknown after it.
    fn new(owner: NodeId, deadline: Instant) -> Self {
        Self { serial: fastrand::u64(..), owner, deadline }
    }

    fn is_live(self, now: Instant) -> bool {
        now < self.deadline
    }

    fn yields_to(self, caller: Peer) -> bool {
        caller.node == self.owner || caller.role == Role::Admin
    }

    fn check(self, caller: Peer, lease: LeaseId, now: Instant) -> Result<(), LeaseError> {
        if self.serial != lease.serial || !self.is_live(now) {
            return Err(LeaseError::Unknown);
        }
        if self.yields_to(caller) { Ok(()) } else { Err(LeaseError::Refused) }
    }
}

impl Journal {
    fn check_room(&self, before: Option<&Arc<Record>>, after: &Record) -> Result<(), Refusal> {
        let bytes = self.bytes - before.map_or(0, |it| it.encoded.len()) + after.encoded.len();
        let items = self.items + usize::from(before.is_none());
        let fits = items <= limits::REGISTRATIONS && bytes <= limits::REGISTERED_BYTES;
        if fits { Ok(()) } else { Err(Refusal::Full("services")) }
    }

    fn record(&mut self, before: Option<Arc<Record>>, after: After) {
        if let After::Listed(record) = &after {
            if before.as_ref().is_some_and(|before| before.encoded == record.encoded) {
                return;
            }
            (self.items, self.bytes) = (self.items + 1, self.bytes + record.encoded.len());
        }
        if let Some(record) = &before {
            (self.items, self.bytes) = (self.items - 1, self.bytes - record.encoded.len());
        }
        // It fails only when nobody is watching.
        let _ = self.transitions.send(Transition { before, after });
    }
}

impl Default for Registry {
    fn default() -> Self {
        let transitions = broadcast::Sender::new(limits::WATCH_BACKLOG);
        let journal = Mutex::new(Journal { transitions, items: 0, bytes: 0 });
        Self { items: DashMap::new(), watches: DashMap::new(), journal }
    }
}

impl Registry {
    /// `item` has been checked.
    pub fn register(
        &self,
        caller: Peer,
        item: Item,
        duration: Duration,
        now: Instant,
    ) -> Result<LeaseId, Refusal> {
        let (id, record) = (item.id, Record::new(item));
        let mut journal = self.journal.lock();
        if let Some((_, dead)) = self.items.remove_if(&id, |_, it| !it.terms.is_live(now)) {
            journal.record(Some(dead.value), After::Expired);
        }
        let (before, terms) = self.items.get(&id).map(|it| (it.value.clone(), it.terms)).unzip();
        let owner = match terms {
            // Nobody can keep a node from its own id by registering it first.
            _ if id == caller.node.into() => caller.node,
            Some(terms) if terms.yields_to(caller) => terms.owner,
            Some(_) => return Err(Refusal::NotOwner(id)),
            None => caller.node,
        };
        if let Some(newer) = before.as_ref().filter(|it| it.item.stamp > record.item.stamp) {
            return Err(Refusal::Superseded(newer.item.stamp));
        }
        journal.check_room(before.as_ref(), &record)?;
        let terms = Terms::new(owner, now + duration);
        self.items.insert(id, Leased { value: record.clone(), terms });
        journal.record(before, After::Listed(record));
        Ok(LeaseId { key: id, serial: terms.serial })
    }

    pub fn modify(
        &self,
        caller: Peer,
        lease: LeaseId,
        edit: Edit,
        now: Instant,
    ) -> Result<Stamp, Refusal> {
        let mut journal = self.journal.lock();
        let mut held = self.items.get_mut(&lease.key).ok_or(LeaseError::Unknown)?;
        held.terms.check(caller, lease, now)?;
        let mut item = held.value.item.clone();
        edit.apply(&mut item.attributes);
        if !item.says_the_same_as(&held.value.item) {
            item.check()?;
            item.stamp = item.stamp.revised();
            let record = Record::new(item);
            journal.check_room(Some(&held.value), &record)?;
            let before = std::mem::replace(&mut held.value, record.clone());
            journal.record(Some(before), After::Listed(record));
        }
        Ok(held.value.item.stamp)
    }

    pub fn renew(
        &self,
        caller: Peer,
        lease: LeaseId,
        duration: Duration,
        now: Instant,
    ) -> Result<(), LeaseError> {
        let renew = |terms: &mut Terms| {
            terms.check(caller, lease, now).map(|()| terms.deadline = now + duration)
        };
        let item = self.items.get_mut(&lease.key).map(|mut it| renew(&mut it.terms));
        let watch = || self.watches.get_mut(&lease.key).map(|mut it| renew(&mut it.terms));
        item.or_else(watch).unwrap_or(Err(LeaseError::Unknown))
    }

    pub fn cancel(&self, caller: Peer, lease: LeaseId, now: Instant) -> Result<(), LeaseError> {
        let mut journal = self.journal.lock();
        self.renew(caller, lease, Duration::ZERO, now)?;
        match self.items.remove(&lease.key) {
            Some((_, ended)) => journal.record(Some(ended.value), After::Cancelled),
            None => self.close_watch(lease),
        }
        Ok(())
    }

    /// Drops what has expired, and returns the next deadline.
    pub fn sweep(&self, now: Instant) -> Option<Instant> {
        let items = self.sweep_items(&mut self.journal.lock(), now, |_| {});
        let watches = sweep_table(&self.watches, now, |_, _| {});
        items.into_iter().chain(watches).min()
    }

    /// The live items, or only the one with `id`, in no order.
    pub fn items(&self, id: Option<ServiceId>, now: Instant) -> Vec<Arc<Record>> {
        let live = |it: &Leased<Arc<Record>>| it.terms.is_live(now).then(|| it.value.clone());
        match id {
            Some(id) => self.items.get(&id).and_then(|it| live(&it)).into_iter().collect(),
            None => self.items.iter().filter_map(|it| live(&it)).collect(),
        }
    }

    /// The live items, and exactly the transitions that come after them.
    pub fn snapshot(&self, now: Instant) -> (Vec<Arc<Record>>, broadcast::Receiver<Transition>) {
        let mut journal = self.journal.lock();
        let mut records = Vec::with_capacity(journal.items);
        // An expired item must leave first, or its leaving would follow a snapshot without it.
        self.sweep_items(&mut journal, now, |record| records.push(record.clone()));
        (records, journal.transitions.subscribe())
    }

    /// Leases a place for one watch. The token is cancelled when the lease ends.
    pub fn open_watch(
        &self,
        caller: Peer,
        duration: Duration,
        now: Instant,
    ) -> Result<(LeaseId, CancellationToken), Refusal> {
        if self.watches.len() >= limits::WATCHES {
            return Err(Refusal::Full("watches"));
        }
        let (key, terms) = (ServiceId::random(), Terms::new(caller.node, now + duration));
        let ended = CancellationToken::new();
        self.watches.insert(key, Leased { value: ended.clone().drop_guard(), terms });
        Ok((LeaseId { key, serial: terms.serial }, ended))
    }

    pub fn close_watch(&self, lease: LeaseId) {
        self.watches.remove(&lease.key);
    }

    fn sweep_items(
        &self,
        journal: &mut Journal,
        now: Instant,
        mut keep: impl FnMut(&Arc<Record>),
    ) -> Option<Instant> {
        sweep_table(&self.items, now, |record, is_live| match is_live {
            true => keep(record),
            false => journal.record(Some(record.clone()), After::Expired),
        })
    }
}

/// Tells `visit` whether each value is live, drops those that are not, and returns the next
/// deadline.
fn sweep_table<T>(
    table: &DashMap<ServiceId, Leased<T>>,
    now: Instant,
    mut visit: impl FnMut(&T, bool),
) -> Option<Instant> {
    let mut next: Option<Instant> = None;
    table.retain(|_, Leased { value, terms }| {
        let is_live = terms.is_live(now);
        visit(value, is_live);
        if is_live && next.is_none_or(|next| terms.deadline < next) {
            next = Some(terms.deadline);
        }
        is_live
    });
    next
}
