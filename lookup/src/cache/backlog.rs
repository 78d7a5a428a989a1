//! The events that one listener has yet to read, merged so that there are at most two for an item.

use std::collections::{BTreeMap, HashMap};

use jinni_proto::ServiceId;

use super::CacheEvent;

/// It grows only with the items that exist and those that the listener still believes in.
#[derive(Default)]
pub(super) struct Backlog {
    /// By the time of each item's oldest unread event.
    queue: BTreeMap<u64, Unread>,
    places: HashMap<ServiceId, u64>,
    next_place: u64,
}

struct Unread {
    id: ServiceId,
    /// A removal is told even if the item is back, since the listener must start afresh with it.
    was_removed: bool,
    /// `Added` or `Changed`.
    then: Option<CacheEvent>,
}

impl Backlog {
    pub fn push(&mut self, event: CacheEvent) {
        let id = event.id();
        let place = *self.places.entry(id).or_insert(self.next_place);
        self.next_place += 1;
        let unread =
            self.queue.entry(place).or_insert(Unread { id, was_removed: false, then: None });
        let is_untold = matches!(unread.then.take(), Some(CacheEvent::Added(_)));
        match event {
            CacheEvent::Removed(_) => unread.was_removed |= !is_untold,
            CacheEvent::Changed(item) if is_untold => unread.then = Some(CacheEvent::Added(item)),
            event => unread.then = Some(event),
        }
        self.drop_if_empty(place);
    }

    pub fn pop(&mut self) -> Option<CacheEvent> {
        let (&place, unread) = self.queue.iter_mut().next()?;
        let event = match std::mem::take(&mut unread.was_removed) {
            true => Some(CacheEvent::Removed(unread.id)),
            false => unread.then.take(),
        };
        self.drop_if_empty(place);
        event
    }

    fn drop_if_empty(&mut self, place: u64) {
        if let Some(&Unread { id, was_removed: false, then: None }) = self.queue.get(&place) {
            self.places.remove(&id);
            self.queue.remove(&place);
        }
    }
}
