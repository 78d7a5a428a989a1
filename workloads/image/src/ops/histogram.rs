//! The median of 8-bit samples, in a time that does not depend on the window's size.
//!
//! Each column has a histogram, which moves down a row at a time, and the window's is the sum of
//! its columns', as in Perreault and Hébert, "Median Filtering in Constant Time" (2007). Here they
//! are cumulative, so the median is a count of bins, and there is no search and no branch.

use fearless_simd::{i8x64, i16x32, prelude::*};

use crate::{Tile, TileMut};

/// Up to this size, a window's counts fit a byte.
const NARROW_SIZE: usize = 15;

/// For each of the 256 levels, how many samples of a column are above it.
type Column<S> = [i8x64<S>; 4];

/// The median's rank, less a window's counts: negative for each level below the median. Only their
/// signs are counted, so their order does not matter.
trait Window<S: Simd> {
    fn empty(simd: S, rank: usize) -> Self;
    fn slide(&mut self, entering: &Column<S>, leaving: &Column<S>);
    fn median(&self) -> u8;
}

/// `size` is at most 127, so that the difference of two columns fits a byte.
pub(super) fn median(size: usize, input: &Tile, output: &mut TileMut) {
    if size <= NARROW_SIZE {
        vectorised!(simd => median_with::<_, [i8x64<_>; 4]>(simd, size, input, output));
    } else {
        vectorised!(simd => median_with::<_, [i16x32<_>; 8]>(simd, size, input, output));
    }
}

#[inline(always)]
fn median_with<S: Simd, W: Window<S>>(simd: S, size: usize, input: &Tile, output: &mut TileMut) {
    let (area, step) = (output.area(), input.image().channels.count());
    let radius = size as i64 / 2;
    let empty = [i8x64::splat(simd, 0); 4];
    let mut levels = empty;
    for (index, levels) in levels.iter_mut().enumerate() {
        *levels = i8x64::from_fn(simd, |lane| signed((64 * index + lane) as u8));
    }
    // Black is above no level, so it stands for the rows before the first.
    let black = vec![0; input.area().width() * step];
    for channel in 0..step {
        let mut columns = vec![empty; input.area().width()];
        for y in input.area().rows() {
            let gone = y - size as i64;
            let leaving = if gone < input.area().top { &black } else { input.row::<u8>(gone) };
            let (entering, leaving) = (&input.row::<u8>(y)[channel..], &leaving[channel..]);
            let samples = |x: usize| [entering[x * step], leaving[x * step]];
            if y < area.top + radius {
                for (x, column) in columns.iter_mut().enumerate() {
                    descend(column, &levels, samples(x));
                }
                continue;
            }
            let medians = &mut output.row::<u8>(y - radius)[channel..];
            let mut window = W::empty(simd, size * size / 2);
            for (x, column) in columns[..size].iter_mut().enumerate() {
                descend(column, &levels, samples(x));
                window.slide(column, &empty);
            }
            medians[0] = window.median();
            for x in size..columns.len() {
                let (before, after) = columns.split_at_mut(x);
                descend(&mut after[0], &levels, samples(x));
                window.slide(&after[0], &before[x - size]);
                medians[(x + 1 - size) * step] = window.median();
            }
        }
    }
}

/// Keeps the order. Most instruction sets compare only signed bytes.
#[inline(always)]
fn signed(sample: u8) -> i8 {
    (sample ^ 0x80) as i8
}

/// Moves a column down a row.
#[inline(always)]
fn descend<S: Simd>(column: &mut Column<S>, levels: &Column<S>, [entering, leaving]: [u8; 2]) {
    for (counts, levels) in column.iter_mut().zip(levels) {
        let more = levels.simd_lt(signed(entering)).select(*counts + 1, *counts);
        *counts = levels.simd_lt(signed(leaving)).select(more - 1, more);
    }
}

impl<S: Simd> Window<S> for [i8x64<S>; 4] {
    #[inline(always)]
    fn empty(simd: S, rank: usize) -> Self {
        [i8x64::splat(simd, rank as i8); 4]
    }

    #[inline(always)]
    fn slide(&mut self, entering: &Column<S>, leaving: &Column<S>) {
        for index in 0..4 {
            self[index] += leaving[index] - entering[index];
        }
    }

    #[inline(always)]
    fn median(&self) -> u8 {
        let mut negatives = 0;
        for counts in self {
            negatives += counts.simd_lt(0).to_bitmask().count_ones();
        }
        negatives as u8
    }
}

impl<S: Simd> Window<S> for [i16x32<S>; 8] {
    #[inline(always)]
    fn empty(simd: S, rank: usize) -> Self {
        [i16x32::splat(simd, rank as i16); 8]
    }

    #[inline(always)]
    fn slide(&mut self, entering: &Column<S>, leaving: &Column<S>) {
        for index in 0..4 {
            let changes: i16x32<S> = (leaving[index] - entering[index]).bitcast();
            self[2 * index] += changes >> 8;
            self[2 * index + 1] += (changes << 8) >> 8;
        }
    }

    #[inline(always)]
    fn median(&self) -> u8 {
        let mut negatives = self[0] >> 15;
        for counts in &self[1..] {
            negatives += *counts >> 15;
        }
        -negatives.reduce_sum() as u8
    }
}
