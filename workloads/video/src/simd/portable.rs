//! The vector operations on what every CPU of the target has: SSE2, NEON, or plain integers.

use bytemuck::cast;
use fearless_simd::{i16x8, i32x4, prelude::*, u8x16, u16x8, u64x2};

use super::{Cpu, Vector};

pub(crate) fn portable() -> impl Cpu {
    #[cfg(target_arch = "x86_64")]
    let simd = fearless_simd::Level::baseline().as_sse2().expect("x86-64 has SSE2");
    #[cfg(target_arch = "aarch64")]
    let simd = fearless_simd::Level::baseline().as_neon().expect("AArch64 has NEON");
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let simd = fearless_simd::Fallback::new();
    Portable(simd)
}

#[derive(Clone, Copy)]
struct Portable<S>(S);

#[derive(Clone, Copy)]
struct Halves<S: Simd>([u8x16<S>; 2]);

impl<S: Simd> Cpu for Portable<S> {
    type Vector = Halves<S>;

    #[inline(never)]
    fn apart<R>(self, work: impl FnOnce() -> R) -> R {
        work()
    }

    #[inline(always)]
    fn load(self, bytes: &[u8; 32]) -> Halves<S> {
        let [low, high] = bytemuck::cast_ref(bytes);
        self.halves(low, high)
    }

    #[inline(always)]
    fn halves(self, low: &[u8; 16], high: &[u8; 16]) -> Halves<S> {
        Halves([u8x16::load_array_ref(self.0, low), u8x16::load_array_ref(self.0, high)])
    }

    #[inline(always)]
    fn quarters(self, [a, b, c, d]: [&[u8; 8]; 4]) -> Halves<S> {
        self.load(&cast([*a, *b, *c, *d]))
    }

    #[inline(always)]
    fn splat(self, lane: i16) -> Halves<S> {
        Halves([i16x8::splat(self.0, lane).bitcast(); 2])
    }
}

/// Applies an expression to the low halves and to the high, read as vectors of this type.
macro_rules! each_half {
    ($lanes:ident, $($name:ident = $vector:ident),* => $result:expr) => {
        Halves([
            { $(let $name: $lanes<S> = $vector.0[0].bitcast();)* $result.bitcast() },
            { $(let $name: $lanes<S> = $vector.0[1].bitcast();)* $result.bitcast() },
        ])
    };
}

macro_rules! binary {
    ($($name:ident: $lanes:ident |$a:ident, $b:ident| $result:expr,)*) => {$(
        #[inline(always)]
        fn $name(self, other: Self) -> Self {
            each_half!($lanes, $a = self, $b = other => $result)
        }
    )*};
}

macro_rules! zips {
    ($($name:ident: $lanes:ident,)*) => {$(
        #[inline(always)]
        fn $name(self, other: Self) -> (Self, Self) {
            let low = each_half!($lanes, a = self, b = other => a.zip_low(b));
            (low, each_half!($lanes, a = self, b = other => a.zip_high(b)))
        }
    )*};
}

impl<S: Simd> Vector for Halves<S> {
    binary! {
        add: i16x8 |a, b| a + b,
        sub: i16x8 |a, b| a - b,
        min: i16x8 |a, b| a.min(b),
        max: i16x8 |a, b| a.max(b),
        and: i16x8 |a, b| a & b,
        or: i16x8 |a, b| a | b,
        xor: i16x8 |a, b| a ^ b,
        greater: i16x8 |a, b| a.simd_gt(b).to_vector(),
        with_sign: i16x8 |a, b| a * b.max(-1).min(1),
        add_saturating: u16x8 |a, b| a.saturating_add(b),
        sub_saturating: u16x8 |a, b| a.saturating_sub(b),
        mul: i16x8 |a, b| a * b,
        mul_high: u16x8 |a, b| {
            let (low, high) = a.widening_mul(b);
            (low >> 16).narrow(high >> 16)
        },
        mul_round: i16x8 |a, b| {
            let (low, high) = a.widening_mul(b);
            ((low + (1 << 14)) >> 15).saturating_narrow((high + (1 << 14)) >> 15)
        },
        dot: i16x8 |a, b| a.pairwise_dot_product(b),
        add_wide: i32x4 |a, b| a + b,
        sub_wide: i32x4 |a, b| a - b,
        narrow_wide: i32x4 |a, b| a.saturating_narrow(b),
        narrow_to_bytes: i16x8 |a, b| {
            a.max(0).cast_unsigned().saturating_narrow(b.max(0).cast_unsigned())
        },
        average: u8x16 |a, b| (a | b) - ((a ^ b) >> 1),
        distances: u8x16 |a, b| (a.max(b) - a.min(b)).pairwise_widening_add(),
    }

    zips! {
        zip8: u8x16,
        zip16: i16x8,
        zip32: i32x4,
        zip64: u64x2,
    }

    #[inline(always)]
    fn bytes(self) -> [u8; 32] {
        cast([self.0[0].to_array(), self.0[1].to_array()])
    }

    #[inline(always)]
    fn abs(self) -> Self {
        each_half!(i16x8, a = self => a.abs())
    }

    #[inline(always)]
    fn shift_right<const BITS: i32>(self) -> Self {
        each_half!(u16x8, a = self => a >> BITS as u32)
    }

    #[inline(always)]
    fn shift_right_wide<const BITS: i32>(self) -> Self {
        each_half!(i32x4, a = self => a >> BITS as u32)
    }

    #[inline(always)]
    fn previous_lanes(self) -> Self {
        each_half!(i16x8, a = self => a.shift_elements_right::<1>(0))
    }

    #[inline(always)]
    fn next_lanes(self) -> Self {
        each_half!(i16x8, a = self => a.shift_elements_left::<1>(0))
    }

    #[inline(always)]
    fn separate_bytes(self) -> Self {
        Self(self.0[0].deinterleave(self.0[1]).into())
    }

    #[inline(always)]
    fn mingle_bytes(self) -> Self {
        Self(self.0[0].interleave(self.0[1]).into())
    }

    #[inline(always)]
    fn nonzero_bits(self, other: Self) -> u32 {
        let Self([low, high]) = each_half!(i16x8, a = self, b = other => a.saturating_narrow(b));
        !(low.simd_eq(0).to_bitmask() | high.simd_eq(0).to_bitmask() << 16) as u32
    }

    #[inline(always)]
    fn doubled_differences(self) -> Self {
        each_half!(u16x8, a = self => ((a & 0xff) - (a >> 8)) << 1)
    }

    #[inline(always)]
    fn total(self) -> u32 {
        let (low, high): (u16x8<S>, u16x8<S>) = (self.0[0].bitcast(), self.0[1].bitcast());
        (low + high).reduce_sum().into()
    }
}
