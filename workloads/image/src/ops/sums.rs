//! Weighted sums of shifted rows: the inner loop of every linear filter.

use fearless_simd::prelude::*;

/// Rows are summed in runs of this many samples, a multiple of what any instruction set takes.
pub(super) const RUN: usize = 64;
/// The vectors in flight, which hide the latency of addition.
const UNROLL: usize = 4;

/// One term of a sum.
pub(super) trait Term: Copy {
    fn at<S: Simd>(self, simd: S, samples: &[f32]) -> [S::f32s; UNROLL];
}

/// The sample at an offset, weighted.
#[derive(Clone, Copy)]
pub(super) struct Tap(pub usize, pub f32);

/// The samples at two offsets, under one weight, which halves a symmetric filter's multiplications.
#[derive(Clone, Copy)]
pub(super) struct Pair(pub usize, pub usize, pub f32);

impl Term for Tap {
    #[inline(always)]
    fn at<S: Simd>(self, simd: S, samples: &[f32]) -> [S::f32s; UNROLL] {
        let Self(offset, weight) = self;
        let [a, b, c, d] = vectors(simd, &samples[offset..]);
        [a * weight, b * weight, c * weight, d * weight]
    }
}

impl Term for Pair {
    #[inline(always)]
    fn at<S: Simd>(self, simd: S, samples: &[f32]) -> [S::f32s; UNROLL] {
        let Self(first, second, weight) = self;
        let [a, b, c, d] =
            add::<S>(vectors(simd, &samples[first..]), vectors(simd, &samples[second..]));
        [a * weight, b * weight, c * weight, d * weight]
    }
}

#[inline(always)]
fn vectors<S: Simd>(simd: S, samples: &[f32]) -> [S::f32s; UNROLL] {
    let lanes = S::f32s::LEN;
    let samples = &samples[..UNROLL * lanes];
    let mut vectors = [S::f32s::splat(simd, 0.0); UNROLL];
    for (index, vector) in vectors.iter_mut().enumerate() {
        *vector = S::f32s::from_slice(simd, &samples[index * lanes..][..lanes]);
    }
    vectors
}

#[inline(always)]
fn add<S: Simd>(a: [S::f32s; UNROLL], b: [S::f32s; UNROLL]) -> [S::f32s; UNROLL] {
    [a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3]]
}

/// Sets each of the first `len` samples of `output` to the sum of `terms` at its own position.
pub(super) fn sum<T: Term>(samples: &[f32], terms: &[T], output: &mut [f32], len: usize) {
    sum_rows(samples, terms, terms.len(), output, 0, len);
}

/// The same for several rows of `output`, each with `count` terms of its own. They are done
/// together, a strip at a time, so that the samples they share stay in the nearest cache.
pub(super) fn sum_rows<T: Term>(
    samples: &[f32],
    terms: &[T],
    count: usize,
    output: &mut [f32],
    stride: usize,
    len: usize,
) {
    vectorised!(simd => sum_with(simd, samples, terms.chunks_exact(count), output, stride, len));
}

#[inline(always)]
fn sum_with<S: Simd, T: Term>(
    simd: S,
    samples: &[f32],
    rows: std::slice::ChunksExact<T>,
    output: &mut [f32],
    stride: usize,
    len: usize,
) {
    let lanes = S::f32s::LEN;
    for start in (0..len).step_by(UNROLL * lanes) {
        let samples = &samples[start..];
        for (row, terms) in rows.clone().enumerate() {
            let mut sums = terms[0].at(simd, samples);
            for term in &terms[1..] {
                sums = add::<S>(sums, term.at(simd, samples));
            }
            let output = &mut output[row * stride + start..][..UNROLL * lanes];
            for (index, sum) in sums.iter().enumerate() {
                sum.store_slice(&mut output[index * lanes..][..lanes]);
            }
        }
    }
}
