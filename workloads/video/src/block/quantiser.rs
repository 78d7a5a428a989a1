//! Turns coefficients into levels, and levels into what a decoder makes of them.

use std::{array::from_fn, sync::OnceLock};

use super::transform;
use crate::{
    Codec, Kind,
    simd::{Cpu, Vector},
};

/// The largest scale. Past 31 the quantiser stays, and ever larger coefficients are dropped.
pub(crate) const COARSEST: u8 = 124;

/// MPEG's default weights for intra blocks, in the standard's order.
const INTRA_WEIGHTS: [[i16; 8]; 8] = [
    [8, 16, 19, 22, 26, 27, 29, 34],
    [16, 16, 22, 24, 27, 29, 34, 37],
    [19, 22, 26, 27, 29, 34, 34, 38],
    [22, 22, 26, 27, 29, 34, 37, 40],
    [22, 26, 27, 29, 32, 35, 40, 48],
    [26, 27, 29, 32, 35, 40, 48, 58],
    [26, 27, 29, 34, 38, 46, 56, 69],
    [27, 29, 35, 38, 46, 56, 69, 83],
];

type Table = [[i16; 8]; 8];

/// Row 0 holds the DC coefficient, which has rules of its own in an intra block.
type FirstAndOtherRows = [[i16; 8]; 2];

/// Magnitudes here are in sixteenths of a step, where the worth of a bit is the same at any scale.
pub(crate) struct Quantiser {
    /// What the stream calls the quantiser, from 1 to 31.
    pub code: u8,
    pub is_intra: bool,
    /// A block with no more squared error than this is not worth transforming.
    pub(super) idle_energy: u32,
    /// A block is worth coding if its magnitudes exceed their thresholds by more than this in all.
    least_worth: i16,
    /// The largest level that the syntax can hold.
    limit: i16,
    reciprocals: Table,
    thresholds: Table,
    rounding: FirstAndOtherRows,
    /// A level is rebuilt as `(level * slope + intercept) / 8`, made odd where `oddness` is 1.
    slopes: Table,
    intercepts: FirstAndOtherRows,
    oddness: FirstAndOtherRows,
    /// Bounds on the first row's levels.
    floor: [i16; 8],
    ceiling: [i16; 8],
    controls_mismatch: bool,
}

/// The levels of two blocks.
pub(super) struct Quantised<V> {
    pub rows: [V; 8],
    /// Bit `8u + v` is set where a level is not zero.
    pub masks: [u64; 2],
}

