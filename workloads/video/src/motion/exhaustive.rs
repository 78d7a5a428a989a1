//! The full search, by successive elimination.
//!
//! Two blocks differ by at least the difference of their sums. That bound, over a macroblock's four
//! 8x8 blocks, takes a few instructions for sixteen vectors, and rules out nearly all of them.

use std::ops::Range;

use super::{Match, Motion, Seeker};
use crate::{
    Reference,
    simd::{Cpu, Vector},
};

/// The sum of the 8x8 block at each place in some rows of a reference.
#[derive(Default)]
pub(crate) struct BoxSums {
    /// With the reference's stride.
    sums: Vec<i16>,
    /// The reference's sample at which `sums` starts.
    start: usize,
    columns: Vec<i16>,
}

impl BoxSums {
    /// Covers the blocks that lie in these rows of macroblocks.
    #[inline(always)]
    pub(crate) fn cover<C: Cpu>(&mut self, cpu: C, reference: &Reference, rows: Range<usize>) {
        let stride = usize::from(reference.stride);
        self.start = 16 * rows.start * stride;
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
}

#[inline(always)]
fn lanes_at<C: Cpu>(cpu: C, lanes: &[i16], start: usize) -> C::Vector {
    cpu.lanes(lanes[start..].first_chunk().expect("a whole vector"))
}

impl<C: Cpu> Seeker<'_, C> {
    /// The cheapest whole-pixel vector within the bounds. The better `best` is, the less is tried.
    #[inline(always)]
    pub(crate) fn exhaust(&self, boxes: &BoxSums, mut best: Match) -> Match {
        let (cpu, stride) = (self.cpu, usize::from(self.reference.stride));
        let (low, high) = (self.bounds.low, self.bounds.high);
        let own = self.own_sums();
        let corner = isize::from(low.y >> 1) * stride as isize + isize::from(low.x >> 1);
        let corner = self.origin.wrapping_add_signed(corner) - boxes.start;
        let mut left = low.x;
        while left <= high.x {
            // A lane past the bounds has a price that nothing can afford.
            let mut prices = [-1; 16];
            for (x, price) in (left..=high.x).step_by(2).zip(&mut prices) {
                *price = self.price_of(x - self.predictor.x) as i16;
            }
            let prices = cpu.lanes(&prices);
            let mut start = corner + (left - low.x) as usize / 2;
            let mut y = low.y;
            while y <= high.y {
                let (top, bottom) =
                    (&boxes.sums[start..][..24], &boxes.sums[start + 8 * stride..][..24]);
                let above = lanes_at(cpu, top, 0)
                    .sub(own[0])
                    .abs()
                    .add(lanes_at(cpu, top, 8).sub(own[1]).abs());
                let below = lanes_at(cpu, bottom, 0)
                    .sub(own[2])
                    .abs()
                    .add(lanes_at(cpu, bottom, 8).sub(own[3]).abs());
                let least = above.add(below).add_saturating(prices);
                let budget = best.cost().saturating_sub(self.price_of(y - self.predictor.y));
                let slack = cpu.splat(budget.min(0xffff) as i16).sub_saturating(least);
                let bits = slack.nonzero_bits(cpu.splat(0));
                let mut hopeful = bits & 0xff | bits >> 8;
                while hopeful != 0 {
                    let x = left + 2 * hopeful.trailing_zeros() as i16;
                    hopeful &= hopeful - 1;
                    best = best.min(self.probe(Motion { x, y }));
                }
                (start, y) = (start + stride, y + 2);
            }
            left += 32;
        }
        best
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
