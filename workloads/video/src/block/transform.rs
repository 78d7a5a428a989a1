//! The 8x8 discrete cosine transform and its inverse, on two blocks at once.
//!
//! Samples come as eight vectors, a row each. Coefficients are transposed, which saves turning
//! them twice: vector `u` holds horizontal frequency `u`, and its lane `v` vertical frequency `v`.

use std::f64::consts::{FRAC_1_SQRT_2, SQRT_2};

use crate::simd::{Cpu, Vector};

/// cos(kπ/16).
const COS: [f64; 8] = [
    1.0,
    0.980_785_280_403_230_4,
    0.923_879_532_511_286_7,
    0.831_469_612_302_545_2,
    FRAC_1_SQRT_2,
    0.555_570_233_019_602_2,
    0.382_683_432_365_089_8,
    0.195_090_322_016_128_3,
];

/// How many times too large [`forward`] leaves a coefficient. The quantiser divides it out.
pub(super) fn gain(u: usize, v: usize) -> f64 {
    let along = |k: usize| 2.0 / COS[[4, 1, 2, 3, 4, 3, 2, 1][k]];
    along(u) * along(v)
}

/// Samples from -510 to 510 stay within 16 bits throughout.
#[inline(always)]
pub(super) fn forward<C: Cpu>(cpu: C, rows: [C::Vector; 8]) -> [C::Vector; 8] {
    forward_pass(cpu, transpose(forward_pass(cpu, rows)))
}

/// Each rotation is divided by its cosine, which leaves one multiplication by a tangent.
#[inline(always)]
fn forward_pass<C: Cpu>(cpu: C, x: [C::Vector; 8]) -> [C::Vector; 8] {
    const fn fraction(value: f64) -> i16 {
        (value * 32768.0 + 0.5) as i16
    }
    let tan1 = cpu.splat(const { fraction(COS[7] / COS[1]) });
    let tan2 = cpu.splat(const { fraction(COS[6] / COS[2]) });
    let tan3 = cpu.splat(const { fraction(COS[5] / COS[3]) });
    let cos4 = cpu.splat(const { fraction(COS[4]) });

    let (s0, s1, s2, s3) = (x[0].add(x[7]), x[1].add(x[6]), x[2].add(x[5]), x[3].add(x[4]));
    let (d0, d1, d2, d3) = (x[0].sub(x[7]), x[1].sub(x[6]), x[2].sub(x[5]), x[3].sub(x[4]));
    let (outer, inner, e0, e1) = (s0.add(s3), s1.add(s2), s0.sub(s3), s1.sub(s2));
    let (plus, minus) = (d1.add(d2).mul_round(cos4), d1.sub(d2).mul_round(cos4));
    let (a, b, c, d) = (d0.add(plus), d3.add(minus), d0.sub(plus), d3.sub(minus));
    [
        outer.add(inner),
        a.add(b.mul_round(tan1)),
        e0.add(e1.mul_round(tan2)),
        c.sub(d.mul_round(tan3)),
        outer.sub(inner),
        c.mul_round(tan3).add(d),
        e0.mul_round(tan2).sub(e1),
        a.mul_round(tan1).sub(b),
    ]
}

/// Sums in 32 bits, to meet IEEE 1180: what is predicted from must match what decoders have.
#[inline(always)]
pub(super) fn inverse<C: Cpu>(cpu: C, coefficients: [C::Vector; 8]) -> [C::Vector; 8] {
    inverse_pass::<C, 20>(cpu, transpose(inverse_pass::<C, 11>(cpu, coefficients)))
}

#[inline(always)]
fn inverse_pass<C: Cpu, const SHIFT: i32>(cpu: C, x: [C::Vector; 8]) -> [C::Vector; 8] {
    let (x04, x26) = (x[0].zip16(x[4]), x[2].zip16(x[6]));
    let (x13, x57) = (x[1].zip16(x[3]), x[5].zip16(x[7]));
    let low = inverse_half::<C, SHIFT>(cpu, [x04.0, x26.0, x13.0, x57.0]);
    let high = inverse_half::<C, SHIFT>(cpu, [x04.1, x26.1, x13.1, x57.1]);
    let mut y = x;
    for n in 0..8 {
        y[n] = low[n].narrow_wide(high[n]);
    }
    y
}

#[inline(always)]
fn inverse_half<C: Cpu, const SHIFT: i32>(cpu: C, pairs: [C::Vector; 4]) -> [C::Vector; 8] {
    const fn weight(k: usize) -> i16 {
        (COS[k] * SQRT_2 * 16384.0 + 0.5) as i16
    }
    let [w1, w2, w3, w4, w5, w6, w7] =
        const { [weight(1), weight(2), weight(3), weight(4), weight(5), weight(6), weight(7)] };
    let [x04, x26, x13, x57] = pairs;
    let half = cpu.load(&bytemuck::cast([1_i32 << (SHIFT - 1); 8]));
    let outer = weigh(cpu, x04, w4, w4).add_wide(half);
    let inner = weigh(cpu, x04, w4, -w4).add_wide(half);
    let (e0, e1) = (weigh(cpu, x26, w2, w6), weigh(cpu, x26, w6, -w2));
    let even = [outer.add_wide(e0), inner.add_wide(e1), inner.sub_wide(e1), outer.sub_wide(e0)];
    let odd = [
        weigh(cpu, x13, w1, w3).add_wide(weigh(cpu, x57, w5, w7)),
        weigh(cpu, x13, w3, -w7).add_wide(weigh(cpu, x57, -w1, -w5)),
        weigh(cpu, x13, w5, -w1).add_wide(weigh(cpu, x57, w7, w3)),
        weigh(cpu, x13, w7, -w5).add_wide(weigh(cpu, x57, w3, -w1)),
    ];
    let mut y = [half; 8];
    for n in 0..4 {
        y[n] = even[n].add_wide(odd[n]).shift_right_wide::<SHIFT>();
        y[7 - n] = even[n].sub_wide(odd[n]).shift_right_wide::<SHIFT>();
    }
    y
}

