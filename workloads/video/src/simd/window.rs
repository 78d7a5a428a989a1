//! A rectangle of samples whose bounds are checked once, and not for each row.
#![allow(unsafe_code)]

/// `ROWS` rows of `WIDTH` bytes.
#[derive(Clone, Copy)]
pub(crate) struct Window<'a, const WIDTH: usize, const ROWS: usize> {
    /// Holds at least `(ROWS - 1) * stride + WIDTH` bytes.
    bytes: &'a [u8],
    stride: usize,
}

impl<'a, const WIDTH: usize, const ROWS: usize> Window<'a, WIDTH, ROWS> {
    /// Panics unless every row lies in `bytes`.
    #[inline(always)]
    pub(crate) fn new(bytes: &'a [u8], start: usize, stride: u16) -> Self {
        let stride = usize::from(stride);
        Self { bytes: &bytes[start..start + (ROWS - 1) * stride + WIDTH], stride }
    }

    #[inline(always)]
    pub(crate) fn row(self, row: usize) -> &'a [u8; WIDTH] {
        assert!(row < ROWS);
        // SAFETY: the row ends no later than the last, which `new` found to be within `bytes`.
        unsafe { &*self.bytes.as_ptr().add(row * self.stride).cast() }
    }
}
