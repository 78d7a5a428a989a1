//! Motion vectors, and the searches for them.

mod descent;
mod exhaustive;

use bytemuck::{Pod, Zeroable};

pub(crate) use self::exhaustive::BoxSums;
use crate::{
    Codec, Reference,
    block::{Luma, Samples},
    simd::Cpu,
};

/// In half pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Motion {
    pub x: i16,
    pub y: i16,
}

impl Motion {
    pub(crate) const ZERO: Self = Self { x: 0, y: 0 };

    /// Times `sixteenths / 16`, rounded.
    #[inline(always)]
    pub(crate) fn scaled(self, sixteenths: i32) -> Self {
        let scale = |value: i16| ((i32::from(value) * sixteenths + 8) >> 4) as i16;
        Self { x: scale(self.x), y: scale(self.y) }
    }

    /// Halving rounds towards zero, and H.261 then has whole pixels only.
    #[inline(always)]
    pub(crate) fn for_chroma(self, codec: Codec) -> Self {
        match codec {
            Codec::H261 => Self { x: self.x / 4 * 2, y: self.y / 4 * 2 },
            _ => Self { x: self.x / 2, y: self.y / 2 },
        }
    }

    #[inline(always)]
    pub(crate) fn moved(self, x: i16, y: i16) -> Self {
        Self { x: self.x + x, y: self.y + y }
    }

    #[inline(always)]
    fn wide(self) -> (i32, i32) {
        (self.x.into(), self.y.into())
    }

    /// Rounded down.
    #[inline(always)]
    fn pixels(self) -> (i32, i32) {
        (i32::from(self.x) >> 1, i32::from(self.y) >> 1)
    }
}

/// A vector and its cost in one word, so that the cheaper of two is picked without a branch.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Match(u64);

impl Match {
    #[inline(always)]
    pub(crate) fn new(cost: u32, motion: Motion) -> Self {
        Self(u64::from(cost) << 32 | u64::from(motion.y as u16) << 16 | u64::from(motion.x as u16))
    }

    #[inline(always)]
    pub(crate) fn cost(self) -> u32 {
        (self.0 >> 32) as u32
    }

    #[inline(always)]
    pub(crate) fn motion(self) -> Motion {
        Motion { x: self.0 as i16, y: (self.0 >> 16) as i16 }
    }
}

/// The vectors that are in range and stay within the picture. Its corners are whole pixels.
#[derive(Clone, Copy)]
pub(crate) struct Bounds {
    pub low: Motion,
    pub high: Motion,
}

impl Bounds {
    #[inline(always)]
    pub(crate) fn clamp(self, motion: Motion) -> Motion {
        let Self { low, high } = self;
        Motion { x: motion.x.max(low.x).min(high.x), y: motion.y.max(low.y).min(high.y) }
    }
}

/// One macroblock's search of one reference. A vector costs the sum of absolute luma differences,
/// plus `lambda` for each bit of its code.
#[derive(Clone, Copy)]
pub(crate) struct Seeker<'a, C: Cpu> {
    pub cpu: C,
    pub source: &'a Luma<C::Vector>,
    pub reference: &'a Reference,
    /// The macroblock's first sample in the reference.
    pub origin: usize,
    pub bounds: Bounds,
    pub predictor: Motion,
    pub lambda: u32,
    pub lengths: &'a [u8; 2048],
}

impl<C: Cpu> Seeker<'_, C> {
    #[inline(always)]
    fn bits(&self, difference: i32) -> u32 {
        self.lengths[difference as usize % 2048].into()
    }

    /// What the vector's code costs.
    #[inline(always)]
    pub(crate) fn price(&self, motion: Motion) -> u32 {
        let ((x, y), (usual_x, usual_y)) = (motion.wide(), self.predictor.wide());
        self.lambda * (self.bits(x - usual_x) + self.bits(y - usual_y))
    }

    /// Where a vector of whole pixels lands.
    #[inline(always)]
    fn start(&self, x: i32, y: i32) -> usize {
        self.origin.wrapping_add_signed(y as isize * self.reference.stride as isize + x as isize)
    }

    #[inline(always)]
    pub(crate) fn predict(&self, motion: Motion) -> Luma<C::Vector> {
        self.reference.predict_luma(self.cpu, self.origin, motion)
    }

    /// Tries a vector that is within the bounds, and gives its prediction too.
    #[inline(always)]
    pub(crate) fn assess(&self, motion: Motion) -> (Match, Luma<C::Vector>) {
        let luma = self.predict(motion);
        (Match::new(self.source.distance(&luma) + self.price(motion), motion), luma)
    }
}