#[inline(always)]
fn weigh<C: Cpu>(cpu: C, pairs: C::Vector, first: i16, second: i16) -> C::Vector {
    pairs.dot(cpu.load(&bytemuck::cast([[first, second]; 8])))
}

#[inline(always)]
fn transpose<V: Vector>(x: [V; 8]) -> [V; 8] {
    let (a, b, c, d) = (x[0].zip16(x[1]), x[2].zip16(x[3]), x[4].zip16(x[5]), x[6].zip16(x[7]));
    let (e, f, g, h) = (a.0.zip32(b.0), a.1.zip32(b.1), c.0.zip32(d.0), c.1.zip32(d.1));
    let (i, j, k, l) = (e.0.zip64(g.0), e.1.zip64(g.1), f.0.zip64(h.0), f.1.zip64(h.1));
    [i.0, i.1, j.0, j.1, k.0, k.1, l.0, l.1]
}

#[cfg(test)]
mod tests {
    use std::{array::from_fn, f64::consts::PI};

    use super::*;
    use crate::simd::portable;

    type Block = [[f64; 8]; 8];

    /// The definition, with coefficients transposed as they are here.
    fn exact(input: &Block, is_forward: bool) -> Block {
        let basis: Block = from_fn(|k| {
            let scale = if k == 0 { FRAC_1_SQRT_2 / 2.0 } else { 0.5 };
            from_fn(|n| scale * ((2 * n + 1) as f64 * k as f64 * PI / 16.0).cos())
        });
        let weight =
            |out: usize, of: usize| if is_forward { basis[out][of] } else { basis[of][out] };
        let pass = |x: &Block| -> Block {
            from_fn(|i| from_fn(|j| (0..8).map(|n| weight(j, n) * x[n][i]).sum()))
        };
        let result = pass(&pass(input));
        from_fn(|i| from_fn(|j| result[j][i]))
    }

    fn ours(input: &Block, is_forward: bool) -> Block {
        let cpu = portable();
        let input = input.map(|row| cpu.twice(&row.map(|value| value as i16)));
        let output = if is_forward { forward(cpu, input) } else { inverse(cpu, input) };
        output.map(|row| from_fn(|lane| row.to_lanes()[lane].into()))
    }

    #[test]
    fn the_inverse_meets_the_limits_of_ieee_1180() {
        const BLOCKS: usize = 10_000;
        let mut random = fastrand::Rng::with_seed(1180);
        for range in [-256..=255, -5..=5, -300..=300] {
            let (mut sums, mut squares) = ([0.0; 64], [0.0; 64]);
            for _ in 0..BLOCKS {
                let samples = from_fn(|_| from_fn(|_| random.i32(range.clone()).into()));
                let coefficients =
                    exact(&samples, true).map(|row| row.map(|c| c.round().clamp(-2048.0, 2047.0)));
                let (wanted, got) = (exact(&coefficients, false), ours(&coefficients, false));
                for i in 0..64 {
                    let clip = |block: &Block| block[i / 8][i % 8].round().clamp(-256.0, 255.0);
                    let error = clip(&got) - clip(&wanted);
                    assert!(error.abs() <= 1.0);
                    sums[i] += error / BLOCKS as f64;
                    squares[i] += error * error / BLOCKS as f64;
                }
            }
            assert!(squares.iter().all(|square| *square <= 0.06), "{squares:?}");
            assert!(squares.iter().sum::<f64>() / 64.0 <= 0.02, "{squares:?}");
            assert!(sums.iter().all(|sum| sum.abs() <= 0.015), "{sums:?}");
            assert!(sums.iter().sum::<f64>().abs() / 64.0 <= 0.0015, "{sums:?}");
        }
    }

    #[test]
    fn the_forward_transform_is_close_even_where_each_coefficient_is_largest() {
        for peak in 0..64 {
            let unit = from_fn(|u| from_fn(|v| f64::from(u * 8 + v == peak)));
            let samples = exact(&unit, false).map(|row| row.map(|sample| 510.0 * sample.signum()));
            let (wanted, got) = (exact(&samples, true), ours(&samples, true));
            for (u, v) in (0..64).map(|i| (i / 8, i % 8)) {
                assert!((got[u][v] / gain(u, v) - wanted[u][v]).abs() < 1.5, "{peak}: {u}, {v}");
            }
        }
    }
}
