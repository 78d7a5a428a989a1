//! Sharing one value among all who ask for it by the same key, for as long as any uses it.

use std::{
    collections::HashMap,
    hash::{BuildHasher, Hash},
    sync::{Arc, Weak},
};

/// The value for `key` that is still in use, or else a new one.
pub fn intern<K: Hash + Eq, T>(
    known: &mut HashMap<K, Weak<T>, impl BuildHasher>,
    key: K,
    make: impl FnOnce() -> Arc<T>,
) -> Arc<T> {
    known.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
        if known.len() == known.capacity() {
            known.retain(|_, value| value.strong_count() > 0);
            // Or a table that is nearly all in use would be swept at every call.
            known.reserve(known.len());
        }
        let value = make();
        known.insert(key, Arc::downgrade(&value));
        value
    })
}
