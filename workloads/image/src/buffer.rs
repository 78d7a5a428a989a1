//! Memory for pixels, reused from tile to tile: fresh pages cost more than most filters do.

use std::{
    cell::RefCell,
    ops::{Deref, DerefMut},
};

/// A thread keeps no more than this many spare buffers, and none over this size.
const SPARES: usize = 12;
const SPARE_BYTES: usize = 64 << 20;
const CACHE_LINE: usize = 64;

thread_local! {
    /// In order of size.
    static SPARE: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}

/// Bytes that start on a cache line, and hold whatever their last user left.
pub(crate) struct Buffer {
    memory: Vec<u8>,
    start: usize,
    len: usize,
}

impl Buffer {
    pub(crate) fn new(len: usize) -> Self {
        let size = len + CACHE_LINE;
        let spare = SPARE.with_borrow_mut(|spare| {
            let fit = spare.iter().position(|it| (size..=4 * size).contains(&it.len()))?;
            Some(spare.remove(fit))
        });
        // The next tile may be a little larger.
        let memory = spare.unwrap_or_else(|| vec![0; size + size / 4]);
        Self { start: memory.as_ptr().align_offset(CACHE_LINE), memory, len }
    }

    pub(crate) fn copy_of(bytes: &[u8]) -> Self {
        let mut copy = Self::new(bytes.len());
        copy.copy_from_slice(bytes);
        copy
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let memory = std::mem::take(&mut self.memory);
        if memory.len() <= SPARE_BYTES {
            // A thread that is ending has no use for it.
            let _ = SPARE.try_with(|spare| {
                let spare = &mut spare.borrow_mut();
                if spare.len() == SPARES {
                    spare.remove(0);
                }
                let place = spare.partition_point(|it| it.len() < memory.len());
                spare.insert(place, memory);
            });
        }
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.memory[self.start..][..self.len]
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.memory[self.start..][..self.len]
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}
