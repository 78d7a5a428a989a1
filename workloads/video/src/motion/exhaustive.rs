//! The full search, by successive elimination.
//!
//! Two blocks differ by at least the difference of their sums. That bound, over a macroblock's four
//! 8x8 blocks, takes a few instructions for sixteen vectors, and rules out nearly all of them.

use std::ops::Range;

use super::{Match, Motion, Seeker};
use crate::{
    Reference,
    block::{Samples, load_luma},
    simd::{Cpu, Vector},
};

/// The sums of the 8x8 blocks that start at sixteen places in a row, and at the eight after them.
type Run = [i16; 24];

/// The sum of the 8x8 block at each place in some rows of a reference.
#[derive(Default)]
pub(crate) struct BoxSums {
    /// Down each column of macroblocks in turn, which is the order in which a search reads them.
    runs: Vec<Run>,
    /// The reference's first row of samples here, and how many there are.
    top: usize,
    height: usize,
    columns: Vec<i16>,
}

impl BoxSums {
    /// Covers the blocks that lie in these rows of macroblocks.
    #[inline(always)]
    pub(crate) fn cover<C: Cpu>(&mut self, cpu: C, reference: &Reference, rows: Range<usize>) {
        let (stride, height) = (usize::from(reference.stride), 16 * rows.len());
        (self.top, self.height) = (16 * rows.start, height);
        let luma = &reference.luma[self.top * stride..][..height * stride];
        self.runs.resize(stride / 16 * height, [0; _]);
        self.columns.clear();
        self.columns.resize(stride + 8, 0);
        for (y, row) in luma.chunks_exact(stride).enumerate() {
            for (sum, sample) in self.columns.iter_mut().zip(row) {
                *sum += i16::from(*sample);
            }
            let Some(top) = y.checked_sub(7) else { continue };
            let mut next = [0; 16];
            for strip in (0..stride / 16).rev() {
                let (columns, mut sum) = (&self.columns[16 * strip..][..23], cpu.splat(0));
                for x in 0..8 {
                    sum = sum.add(lanes_at(cpu, columns, x));
                }
                let run = &mut self.runs[strip * height + top];
                run[16..].copy_from_slice(&next[..8]);
                next = sum.to_lanes();
                run[..16].copy_from_slice(&next);
            }
            for (sum, sample) in self.columns.iter_mut().zip(&luma[top * stride..][..stride]) {
                *sum -= i16::from(*sample);
            }
        }
    }

    /// The runs from here down, in twos. `x` is a multiple of sixteen.
    #[inline(always)]
    fn below(&self, x: usize, y: usize, twos: usize) -> &[[Run; 2]] {
        &self.runs[x / 16 * self.height + y - self.top..].as_chunks().0[..twos]
    }
}

#[inline(always)]
fn lanes_at<C: Cpu>(cpu: C, lanes: &[i16], start: usize) -> C::Vector {
    cpu.lanes(lanes[start..].first_chunk().expect("a whole vector"))
}

/// The least that sixteen vectors can cost, from the runs of their upper and lower blocks.
#[inline(always)]
fn least_costs<C: Cpu>(cpu: C, own: &[C::Vector; 4], runs: [&Run; 2], price: i16) -> C::Vector {
    let mut least = cpu.splat(price);
    for (block, own) in own.iter().enumerate() {
        least = least.add_saturating(own.sub(lanes_at(cpu, runs[block / 2], block % 2 * 8)).abs());
    }
    least
}

/// The rows of vectors that are sifted before any of them is tried.
const BATCH: usize = 36;

impl<C: Cpu> Seeker<'_, C> {
    /// The cheapest whole-pixel vector within the bounds. The better `best` is, the less is tried.
    #[inline(always)]
    pub(crate) fn exhaust(&self, boxes: &BoxSums, mut best: Match) -> Match {
        let (cpu, own, windows) = (self.cpu, self.own_sums(), self.reference.luma_windows());
        let (low, high) = (self.bounds.low.pixels(), self.bounds.high.pixels());
        let (usual_x, usual_y) = self.predictor.wide();
        let (stride, origin) = (windows.stride() as u32, self.origin as u32);
        let (origin_x, origin_y) = ((origin % stride) as i32, (origin / stride) as i32);
        for top in (low.1..high.1 + 1).step_by(BATCH) {
            let y_prices: [_; BATCH] = self.prices(top, top..high.1 + 1, usual_y);
            let twos = BATCH.min((high.1 + 1 - top) as usize).div_ceil(2);
            for left in (low.0 & !15..high.0 + 1).step_by(16) {
                let x_prices = self.prices(left, low.0..high.0 + 1, usual_x);
                let budget = cpu.splat(best.cost().min(0xffff) as i16);
                let budgets = budget.sub_saturating(cpu.lanes(&x_prices));
                let (x, y) = ((origin_x + left) as usize, (origin_y + top) as usize);
                let (upper, lower) = (boxes.below(x, y, twos), boxes.below(x, y + 8, twos));

                // No branch here depends on what survives.
                let (mut hopeful, mut words) = ([0_u32; BATCH / 2], 0_u32);
                for two in 0..twos {
                    let even =
                        least_costs(cpu, &own, [&upper[two][0], &lower[two][0]], y_prices[2 * two]);
                    let odd = least_costs(
                        cpu,
                        &own,
                        [&upper[two][1], &lower[two][1]],
                        y_prices[2 * two + 1],
                    );
                    hopeful[two] =
                        budgets.sub_saturating(even).nonzero_bits(budgets.sub_saturating(odd));
                    words |= u32::from(hopeful[two] != 0) << two;
                }
                let start = self.start(left, top);
                while words != 0 {
                    let two = words.trailing_zeros() as usize;
                    let bit = hopeful[two].trailing_zeros() as usize % 32;
                    hopeful[two] &= hopeful[two] - 1;
                    words &= words - u32::from(hopeful[two] == 0);
                    // Each half of a vector gave eight bits to each of the two rows.
                    let (x, y) = (bit & 7 | bit >> 1 & 8, 2 * two + (bit >> 3 & 1));
                    let luma = load_luma(cpu, windows.at(start + y * windows.stride() + x));
                    let cost = self.source.distance(&luma) + (x_prices[x] + y_prices[y]) as u32;
                    if cost < best.cost() {
                        let (x, y) = (left + x as i32, top + y as i32);
                        best = Match::new(cost, Motion { x: 2 * x as i16, y: 2 * y as i16 });
                    }
                }
            }
        }
        best
    }

    /// The prices of the components from `first`. Nothing can afford one that is not allowed.
    #[inline(always)]
    fn prices<const N: usize>(&self, first: i32, allowed: Range<i32>, usual: i32) -> [i16; N] {
        let mut prices = [-1; N];
        for pixel in allowed.start.max(first)..allowed.end.min(first + N as i32) {
            prices[(pixel - first) as usize] = (self.lambda * self.bits(2 * pixel - usual)) as i16;
        }
        prices
    }

    /// The source's four block sums, each in every lane.
    #[inline(always)]
    fn own_sums(&self) -> [C::Vector; 4] {
        let zero = self.cpu.splat(0);
        let mut sum = zero;
        for row in self.source {
            sum = sum.add(row.distances(zero));
        }
        let (lanes, mut sums) = (sum.to_lanes(), [zero; 4]);
        for (sum, lanes) in sums.iter_mut().zip(lanes.as_chunks::<4>().0) {
            *sum = self.cpu.splat(lanes.iter().sum());
        }
        sums
    }
}
