//! Keeps the colours of clear pixels out of linear filters.
//!
//! Each function works on the first `len` samples of [rows](super::floats::Rows), and on to the end
//! of a vector. For an image with no alpha it does nothing.

use fearless_simd::prelude::*;

use crate::Shape;

/// Evaluates `$work` for each vector of `$row`, which starts at `$at`, and stores the result there.
macro_rules! each_vector {
    ($row:ident, $len:ident, $image:ident, |$pixels:ident, $at:ident| $work:expr) => {
        if $image.channels.has_alpha() {
            vectorised!(simd => {
                let $pixels = Pixels::new(simd, $image);
                for $at in (0..$len).step_by($pixels.lanes()) {
                    let vector = $work;
                    vector.store_slice(&mut $row[$at..][..$pixels.lanes()]);
                }
            })
        }
    };
}

/// How whole pixels lie in a vector.
struct Pixels<S: Simd> {
    simd: S,
    white: f32,
    /// For each byte, the same byte of its pixel's alpha.
    alpha_bytes: S::u8s,
    is_alpha: S::mask32s,
}

impl<S: Simd> Pixels<S> {
    #[inline(always)]
    fn new(simd: S, image: Shape) -> Self {
        // A pixel has 2 or 4 samples, so its last has these bits set in its place.
        let last = image.channels.count() - 1;
        let places = S::u32s::from_fn(simd, |lane| (lane & last) as u32);
        Self {
            simd,
            white: image.depth.white().into(),
            alpha_bytes: S::u8s::from_fn(simd, |byte| ((byte % 16) | (last << 2)) as u8),
            is_alpha: places.simd_eq(last as u32),
        }
    }

    #[inline(always)]
    fn lanes(&self) -> usize {
        S::f32s::LEN
    }

    /// The samples from `at`, and for each its pixel's alpha.
    #[inline(always)]
    fn read(&self, row: &[f32], at: usize) -> (S::f32s, S::f32s) {
        let samples = S::f32s::from_slice(self.simd, &row[at..][..self.lanes()]);
        (samples, samples.swizzle_dyn_within_blocks(self.alpha_bytes))
    }

    #[inline(always)]
    fn join(&self, colours: S::f32s, alpha: S::f32s) -> S::f32s {
        self.is_alpha.select(alpha, colours)
    }

    /// What turns premultiplied colours back. A pixel that will be stored as clear becomes black.
    #[inline(always)]
    fn gain(&self, alpha: S::f32s) -> S::f32s {
        let (white, zero) = (S::f32s::splat(self.simd, self.white), S::f32s::splat(self.simd, 0.0));
        alpha.simd_gt(0.5).select(white / alpha, zero)
    }
}

pub(super) fn premultiply(row: &mut [f32], len: usize, image: Shape) {
    each_vector!(row, len, image, |pixels, at| {
        let (samples, alpha) = pixels.read(row, at);
        pixels.join(samples * (alpha * (1.0 / pixels.white)), alpha)
    });
}

pub(super) fn unpremultiply(row: &mut [f32], len: usize, image: Shape) {
    each_vector!(row, len, image, |pixels, at| {
        let (samples, alpha) = pixels.read(row, at);
        pixels.join(samples * pixels.gain(alpha), alpha)
    });
}

/// Turns the sums of a kernel with negative weights into straight colours, under the alpha of the
/// pixels at the kernel's centre. Such a kernel would wreck alpha, or erase it.
///
/// As far as a neighbour is clear, the centre's own colour stands in for it, so the outline of a
/// shape is no edge. `total` is the sum of the weights.
pub(super) fn keep(sums: &mut [f32], centres: &[f32], total: f32, len: usize, image: Shape) {
    each_vector!(sums, len, image, |pixels, at| {
        let ((sum, sum_alpha), (centre, alpha)) = (pixels.read(sums, at), pixels.read(centres, at));
        let gain = pixels.gain(alpha);
        let excess = sum_alpha * gain * (1.0 / pixels.white) - total;
        pixels.join((sum - centre * excess) * gain, alpha)
    });
}

/// Sets the alpha of `row` to that of `from`.
pub(super) fn copy(row: &mut [f32], from: &[f32], len: usize, image: Shape) {
    each_vector!(row, len, image, |pixels, at| {
        pixels.join(pixels.read(row, at).0, pixels.read(from, at).0)
    });
}
