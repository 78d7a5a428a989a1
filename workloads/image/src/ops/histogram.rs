//! The median of 8-bit samples, in a time that does not depend on the window's size.
//!
//! Each column has a histogram, which moves down a row at a time, and the window's is the sum of
//! its columns', as in Perreault and Hébert, "Median Filtering in Constant Time" (2007). Here they
//! are cumulative, so the median is a count of bins, and there is no search and no branch.

use fearless_simd::{i16x32, prelude::*, u8x64};

use crate::{Tile, TileMut};

/// For each of the 256 levels, how many samples of a column are at or below it.
type Column<S> = [u8x64<S>; 4];

/// A window's counts, less the median's rank plus one: negative for each level below the median.
/// Only their signs are counted, so their order does not matter.
type Counts<S> = [i16x32<S>; 8];

/// `size` is at most 127, so that the difference of two columns fits a byte.
pub(super) fn median(size: usize, input: &Tile, output: &mut TileMut) {
    vectorised!(simd => median_with(simd, size, input, output));
}

#[inline(always)]
fn median_with<S: Simd>(simd: S, size: usize, input: &Tile, output: &mut TileMut) {
    let (area, step) = (output.area(), input.image().channels.count());
    let radius = size as i64 / 2;
    let empty = [u8x64::splat(simd, 0); 4];
    let mut levels = empty;
    for (index, levels) in levels.iter_mut().enumerate() {
        *levels = u8x64::from_fn(simd, |lane| (64 * index + lane) as u8);
    }
    for channel in 0..step {
        let mut columns = vec![empty; input.area().width()];
        for y in input.area().rows() {
            let entering = &input.row::<u8>(y)[channel..];
            if y < area.top + radius {
                for (x, column) in columns.iter_mut().enumerate() {
                    count(column, &levels, entering[x * step], 1);
                }
                continue;
            }
            let leaving = &input.row::<u8>(y - 2 * radius)[channel..];
            let medians = &mut output.row::<u8>(y - radius)[channel..];
            let mut window = [i16x32::splat(simd, -1 - (size * size / 2) as i16); 8];
            for x in 0..columns.len() {
                let mut right = columns[x];
                count(&mut right, &levels, entering[x * step], 1);
                columns[x] = right;
                let Some(first) = x.checked_sub(size - 1) else {
                    slide(&mut window, &right, &empty);
                    continue;
                };
                if let Some(gone) = first.checked_sub(1) {
                    let mut left = columns[gone];
                    slide(&mut window, &right, &left);
                    count(&mut left, &levels, leaving[gone * step], u8::MAX);
                    columns[gone] = left;
                } else {
                    slide(&mut window, &right, &empty);
                }
                medians[first * step] = below(&window);
            }
            for x in columns.len() - size..columns.len() {
                count(&mut columns[x], &levels, leaving[x * step], u8::MAX);
            }
        }
    }
}

/// Adds `change`, which wraps, to the levels from `sample` up.
#[inline(always)]
fn count<S: Simd>(column: &mut Column<S>, levels: &Column<S>, sample: u8, change: u8) {
    for (counts, levels) in column.iter_mut().zip(levels) {
        *counts = levels.simd_ge(sample).select(*counts + change, *counts);
    }
}

#[inline(always)]
fn slide<S: Simd>(window: &mut Counts<S>, entering: &Column<S>, leaving: &Column<S>) {
    for index in 0..4 {
        let changes: i16x32<S> = (entering[index] - leaving[index]).bitcast();
        window[2 * index] += changes >> 8;
        window[2 * index + 1] += (changes << 8) >> 8;
    }
}

#[inline(always)]
fn below<S: Simd>(window: &Counts<S>) -> u8 {
    let mut negatives = window[0] >> 15;
    for counts in &window[1..] {
        negatives += *counts >> 15;
    }
    -negatives.reduce_sum() as u8
}
