//! Memory for large values.

use std::collections::TryReserveError;

/// From this size, the faults on fresh memory cost several times the copy into it.
pub(crate) const LARGE_BYTES: usize = 4 << 20;

/// Reserves room for `more` elements. If that is much, it asks for huge pages.
pub fn make_room<T>(buffer: &mut Vec<T>, more: usize) -> Result<(), TryReserveError> {
    // What follows a large field is usually small, and must not double the buffer.
    const TAIL_BYTES: usize = 4096;
    if more.saturating_mul(size_of::<T>()) < LARGE_BYTES
        || more <= buffer.spare_capacity_mut().len()
    {
        return buffer.try_reserve(more);
    }
    buffer.try_reserve(more.saturating_add(TAIL_BYTES))?;
    #[cfg(target_os = "linux")]
    advise_huge_pages(buffer.as_mut_ptr().cast(), buffer.capacity() * size_of::<T>());
    Ok(())
}

/// The advice covers whole pages at both ends. Anything less would split the allocator's mapping,
/// which it could then no longer grow in place.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn advise_huge_pages(buffer: *mut u8, capacity: usize) {
    let offset = buffer.addr() % rustix::param::page_size();
    let (start, length) = (buffer.wrapping_sub(offset), capacity + offset);
    // SAFETY: the pages are mapped, since the buffer lies in them, and this advice changes no byte.
    let _ = unsafe { rustix::mm::madvise(start.cast(), length, rustix::mm::Advice::LinuxHugepage) };
}
