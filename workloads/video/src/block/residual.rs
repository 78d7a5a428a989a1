//! Codes what a prediction misses.

use super::{Pair, Pixels, Quantiser, transform};
use crate::simd::{Cpu, Vector};

/// A macroblock's quantised coefficients. An intra block's DC level is 128 too low.
pub(crate) struct Levels {
    /// For each [`Pair`], eight vectors. Only the levels under `masks` mean anything, and DC.
    rows: [[[i16; 16]; 8]; 3],
    /// By block, in the stream's order. Bit `8u + v` is set where a level is not zero.
    pub masks: [u64; 6],
    /// The coded block pattern: a bit for each block that has a level, the first block's highest.
    pub pattern: u8,
}

/// The stream's numbers for the blocks of each pair.
const BLOCKS: [[usize; 2]; 3] = [[0, 2], [1, 3], [4, 5]];

/// Where each block's levels begin.
const STARTS: [usize; 6] = [0, 128, 8, 136, 256, 264];

impl Levels {
    pub(crate) fn new() -> Self {
        Self { rows: [[[0; 16]; 8]; 3], masks: [0; 6], pattern: 0 }
    }

    /// Frequency `(u, v)` is at `16u + v`.
    #[inline(always)]
    pub(crate) fn block(&self, block: usize) -> &[i16; 120] {
        let levels = &self.rows.as_flattened().as_flattened()[STARTS[block]..];
        levels.first_chunk().expect("a whole block")
    }

    #[inline(always)]
    pub(crate) fn block_mut(&mut self, block: usize) -> &mut [i16] {
        &mut self.rows.as_flattened_mut().as_flattened_mut()[STARTS[block]..]
    }

    /// Does to a prediction what a decoder would. Levels that are not under `masks` must be zero.
    #[inline(always)]
    pub(crate) fn add_to<C: Cpu>(
        &self,
        cpu: C,
        quantiser: &Quantiser,
        pixels: &mut Pixels<C::Vector>,
    ) {
        for (pair, [first, second]) in BLOCKS.into_iter().enumerate() {
            if self.pattern & (32 >> first | 32 >> second) != 0 {
                let mut rows = [cpu.splat(0); 8];
                for (row, levels) in rows.iter_mut().zip(&self.rows[pair]) {
                    *row = cpu.lanes(levels);
                }
                add_residual(cpu, quantiser, &rows, &mut pixels.0[pair]);
            }
        }
    }
}

/// Fills `levels`, and turns the prediction in `pixels` into what a decoder will have. Gives the
/// squared error of that, or `None` if a level is too large for the syntax.
#[inline(always)]
pub(crate) fn code_residual<C: Cpu>(
    cpu: C,
    quantiser: &Quantiser,
    source: &Pixels<C::Vector>,
    pixels: &mut Pixels<C::Vector>,
    levels: &mut Levels,
) -> Option<u32> {
    levels.pattern = 0;
    let [a, b, c] = [
        energies(&source.0[0], &pixels.0[0]),
        energies(&source.0[1], &pixels.0[1]),
        energies(&source.0[2], &pixels.0[2]),
    ];
    // Wide lane `pair` of each half becomes the total for that block.
    let (ab, cc) = (a.zip32(b), c.zip32(c));
    let (low, high) = ab.0.add_wide(ab.1).zip64(cc.0.add_wide(cc.1));
    let totals = low.add_wide(high).shift_right_wide::<2>().to_wide_lanes();
    let (mut squared_error, mut busy) = (0, 0_u32);
    for pair in 0..3 {
        let (first, second) = (totals[pair], totals[pair + 4]);
        squared_error += first + second;
        busy |= u32::from(quantiser.is_intra | (first.max(second) > quantiser.idle_energy)) << pair;
    }
    while busy != 0 {
        let pair = busy.trailing_zeros() as usize;
        busy &= busy - 1;
        let (source, pixels) = (&source.0[pair], &mut pixels.0[pair]);
        let coefficients = transform::forward(cpu, differences(source, pixels));
        let Some(quantised) = quantiser.quantise(cpu, &coefficients) else { continue };
        if !quantiser.holds(cpu, &quantised.rows) {
            return None;
        }
        for u in 0..8 {
            levels.rows[pair][u] = quantised.rows[u].to_lanes();
        }
        for (block, mask) in BLOCKS[pair].into_iter().zip(quantised.masks) {
            levels.masks[block] = mask;
            levels.pattern |= u8::from(mask != 0) << (5 - block);
        }
        add_residual(cpu, quantiser, &quantised.rows, pixels);
        let left = energies(source, pixels).sum_halves_wide().to_wide_lanes();
        squared_error = squared_error + (left[0] + left[4]) / 4 - totals[pair] - totals[pair + 4];
    }
    Some(squared_error)
}

#[inline(always)]
fn add_residual<C: Cpu>(
    cpu: C,
    quantiser: &Quantiser,
    levels: &[C::Vector; 8],
    pixels: &mut Pair<C::Vector>,
) {
    let rows = transform::inverse(cpu, quantiser.rebuild(cpu, levels));
    for k in 0..4 {
        let (even, odd) = pixels[k].zip8(cpu.splat(0));
        pixels[k] = even.add(rows[2 * k]).narrow_to_bytes(odd.add(rows[2 * k + 1]));
    }
}

/// Doubled, which gives the transform one more bit.
#[inline(always)]
fn differences<V: Vector>(source: &Pair<V>, prediction: &Pair<V>) -> [V; 8] {
    let mut rows = [source[0]; 8];
    for k in 0..4 {
        let (even, odd) = source[k].zip8(prediction[k]);
        (rows[2 * k], rows[2 * k + 1]) = (even.doubled_differences(), odd.doubled_differences());
    }
    rows
}

/// Wide lanes that add up, in each half, to four times that block's squared error.
#[inline(always)]
fn energies<V: Vector>(source: &Pair<V>, prediction: &Pair<V>) -> V {
    let rows = differences(source, prediction);
    let mut sum = rows[0].dot(rows[0]);
    for row in &rows[1..] {
        sum = sum.add_wide(row.dot(*row));
    }
    sum
}
