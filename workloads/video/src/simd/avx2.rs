//! The vector operations on AVX2.
#![allow(unsafe_code)]

use std::arch::x86_64::*;

use bytemuck::cast;

use super::{Cpu, Vector};

/// Exists only on a CPU that has all of x86-64-v3.
#[derive(Clone, Copy)]
pub(crate) struct Avx2(());

/// Made only by an [`Avx2`], so it carries the same proof.
#[derive(Clone, Copy)]
pub(crate) struct Ymm(__m256i);

impl Avx2 {
    pub(crate) fn detect() -> Option<Self> {
        fearless_simd::Level::new().as_avx2().map(|_| Self(()))
    }
}

/// For intrinsics that touch no memory, in a method of [`Avx2`] or [`Ymm`].
macro_rules! proven {
    ($call:expr) => {
        // SAFETY: these intrinsics need only AVX2, which the method's receiver proves.
        unsafe { $call }
    };
}

impl Cpu for Avx2 {
    type Vector = Ymm;

    #[inline(always)]
    fn apart<R>(self, work: impl FnOnce() -> R) -> R {
        #[inline(never)]
        #[target_feature(enable = "avx2,bmi1,bmi2,lzcnt,movbe,popcnt")]
        fn enabled<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: all of those features are in x86-64-v3, which `self` proves.
        unsafe { enabled(work) }
    }

    #[inline(always)]
    fn load(self, bytes: &[u8; 32]) -> Ymm {
        Ymm(cast(*bytes))
    }

    #[inline(always)]
    fn halves(self, low: &[u8; 16], high: &[u8; 16]) -> Ymm {
        Ymm(proven!(_mm256_set_m128i(cast(*high), cast(*low))))
    }

    #[inline(always)]
    fn quarters(self, [a, b, c, d]: [&[u8; 8]; 4]) -> Ymm {
        Ymm(proven!(_mm256_setr_epi64x(cast(*a), cast(*b), cast(*c), cast(*d))))
    }

    #[inline(always)]
    fn splat(self, lane: i16) -> Ymm {
        Ymm(proven!(_mm256_set1_epi16(lane)))
    }

    #[inline(always)]
    fn prefetch(self, bytes: &[u8], index: usize) {
        // SAFETY: a prefetch of any address is harmless.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(bytes.as_ptr().wrapping_add(index).cast()) }
    }
}

macro_rules! binary {
    ($($name:ident: $intrinsic:ident,)*) => {$(
        #[inline(always)]
        fn $name(self, other: Self) -> Self {
            Self(proven!($intrinsic(self.0, other.0)))
        }
    )*};
}

macro_rules! zips {
    ($($name:ident: $low:ident $high:ident,)*) => {$(
        #[inline(always)]
        fn $name(self, other: Self) -> (Self, Self) {
            proven!((Self($low(self.0, other.0)), Self($high(self.0, other.0))))
        }
    )*};
}

impl Vector for Ymm {
    binary! {
        add: _mm256_add_epi16,
        sub: _mm256_sub_epi16,
        min: _mm256_min_epi16,
        max: _mm256_max_epi16,
        and: _mm256_and_si256,
        or: _mm256_or_si256,
        xor: _mm256_xor_si256,
        greater: _mm256_cmpgt_epi16,
        with_sign: _mm256_sign_epi16,
        add_saturating: _mm256_adds_epu16,
        sub_saturating: _mm256_subs_epu16,
        mul: _mm256_mullo_epi16,
        mul_high: _mm256_mulhi_epu16,
        mul_round: _mm256_mulhrs_epi16,
        dot: _mm256_madd_epi16,
        add_wide: _mm256_add_epi32,
        sub_wide: _mm256_sub_epi32,
        narrow_wide: _mm256_packs_epi32,
        narrow_to_bytes: _mm256_packus_epi16,
        average: _mm256_avg_epu8,
        distances: _mm256_sad_epu8,
    }

    zips! {
        zip8: _mm256_unpacklo_epi8 _mm256_unpackhi_epi8,
        zip16: _mm256_unpacklo_epi16 _mm256_unpackhi_epi16,
        zip32: _mm256_unpacklo_epi32 _mm256_unpackhi_epi32,
        zip64: _mm256_unpacklo_epi64 _mm256_unpackhi_epi64,
    }

    #[inline(always)]
    fn bytes(self) -> [u8; 32] {
        cast(self.0)
    }

    #[inline(always)]
    fn abs(self) -> Self {
        Self(proven!(_mm256_abs_epi16(self.0)))
    }

    #[inline(always)]
    fn shift_right<const BITS: i32>(self) -> Self {
        Self(proven!(_mm256_srli_epi16::<BITS>(self.0)))
    }

    #[inline(always)]
    fn shift_right_wide<const BITS: i32>(self) -> Self {
        Self(proven!(_mm256_srai_epi32::<BITS>(self.0)))
    }

    #[inline(always)]
    fn previous_lanes(self) -> Self {
        Self(proven!(_mm256_slli_si256::<2>(self.0)))
    }

    #[inline(always)]
    fn next_lanes(self) -> Self {
        Self(proven!(_mm256_srli_si256::<2>(self.0)))
    }

    #[inline(always)]
    fn separate_bytes(self) -> Self {
        const ORDER: [u8; 16] = [0, 2, 4, 6, 8, 10, 12, 14, 1, 3, 5, 7, 9, 11, 13, 15];
        let sorted = proven!(_mm256_shuffle_epi8(self.0, cast([ORDER; 2])));
        Self(proven!(_mm256_permute4x64_epi64::<0b11_01_10_00>(sorted)))
    }

    #[inline(always)]
    fn mingle_bytes(self) -> Self {
        const ORDER: [u8; 16] = [0, 8, 1, 9, 2, 10, 3, 11, 4, 12, 5, 13, 6, 14, 7, 15];
        let sorted = proven!(_mm256_permute4x64_epi64::<0b11_01_10_00>(self.0));
        Self(proven!(_mm256_shuffle_epi8(sorted, cast([ORDER; 2]))))
    }

    #[inline(always)]
    fn nonzero_bits(self, other: Self) -> u32 {
        proven!({
            let bytes = _mm256_packs_epi16(self.0, other.0);
            !_mm256_movemask_epi8(_mm256_cmpeq_epi8(bytes, _mm256_setzero_si256())) as u32
        })
    }

    #[inline(always)]
    fn doubled_differences(self) -> Self {
        let weights = i16::from_le_bytes([2, -2_i8 as u8]);
        Self(proven!(_mm256_maddubs_epi16(self.0, _mm256_set1_epi16(weights))))
    }

    #[inline(always)]
    fn total(self) -> u32 {
        proven!({
            let low = _mm256_castsi256_si128(self.0);
            let two = _mm_add_epi32(low, _mm256_extracti128_si256::<1>(self.0));
            _mm_cvtsi128_si32(_mm_add_epi32(two, _mm_unpackhi_epi64(two, two))) as u32
        })
    }
}
