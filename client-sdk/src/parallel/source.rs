//! Where a loop's items come from.

use std::{iter::Fuse, ops::Range};

use serde::Serialize;

use super::chunk::Items;
use crate::blob::Packed;

/// The items of a [`Parallel`](super::Parallel) loop. It cannot be implemented elsewhere.
pub trait Source {
    /// What the mapper is given.
    type Item;

    /// How many are left, if that is known.
    #[doc(hidden)]
    fn remaining(&self) -> Option<u64>;

    /// Takes up to `count`, and says how many that was.
    #[doc(hidden)]
    fn cut(&mut self, count: u64) -> Result<(u64, Items), jinni_codec::Error>;
}

impl Source for Range<u64> {
    type Item = u64;

    fn remaining(&self) -> Option<u64> {
        Some(self.end.saturating_sub(self.start))
    }

    fn cut(&mut self, count: u64) -> Result<(u64, Items), jinni_codec::Error> {
        let (start, count) = (self.start, count.min(self.end.saturating_sub(self.start)));
        self.start += count;
        Ok((count, Items::Range(start, self.start)))
    }
}

impl<I: Iterator<Item: Serialize>> Source for Fuse<I> {
    type Item = I::Item;

    fn remaining(&self) -> Option<u64> {
        crate::progress::exact(self.size_hint())
    }

    fn cut(&mut self, count: u64) -> Result<(u64, Items), jinni_codec::Error> {
        let items: Vec<_> = self.take(count.try_into().unwrap_or(usize::MAX)).collect();
        Ok((items.len() as u64, Items::Listed(Packed::of(&items)?)))
    }
}
