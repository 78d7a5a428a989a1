//! A macroblock's samples, held in vectors.

use crate::simd::{Cpu, Vector};

/// Vector `r` holds rows `r` and `r + 8`.
pub(crate) type Luma<V> = [V; 8];

/// Two 8x8 blocks, one in each half. Vector `k` holds rows `2k` and `2k + 1`.
pub(crate) type Pair<V> = [V; 4];

/// The left luma blocks, the right luma blocks, and Cb with Cr.
#[derive(Clone, Copy)]
pub(crate) struct Pixels<V>(pub [Pair<V>; 3]);

/// What can be done alike to a [`Luma`] and a [`Pair`].
pub(crate) trait Samples<V>: Copy {
    fn average(&self, other: &Self) -> Self;
    /// The sum of absolute differences.
    fn distance(&self, other: &Self) -> u32;
}

impl<V: Vector, const N: usize> Samples<V> for [V; N] {
    #[inline(always)]
    fn average(&self, other: &Self) -> Self {
        let mut average = *self;
        for i in 0..N {
            average[i] = self[i].average(other[i]);
        }
        average
    }

    #[inline(always)]
    fn distance(&self, other: &Self) -> u32 {
        let mut sum = self[0].distances(other[0]);
        for i in 1..N {
            sum = sum.add(self[i].distances(other[i]));
        }
        sum.total()
    }
}

/// `(a + b + c + d + 2) / 4`. Averaging twice rounds up twice, and the low bits tell when.
#[inline(always)]
pub(crate) fn diagonal_average<C: Cpu>(cpu: C, [a, b, c, d]: [C::Vector; 4]) -> C::Vector {
    let (top, bottom) = (a.average(b), c.average(d));
    let excess = a.xor(b).or(c.xor(d)).and(top.xor(bottom)).and(cpu.splat(0x0101));
    // A byte with an excess is at least 1, so nothing is borrowed from its neighbour.
    top.average(bottom).sub(excess)
}

#[inline(always)]
pub(crate) fn load_luma<C: Cpu>(cpu: C, rows: [&[u8; 16]; 16]) -> Luma<C::Vector> {
    let mut luma = [cpu.splat(0); 8];
    for (r, vector) in luma.iter_mut().enumerate() {
        *vector = cpu.halves(rows[r], rows[r + 8]);
    }
    luma
}

#[inline(always)]
pub(crate) fn load_pair<C: Cpu>(
    cpu: C,
    first: [&[u8; 8]; 8],
    second: [&[u8; 8]; 8],
) -> Pair<C::Vector> {
    let mut pair = [cpu.splat(0); 4];
    for (k, vector) in pair.iter_mut().enumerate() {
        *vector = cpu.quarters([first[2 * k], first[2 * k + 1], second[2 * k], second[2 * k + 1]]);
    }
    pair
}

/// The distance of luma from its own mean, which is about what intra coding must express.
#[inline(always)]
pub(crate) fn deviation<C: Cpu>(cpu: C, luma: &Luma<C::Vector>) -> u32 {
    let mean = (luma.distance(&[cpu.splat(0); 8]) + 128) / 256;
    luma.distance(&[cpu.splat((mean * 0x0101) as i16); 8])
}

impl<V: Vector> Pixels<V> {
    #[inline(always)]
    pub(crate) fn new(luma: &Luma<V>, chroma: Pair<V>) -> Self {
        let mut pairs = [chroma; 3];
        for k in 0..4 {
            (pairs[0][k], pairs[1][k]) = luma[2 * k].zip64(luma[2 * k + 1]);
        }
        Self(pairs)
    }

    #[inline(always)]
    pub(crate) fn luma_rows(&self) -> [[u8; 16]; 16] {
        let mut rows = [[0; 16]; 16];
        for k in 0..4 {
            let (even, odd) = self.0[0][k].zip64(self.0[1][k]);
            [rows[2 * k], rows[2 * k + 8]] = bytemuck::cast(even.bytes());
            [rows[2 * k + 1], rows[2 * k + 9]] = bytemuck::cast(odd.bytes());
        }
        rows
    }

    /// Cb and Cr take turns.
    #[inline(always)]
    pub(crate) fn chroma_rows(&self) -> [[u8; 16]; 8] {
        let mut rows = [[0; 16]; 8];
        for k in 0..4 {
            [rows[2 * k], rows[2 * k + 1]] = bytemuck::cast(self.0[2][k].mingle_bytes().bytes());
        }
        rows
    }

    /// The distance between the luma blocks.
    #[inline(always)]
    pub(crate) fn distance(&self, other: &Self) -> u32 {
        self.0[0].distance(&other.0[0]) + self.0[1].distance(&other.0[1])
    }

    /// H.261's loop filter: 1/4, 1/2, 1/4 along each axis, except across a block's edge.
    #[inline(always)]
    pub(crate) fn filtered<C: Cpu<Vector = V>>(&self, cpu: C) -> Self {
        let (zero, half) = (cpu.splat(0), cpu.splat(8));
        let inside = cpu.twice(&[0, -1, -1, -1, -1, -1, -1, 0]);
        let own_weight = cpu.twice(&[4, 2, 2, 2, 2, 2, 2, 4]);
        let mut filtered = *self;
        for pair in &mut filtered.0 {
            let mut rows = [zero; 8];
            for k in 0..4 {
                (rows[2 * k], rows[2 * k + 1]) = pair[k].zip8(zero);
            }
            let mut smooth = rows;
            for r in 0..8 {
                let twice = rows[r].add(rows[r]);
                let around = if r == 0 || r == 7 { twice } else { rows[r - 1].add(rows[r + 1]) };
                let row = twice.add(around);
                let beside = row.previous_lanes().add(row.next_lanes()).and(inside);
                smooth[r] = row.mul(own_weight).add(beside).add(half).shift_right::<4>();
            }
            for k in 0..4 {
                pair[k] = smooth[2 * k].narrow_to_bytes(smooth[2 * k + 1]);
            }
        }
        filtered
    }
}
