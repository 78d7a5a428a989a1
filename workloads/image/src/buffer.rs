//! Memory for pixels, reused from tile to tile: fresh pages cost more than most filters do.

use std::{
    alloc::{Layout, handle_alloc_error},
    ops::{Deref, DerefMut},
    sync::{Mutex, PoisonError},
};

use memmap2::MmapMut;

/// A process keeps no more than this many spare buffers, and none over this size.
const SPARES: usize = 16;
const SPARE_BYTES: usize = 64 << 20;
const PAGE_BYTES: usize = 4096;
/// From this size a buffer has huge pages, which are seven times as quick to fill.
#[cfg(target_os = "linux")]
const HUGE_BYTES: usize = 4 << 20;

/// The longest unused comes first. Threads share them, since one makes a tile and another sends it.
static SPARE: Mutex<Vec<MmapMut>> = Mutex::new(Vec::new());

/// Bytes that start on a page, and hold whatever their last user left.
pub(crate) struct Buffer {
    /// `None` once it is dropped.
    memory: Option<MmapMut>,
    len: usize,
}

impl Buffer {
    pub(crate) fn new(len: usize) -> Self {
        let size = len.max(PAGE_BYTES);
        let spare = with_spares(|spare| {
            let fits = (0..spare.len()).filter(|it| (size..=4 * size).contains(&spare[*it].len()));
            fits.min_by_key(|it| spare[*it].len()).map(|fit| spare.remove(fit))
        });
        // The next tile may be a little larger.
        Self { memory: spare.or_else(|| Some(fresh(size + size / 4))), len }
    }

    pub(crate) fn copy_of(bytes: &[u8]) -> Self {
        let mut copy = Self::new(bytes.len());
        copy.copy_from_slice(bytes);
        copy
    }
}

fn with_spares<R>(work: impl FnOnce(&mut Vec<MmapMut>) -> R) -> R {
    work(&mut SPARE.lock().unwrap_or_else(PoisonError::into_inner))
}

fn fresh(size: usize) -> MmapMut {
    let Ok(memory) = MmapMut::map_anon(size) else {
        handle_alloc_error(Layout::array::<u8>(size).expect("an image is within the limits"))
    };
    #[cfg(target_os = "linux")]
    if size >= HUGE_BYTES {
        // A kernel that has none gives small pages.
        let _ = memory.advise(memmap2::Advice::HugePage);
    }
    memory
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Some(memory) = self.memory.take().filter(|it| it.len() <= SPARE_BYTES) {
            with_spares(|spare| {
                spare.push(memory);
                (spare.len() > SPARES).then(|| spare.remove(0))
            });
        }
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.memory.as_ref().map_or(&[], |memory| &memory[..self.len])
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        self.memory.as_mut().map_or(&mut [], |memory| &mut memory[..self.len])
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}
