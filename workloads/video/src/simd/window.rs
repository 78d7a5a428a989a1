//! Rectangles of samples whose bounds are checked once, and not for each row.
#![allow(unsafe_code)]

/// Every rectangle of `ROWS` rows of `WIDTH` bytes in a plane.
#[derive(Clone, Copy)]
pub(crate) struct Windows<'a, const WIDTH: usize, const ROWS: usize> {
    bytes: &'a [u8],
    stride: usize,
    /// The last place in `bytes` at which a whole rectangle starts.
    last: usize,
}

impl<'a, const WIDTH: usize, const ROWS: usize> Windows<'a, WIDTH, ROWS> {
    /// Panics if not even one rectangle fits.
    #[inline(always)]
    pub(crate) fn new(bytes: &'a [u8], stride: u16) -> Self {
        let stride = usize::from(stride);
        let last = bytes.len().checked_sub((ROWS - 1) * stride + WIDTH).expect("a whole window");
        Self { bytes, stride, last }
    }

    #[inline(always)]
    pub(crate) fn stride(&self) -> usize {
        self.stride
    }

    /// The rows of the rectangle that starts here. Panics unless they all lie in the plane.
    #[inline(always)]
    pub(crate) fn at(&self, start: usize) -> [&'a [u8; WIDTH]; ROWS] {
        assert!(start <= self.last);
        let mut rows = [&[0; WIDTH]; ROWS];
        let mut base = self.bytes.as_ptr().wrapping_add(start);
        for (index, row) in rows.iter_mut().enumerate() {
            if index % 4 == 0 && index > 0 {
                base = opaque(base.wrapping_add(4 * self.stride));
            }
            // SAFETY: this is `index * stride` past `start`. With `start` no later than `last`,
            // even the last row ends within `bytes`.
            *row = unsafe { &*base.add(index % 4 * self.stride).cast() };
        }
        rows
    }
}

/// Writes a rectangle that starts here. Panics unless it lies in the plane.
#[inline(always)]
pub(crate) fn write_rows<const ROWS: usize>(
    bytes: &mut [u8],
    start: usize,
    stride: u16,
    rows: [[u8; 16]; ROWS],
) {
    assert!(start <= Windows::<16, ROWS>::new(bytes, stride).last);
    let mut place = bytes.as_mut_ptr().wrapping_add(start);
    for row in rows {
        // SAFETY: as in `Windows::at`.
        unsafe { place.cast::<[u8; 16]>().write(row) };
        place = opaque(place.wrapping_add(stride.into())).cast_mut();
    }
}

/// Hides where an address came from. Otherwise the compiler works out every row's offset in
/// advance, runs out of registers, and loads an offset for each load of samples.
#[inline(always)]
fn opaque(pointer: *const u8) -> *const u8 {
    #[cfg(target_arch = "x86_64")]
    let pointer = {
        let mut address = pointer.expose_provenance();
        // SAFETY: the assembly is empty.
        unsafe {
            std::arch::asm!("/* {} */", inout(reg) address, options(pure, nomem, nostack, preserves_flags));
        }
        std::ptr::with_exposed_provenance(address)
    };
    pointer
}
