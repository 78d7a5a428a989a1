//! Sums the heights of rectangles under 1 / (1 + x²), with the same result on every machine.
//!
//! Floating-point addition depends on its order, so the order is fixed within a block: eight
//! lanes whatever the hardware's width, and no fused multiply-add, which older CPUs lack. Each
//! block's sum then becomes an integer, and integers add up the same in any order.

use std::ops::Range;

use fearless_simd::{Level, dispatch, f64x8, prelude::*};

/// The rectangles in a block, which is the unit of work.
const BLOCK: u64 = 1 << 14;
const LANES: u64 = 8;
/// The rectangles that share one vector division.
const STEP: u64 = 8 * LANES;
/// 1 in fixed point. No height is below a half, so this keeps every bit of any sum of them.
const ONE: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;

pub(crate) fn block_count(intervals: u64) -> u64 {
    intervals.div_ceil(BLOCK)
}

/// The total height, in fixed point, of the rectangles in `blocks`.
pub(crate) fn sum(intervals: u64, blocks: Range<u64>) -> u128 {
    dispatch!(Level::new(), simd => sum_with(simd, intervals, blocks))
}

/// Four times the mean height, rounded once.
pub(crate) fn pi_from(total: u128, intervals: u64) -> f64 {
    // As many as fit: the total is below 2^50 * 2^53.
    const EXTRA_BITS: u32 = 24;
    let mean = (total << EXTRA_BITS) / u128::from(intervals);
    4.0 * mean as f64 / (ONE * f64::from(1 << EXTRA_BITS))
}

// Everything below is inlined, so that it is compiled for the instruction set that was picked.

#[inline(always)]
fn sum_with<S: Simd>(simd: S, intervals: u64, blocks: Range<u64>) -> u128 {
    let midpoint = |rectangle: u64| (rectangle as f64 + 0.5) / intervals as f64;
    let mut total = 0;
    for first in blocks.map(|block| block * BLOCK) {
        if first + BLOCK <= intervals {
            total += (whole_block(simd, midpoint(first), 1.0 / intervals as f64) * ONE) as u128;
        } else {
            for x in (first..intervals).map(midpoint) {
                total += u128::from((1.0 / (1.0 + x * x) * ONE) as u64);
            }
        }
    }
    total
}

#[inline(always)]
fn whole_block<S: Simd>(simd: S, first_x: f64, width: f64) -> f64 {
    let mut numbers = f64x8::from_fn(simd, |lane| lane as f64);
    let mut sums = f64x8::splat(simd, 0.0);
    let stride = LANES as f64 * width;
    for _ in 0..BLOCK / STEP {
        // From the block's start each time: adding up widths would add up their rounding errors.
        let x = numbers * width + first_x;
        let low = Fraction::pair(x, stride, 0.0).plus(Fraction::pair(x, stride, 2.0));
        let high = Fraction::pair(x, stride, 4.0).plus(Fraction::pair(x, stride, 6.0));
        let all = low.plus(high);
        sums += all.above / all.below;
        numbers += STEP as f64;
    }
    let [a, b, c, d, e, f, g, h] = <[f64; 8]>::from(sums);
    ((a + b) + (c + d)) + ((e + f) + (g + h))
}

/// Heights are added as fractions, because a division costs as much as ten multiplications.
#[derive(Clone, Copy)]
struct Fraction<S: Simd> {
    above: f64x8<S>,
    below: f64x8<S>,
}

impl<S: Simd> Fraction<S> {
    /// The heights at `skip` and `skip + 1` strides past `x`.
    #[inline(always)]
    fn pair(x: f64x8<S>, stride: f64, skip: f64) -> Self {
        let (left, right) = (x + skip * stride, x + (skip + 1.0) * stride);
        let (left, right) = (left * left + 1.0, right * right + 1.0);
        Self { above: left + right, below: left * right }
    }

    #[inline(always)]
    fn plus(self, other: Self) -> Self {
        Self {
            above: self.above * other.below + other.above * self.below,
            below: self.below * other.below,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::f64::consts::PI;

    use super::*;
    use crate::MAX_INTERVALS;

    fn pi(intervals: u64) -> f64 {
        pi_from(sum(intervals, 0..block_count(intervals)), intervals)
    }

    #[test]
    fn the_error_is_that_of_the_midpoint_rule() {
        assert_eq!(pi(1), 3.2);
        for intervals in [1000, BLOCK - 1, BLOCK, BLOCK + 1, 100_003, 3_000_000] {
            let expected = PI + 1.0 / (12.0 * (intervals as f64).powi(2));
            assert!((pi(intervals) - expected).abs() < 1e-15, "{intervals}");
        }
    }

    #[test]
    fn many_intervals_give_every_digit() {
        assert_eq!(pi(100_000_007), PI);
    }

    #[test]
    fn the_largest_total_does_not_overflow() {
        assert_eq!(pi_from(u128::from(MAX_INTERVALS) * ONE as u128, MAX_INTERVALS), 4.0);
    }

    #[test]
    fn every_instruction_set_gives_the_same_bits() {
        const INTERVALS: u64 = 1_000_003;
        const TOTAL: u128 = 7_074_258_974_741_884_111_384;
        let best = Level::new();
        #[allow(unused_mut)]
        let mut levels = vec![best, Level::baseline()];
        #[cfg(target_arch = "x86_64")]
        levels.extend(
            best.as_sse4_2().map(Level::Sse4_2).into_iter().chain(best.as_avx2().map(Level::Avx2)),
        );
        for level in levels {
            let blocks = 0..block_count(INTERVALS);
            assert_eq!(dispatch!(level, simd => sum_with(simd, INTERVALS, blocks)), TOTAL);
        }
    }
}