impl Quantiser {
    pub(crate) fn get(codec: Codec, kind: Kind, is_intra: bool, scale: u8) -> &'static Self {
        const SCALES: usize = COARSEST as usize + 1;
        static ALL: [OnceLock<Box<Quantiser>>; 18 * SCALES] = [const { OnceLock::new() }; _];
        let family = 6 * codec as usize + 2 * kind as usize + usize::from(is_intra);
        ALL[family * SCALES + usize::from(scale)]
            .get_or_init(|| Box::new(Self::new(codec, kind, is_intra, scale)))
    }

    fn new(codec: Codec, kind: Kind, is_intra: bool, scale: u8) -> Self {
        let code = scale.min(31);
        let q = i16::from(code);
        let is_weighted = is_intra && codec != Codec::H261;
        let is_dc = |u: usize, v: usize| is_intra && u + v == 0;
        let slopes: Table = from_fn(|u| {
            from_fn(|v| match (is_dc(u, v), is_weighted) {
                (true, _) => 64,
                (false, true) => q * INTRA_WEIGHTS[v][u],
                (false, false) => q * 16,
            })
        });
        let rows = |dc: i16, ac: i16| from_fn(|u| from_fn(|v| if is_dc(u, v) { dc } else { ac }));
        let reciprocal = |u: usize, v: usize| {
            // Samples are doubled on their way into the transform.
            let step = 2.0 * transform::gain(u, v) * f64::from(slopes[u][v]) / 8.0;
            (65536.0 * 16.0 / step).round() as u16 as i16
        };
        // Nothing is predicted from a B picture, so its errors cost less. Higher frequencies have
        // longer codes.
        let (lowest, rise, least_worth, idle) = match (is_weighted, is_intra, kind) {
            (true, ..) => (10, 0, 0, 0),
            (_, true, _) => (16, 0, 0, 0),
            (.., Kind::B) => (19, 4, 10, 25),
            _ => (16, 4, 4, 8),
        };
        let threshold = |u: usize, v: usize| {
            let threshold = (lowest + rise * (u + v) as i32 / 8) * i32::from(scale) / i32::from(q);
            if is_dc(u, v) { 0 } else { threshold as i16 - 1 }
        };
        // H.261 has no DC code for black or white.
        let dc_bounds = if codec == Codec::H261 { (-127, 126) } else { (-128, 127) };
        Self {
            code,
            is_intra,
            idle_energy: idle as u32 * u32::from(scale).pow(2),
            least_worth: least_worth as i16,
            limit: [127, 255, 2047][codec as usize],
            reciprocals: from_fn(|u| from_fn(|v| reciprocal(u, v))),
            thresholds: from_fn(|u| from_fn(|v| threshold(u, v))),
            rounding: rows(8, if is_weighted { 7 } else { 0 }),
            slopes,
            intercepts: rows(0, if is_weighted { 0 } else { 8 * q }),
            oddness: rows(0, i16::from(codec != Codec::Mpeg2)),
            floor: rows(dc_bounds.0, i16::MIN)[0],
            ceiling: rows(dc_bounds.1, i16::MAX)[0],
            controls_mismatch: codec == Codec::Mpeg2,
        }
    }

    /// `None` if neither block is worth coding.
    #[inline(always)]
    pub(super) fn quantise<C: Cpu>(
        &self,
        cpu: C,
        coefficients: &[C::Vector; 8],
    ) -> Option<Quantised<C::Vector>> {
        let zero = cpu.splat(0);
        let (mut rows, mut excesses, mut worth) = ([zero; 8], [zero; 8], zero);
        for u in 0..8 {
            rows[u] = coefficients[u].abs().mul_high(cpu.twice(&self.reciprocals[u]));
            excesses[u] = rows[u].sub_saturating(cpu.twice(&self.thresholds[u]));
            worth = worth.add_saturating(excesses[u]);
        }
        let mut wanted = cpu.splat(-1);
        if !self.is_intra {
            let capped = worth.sub(worth.sub_saturating(cpu.splat(255)));
            let worth = capped.dot(cpu.splat(1)).sum_halves_wide();
            wanted = worth.narrow_wide(worth).greater(cpu.splat(self.least_worth));
            if wanted.nonzero_bits(wanted) == 0 {
                return None;
            }
        }
        for u in 0..8 {
            let level = rows[u].add(cpu.twice(&self.rounding[u.min(1)])).shift_right::<4>();
            rows[u] = level.with_sign(excesses[u].and(wanted)).with_sign(coefficients[u]);
        }
        rows[0] = rows[0].max(cpu.twice(&self.floor)).min(cpu.twice(&self.ceiling));
        let mut masks = [0; 2];
        for k in 0..4 {
            let bits = u64::from(rows[2 * k].nonzero_bits(rows[2 * k + 1]));
            masks[0] |= (bits & 0xffff) << (16 * k);
            masks[1] |= (bits >> 16) << (16 * k);
        }
        Some(Quantised { rows, masks })
    }

    /// Whether the syntax can hold every level.
    #[inline(always)]
    pub(super) fn holds<C: Cpu>(&self, cpu: C, levels: &[C::Vector; 8]) -> bool {
        // No coefficient exceeds 2040, and no step but DC's is under twice the quantiser.
        if 2 * i32::from(self.code) * i32::from(self.limit + 1) > 2040 {
            return true;
        }
        let mut largest = levels[0].abs();
        for row in &levels[1..] {
            largest = largest.max(row.abs());
        }
        let excess = largest.sub_saturating(cpu.splat(self.limit));
        excess.nonzero_bits(excess) == 0
    }

    #[inline(always)]
    pub(super) fn rebuild<C: Cpu>(&self, cpu: C, levels: &[C::Vector; 8]) -> [C::Vector; 8] {
        let mut rows = *levels;
        let mut parity = cpu.splat(0);
        for u in 0..8 {
            let eighths = levels[u].abs().mul(cpu.twice(&self.slopes[u]));
            let size = eighths.add(cpu.twice(&self.intercepts[u.min(1)])).shift_right::<3>();
            let odd = cpu.twice(&self.oddness[u.min(1)]);
            let signed = size.sub(odd).or(odd).with_sign(levels[u]);
            rows[u] = signed.max(cpu.splat(-2048)).min(cpu.splat(2047));
            parity = parity.xor(rows[u]);
        }
        if self.controls_mismatch {
            // The last coefficient changes by one if the sum of all is even.
            let sum = parity.dot(cpu.splat(1)).sum_halves_wide();
            let last = cpu.twice(&[0, 0, 0, 0, 0, 0, 0, 1]);
            rows[7] = rows[7].xor(sum.previous_lanes().and(last).xor(last));
        }
        rows
    }
}
