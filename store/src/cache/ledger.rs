//! Which blobs a host has, which are in use, and which go first. It touches no disk.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use jinni_proto::{BlobId, UserId, v1::Stock};

use super::copy::Copy;

/// Past this many unused blobs, the oldest go, however small they are.
const MAX_UNUSED: usize = 16_384;

pub(super) type Key = (UserId, BlobId);

#[derive(Default)]
pub(super) struct Ledger {
    entries: HashMap<Key, Entry>,
    /// The blobs that are on disk and unpinned, by when they were last used.
    unused: BTreeMap<u64, Key>,
    clock: u64,
    pub bytes: u64,
    pub unused_bytes: u64,
    /// Whether each blob whose standing has changed is now whole.
    news: HashMap<u64, bool>,
}

#[derive(Default)]
struct Entry {
    copy: Arc<Copy>,
    pins: usize,
    used: u64,
    is_on_disk: bool,
    is_whole: bool,
}

impl Ledger {
    pub fn pin(&mut self, key: Key) -> Arc<Copy> {
        let entry = self.entries.entry(key).or_default();
        entry.pins += 1;
        if self.unused.remove(&std::mem::take(&mut entry.used)).is_some() {
            self.unused_bytes -= key.1.size;
        }
        entry.copy.clone()
    }

    pub fn pins(&self, key: Key) -> usize {
        self.entries.get(&key).map_or(0, |entry| entry.pins)
    }

    /// Returns whether the blob has a file that must now be deleted.
    pub fn unpin(&mut self, key: Key) -> bool {
        let Some(entry) = self.entries.get_mut(&key) else { return false };
        entry.pins -= 1;
        if entry.pins > 0 {
            return false;
        }
        let is_on_disk = entry.is_on_disk;
        if key.1.is_transient || !is_on_disk {
            self.forget(key);
            return is_on_disk;
        }
        entry.copy.rest();
        self.clock += 1;
        entry.used = self.clock;
        self.unused.insert(self.clock, key);
        self.unused_bytes += key.1.size;
        false
    }

    /// Records what a pinned blob has on disk.
    pub fn record(&mut self, key @ (user, blob): Key, is_on_disk: bool, is_whole: bool) {
        let Some(entry) = self.entries.get_mut(&key) else { return };
        let was_on_disk = std::mem::replace(&mut entry.is_on_disk, is_on_disk);
        self.bytes += u64::from(is_on_disk) * blob.size;
        self.bytes -= u64::from(was_on_disk) * blob.size;
        if std::mem::replace(&mut entry.is_whole, is_whole) != is_whole && !blob.is_transient {
            self.news.insert(blob.to_wire().stock_number(user), is_whole);
        }
    }

    /// Forgets the unused blob that was used longest ago. Its file must be deleted.
    pub fn evict(&mut self) -> Option<Key> {
        let (_, key) = self.unused.pop_first()?;
        self.unused_bytes -= key.1.size;
        self.forget(key);
        Some(key)
    }

    pub fn has_too_many_unused(&self, spare_bytes: u64) -> bool {
        self.unused_bytes > spare_bytes || self.unused.len() > MAX_UNUSED
    }

    pub fn stock(&self) -> Stock {
        let whole = self.entries.iter().filter(|(key, it)| it.is_whole && !key.1.is_transient);
        let gained = whole.map(|((user, blob), _)| blob.to_wire().stock_number(*user));
        Stock { gained: gained.take(4 * MAX_UNUSED).collect(), lost: Vec::new() }
    }

    pub fn has_news(&self) -> bool {
        !self.news.is_empty()
    }

    pub fn take_news(&mut self) -> Stock {
        let mut stock = Stock::default();
        for (number, is_whole) in std::mem::take(&mut self.news) {
            if is_whole { &mut stock.gained } else { &mut stock.lost }.push(number);
        }
        stock
    }

    fn forget(&mut self, key: Key) {
        self.record(key, false, false);
        self.entries.remove(&key);
    }
}
