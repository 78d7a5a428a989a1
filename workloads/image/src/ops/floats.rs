//! Rows of `f32` samples, on which the linear filters work.
//!
//! They keep the range of the image's depth. Colours are premultiplied by alpha, so that a pixel
//! counts only as far as it can be seen.

use std::ops::{Deref, DerefMut};

use super::{alpha, sums::RUN};
use crate::{Depth, Rect, Sample, Tile, TileMut, buffer::Buffer};

/// Rows that start on cache lines, and have room for a last whole [`RUN`] from any of their samples.
pub(super) struct Rows {
    buffer: Buffer,
    pub(super) stride: usize,
}

impl Rows {
    pub(super) fn new(count: usize, len: usize) -> Self {
        // An odd number of runs spreads a column over all the sets of a cache.
        let stride = ((len.div_ceil(RUN) + 1) | 1) * RUN;
        let mut rows = Self { buffer: Buffer::new(count * stride * size_of::<f32>()), stride };
        // What lies past a row is summed and discarded, and must not be a slow, subnormal number.
        rows.chunks_exact_mut(stride).for_each(|row| row[len..].fill(0.0));
        rows
    }

    pub(super) fn row(&mut self, index: usize) -> &mut [f32] {
        let stride = self.stride;
        &mut self[index * stride..][..stride]
    }
}

impl Deref for Rows {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        bytemuck::cast_slice(&self.buffer)
    }
}

impl DerefMut for Rows {
    fn deref_mut(&mut self) -> &mut [f32] {
        bytemuck::cast_slice_mut(&mut self.buffer)
    }
}

/// The last few rows of a tile, as a filter moves down it.
pub(super) struct Window<'a> {
    tile: Tile<'a>,
    pub(super) rows: Rows,
    height: usize,
    next: i64,
    /// The samples in a row.
    pub(super) len: usize,
}

impl<'a> Window<'a> {
    pub(super) fn new(tile: &Tile<'a>, height: usize) -> Self {
        let len = tile.area().width() * tile.image().channels.count();
        let height = height.min(tile.area().height());
        Self { tile: *tile, rows: Rows::new(height, len), height, next: tile.area().top, len }
    }

    pub(super) fn area(&self) -> Rect {
        self.tile.area()
    }

    /// Takes in the rows above `end`.
    pub(super) fn advance(&mut self, end: i64) {
        for y in self.next..end {
            let start = self.start_of(y);
            load(&self.tile, y, &mut self.rows[start..], self.len);
        }
        self.next = self.next.max(end);
    }

    /// Where row `y` starts in `rows`.
    pub(super) fn start_of(&self, y: i64) -> usize {
        ((y - self.tile.area().top) as u32 % self.height as u32) as usize * self.rows.stride
    }

    /// Where the pixel at `x` and `y` starts in `rows`.
    pub(super) fn place(&self, x: i64, y: i64) -> usize {
        self.start_of(y) + (x - self.tile.area().left) as usize * self.tile.image().channels.count()
    }
}

fn load(tile: &Tile, y: i64, row: &mut [f32], len: usize) {
    #[inline(always)]
    fn widen<T: Sample>(samples: &[T], row: &mut [f32]) {
        for (float, &sample) in row.iter_mut().zip(samples) {
            *float = sample.into() as f32;
        }
    }
    match tile.image().depth {
        Depth::Eight => vectorised!(_ => widen(tile.row::<u8>(y), row)),
        Depth::Sixteen => vectorised!(_ => widen(tile.row::<u16>(y), row)),
    }
    alpha::premultiply(row, len, tile.image());
}

/// Stores premultiplied samples.
pub(super) fn store(row: &mut [f32], output: &mut TileMut, y: i64) {
    let len = output.area().width() * output.image().channels.count();
    alpha::unpremultiply(row, len, output.image());
    store_straight(row, output, y);
}

/// Stores samples that are not premultiplied.
pub(super) fn store_straight(row: &[f32], output: &mut TileMut, y: i64) {
    #[inline(always)]
    fn narrow<T: Sample>(row: &[f32], samples: &mut [T]) {
        for (sample, &float) in samples.iter_mut().zip(row) {
            *sample = T::nearest(float);
        }
    }
    match output.image().depth {
        Depth::Eight => vectorised!(_ => narrow(row, output.row::<u8>(y))),
        Depth::Sixteen => vectorised!(_ => narrow(row, output.row::<u16>(y))),
    }
}
