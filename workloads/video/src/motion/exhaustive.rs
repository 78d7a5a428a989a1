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

/// The sum of the 8x8 block at each place in some rows of a reference.
#[derive(Default)]
pub(crate) struct BoxSums {
    /// With the reference's stride.
    sums: Vec<i16>,
    /// The reference's sample at which `sums` starts.
    start: usize,
    stride: usize,
    columns: Vec<i16>,
}

impl BoxSums {
    /// Covers the blocks that lie in these rows of macroblocks.
    #[inline(always)]
    pub(crate) fn cover<C: Cpu>(&mut self, cpu: C, reference: &Reference, rows: Range<usize>) {
        let stride = usize::from(reference.stride);
        (self.start, self.stride) = (16 * rows.start * stride, stride);
        let luma = &reference.luma[self.start..16 * rows.end * stride];
        // The search reads whole vectors, so it looks a little past the last row.
        self.sums.resize(luma.len(), 0);
        self.columns.clear();
        self.columns.resize(stride + 8, 0);
        for (y, row) in luma.chunks_exact(stride).enumerate() {
            for (sum, sample) in self.columns.iter_mut().zip(row) {
                *sum += i16::from(*sample);
            }
            let Some(top) = y.checked_sub(7) else { continue };
            let sums = self.sums[top * stride..][..stride].as_chunks_mut::<16>().0;
            for (sums, columns) in sums.iter_mut().zip(self.columns.windows(23).step_by(16)) {
                let mut sum = cpu.splat(0);
                for x in 0..8 {
                    sum = sum.add(lanes_at(cpu, columns, x));
                }
                *sums = sum.to_lanes();
            }
            for (sum, sample) in self.columns.iter_mut().zip(&luma[top * stride..][..stride]) {
                *sum -= i16::from(*sample);
            }
        }
    }

    /// The least that the sixteen macroblocks from `start` can cost, given the source's sums.
    #[inline(always)]
    fn bounds<C: Cpu>(&self, cpu: C, own: &[C::Vector; 4], start: usize, price: i16) -> C::Vector {
        let start = start - self.start;
        let (top, bottom) =
            (&self.sums[start..start + 24], &self.sums[start + 8 * self.stride..][..24]);
        let mut least = cpu.splat(price);
        for (own, (sums, x)) in own.iter().zip([(top, 0), (top, 8), (bottom, 0), (bottom, 8)]) {
            least = least.add_saturating(own.sub(lanes_at(cpu, sums, x)).abs());
        }
        least
    }
}

#[inline(always)]
fn lanes_at<C: Cpu>(cpu: C, lanes: &[i16], start: usize) -> C::Vector {
    cpu.lanes(lanes[start..].first_chunk().expect("a whole vector"))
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
        for top in (low.1..high.1 + 1).step_by(BATCH) {
            let y_prices: [_; BATCH] = self.prices(top..high.1 + 1, usual_y);
            let height = BATCH.min((high.1 + 1 - top) as usize);
            for left in (low.0..high.0 + 1).step_by(16) {
                let x_prices = self.prices(left..high.0 + 1, usual_x);
                let budget = cpu.splat(best.cost().min(0xffff) as i16);
                let budgets = budget.sub_saturating(cpu.lanes(&x_prices));
                let start = self.start(left, top);

                // Rows share words, so that few branches depend on what survives.
                let mut hopeful = [0_u32; BATCH / 2];
                let pairs = y_prices.as_chunks::<2>().0.iter().zip(&mut hopeful);
                for (pair, (prices, bits)) in pairs.take(height.div_ceil(2)).enumerate() {
                    let first = start + 2 * pair * windows.stride();
                    let even = boxes.bounds(cpu, &own, first, prices[0]);
                    let odd = boxes.bounds(cpu, &own, first + windows.stride(), prices[1]);
                    *bits = budgets.sub_saturating(even).nonzero_bits(budgets.sub_saturating(odd));
                }
                for (word, [first, second]) in hopeful.as_chunks().0.iter().enumerate() {
                    let mut bits = u64::from(*first) | u64::from(*second) << 32;
                    while bits != 0 {
                        let bit = bits.trailing_zeros() as usize % 64;
                        bits &= bits - 1;
                        // Each half of a vector gave eight bits to each of two rows.
                        let (x, y) =
                            (bit & 7 | bit >> 1 & 8, 4 * word + (bit >> 3 & 1 | bit >> 4 & 2));
                        let luma = load_luma(cpu, windows.at(start + y * windows.stride() + x));
                        let cost = self.source.distance(&luma) + (x_prices[x] + y_prices[y]) as u32;
                        if cost < best.cost() {
                            let (x, y) = (left + x as i32, top + y as i32);
                            best = Match::new(cost, Motion { x: 2 * x as i16, y: 2 * y as i16 });
                        }
                    }
                }
            }
        }
        best
    }

    /// The prices of these components, and after them a price that nothing can afford.
    #[inline(always)]
    fn prices<const N: usize>(&self, pixels: Range<i32>, usual: i32) -> [i16; N] {
        let mut prices = [-1; N];
        for (price, pixel) in prices.iter_mut().zip(pixels) {
            *price = (self.lambda * self.bits(2 * pixel - usual)) as i16;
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
