//! The integer vector operations in which every kernel is written, once.
//!
//! Each operation has one exact result, so a stream does not depend on the CPU that wrote it.
//! Code that is generic over [`Cpu`] must be `#[inline(always)]` and keep vectors out of closures,
//! or it is compiled without the instruction set that was picked.

#[cfg(target_arch = "x86_64")]
mod avx2;
mod portable;
mod window;

#[cfg(target_arch = "x86_64")]
pub(crate) use avx2::Avx2;
pub(crate) use portable::portable;
pub(crate) use window::{Windows, write_rows};

/// Proof that an instruction set can be used.
pub(crate) trait Cpu: Copy {
    type Vector: Vector;

    /// Runs an `#[inline(always)]` closure as a function of its own, with this instruction set.
    fn apart<R>(self, work: impl FnOnce() -> R) -> R;
    fn load(self, bytes: &[u8; 32]) -> Self::Vector;
    fn halves(self, low: &[u8; 16], high: &[u8; 16]) -> Self::Vector;
    fn quarters(self, quarters: [&[u8; 8]; 4]) -> Self::Vector;
    fn splat(self, lane: i16) -> Self::Vector;
    /// Hints that this byte, if there is one, will soon be read.
    fn prefetch(self, _bytes: &[u8], _index: usize) {}

    #[inline(always)]
    fn lanes(self, lanes: &[i16; 16]) -> Self::Vector {
        self.load(bytemuck::cast_ref(lanes))
    }

    /// The same eight lanes in both halves.
    #[inline(always)]
    fn twice(self, lanes: &[i16; 8]) -> Self::Vector {
        let half = bytemuck::cast_ref(lanes);
        self.halves(half, half)
    }
}

/// Two 128-bit halves that mix only where a method says so. Lanes have 16 bits and wrap, unless a method says otherwise;
/// "wide" lanes have 32.
pub(crate) trait Vector: Copy {
    fn bytes(self) -> [u8; 32];

    fn add(self, other: Self) -> Self;
    fn sub(self, other: Self) -> Self;
    fn min(self, other: Self) -> Self;
    fn max(self, other: Self) -> Self;
    fn abs(self) -> Self;
    fn and(self, other: Self) -> Self;
    fn or(self, other: Self) -> Self;
    fn xor(self, other: Self) -> Self;
    /// All ones where this is the greater.
    fn greater(self, other: Self) -> Self;
    /// Negated where `other` is negative, and zero where it is zero.
    fn with_sign(self, other: Self) -> Self;
    /// Unsigned.
    fn add_saturating(self, other: Self) -> Self;
    /// Unsigned.
    fn sub_saturating(self, other: Self) -> Self;
    /// Unsigned.
    fn shift_right<const BITS: i32>(self) -> Self;
    fn mul(self, other: Self) -> Self;
    /// The high half of the unsigned product.
    fn mul_high(self, other: Self) -> Self;
    /// The product over 2^15, rounded.
    fn mul_round(self, other: Self) -> Self;
    /// Each lane takes the value of the one before it, or zero.
    fn previous_lanes(self) -> Self;
    /// Each lane takes the value of the one after it, or zero.
    fn next_lanes(self) -> Self;

    /// Wide lanes, each the sum of two neighbouring products.
    fn dot(self, other: Self) -> Self;
    fn add_wide(self, other: Self) -> Self;
    fn sub_wide(self, other: Self) -> Self;
    fn shift_right_wide<const BITS: i32>(self) -> Self;
    /// This vector's wide lanes, then the other's, saturated to 16 bits.
    fn narrow_wide(self, other: Self) -> Self;

    /// This vector's lanes, then the other's, saturated to unsigned bytes.
    fn narrow_to_bytes(self, other: Self) -> Self;
    /// A bit for each lane that is not zero, in the order of [`Self::narrow_to_bytes`].
    fn nonzero_bits(self, other: Self) -> u32;
    /// Of bytes, rounded up.
    fn average(self, other: Self) -> Self;
    /// Twice the first byte of each lane, less twice the second.
    fn doubled_differences(self) -> Self;
    /// The absolute differences of bytes. Each group of eight is summed into the four lanes that
    /// it covers, but how the sum is shared among those depends on the CPU.
    fn distances(self, other: Self) -> Self;
    /// The sum of up to eight vectors of [`Self::distances`] that were added up.
    fn total(self) -> u32;

    /// The even bytes of both halves in the low half, and the odd bytes in the high.
    fn separate_bytes(self) -> Self;
    /// Undoes [`Self::separate_bytes`].
    fn mingle_bytes(self) -> Self;

    /// Interleaves elements of so many bits: those from the low ends, and those from the high.
    fn zip8(self, other: Self) -> (Self, Self);
    fn zip16(self, other: Self) -> (Self, Self);
    fn zip32(self, other: Self) -> (Self, Self);
    fn zip64(self, other: Self) -> (Self, Self);

    #[inline(always)]
    fn to_lanes(self) -> [i16; 16] {
        bytemuck::cast(self.bytes())
    }

    #[inline(always)]
    fn to_wide_lanes(self) -> [u32; 8] {
        bytemuck::cast(self.bytes())
    }

    /// Gives every wide lane the sum of those in its half.
    #[inline(always)]
    fn sum_halves_wide(self) -> Self {
        let (low, high) = self.zip64(self);
        let (low, high) = low.add_wide(high).zip32(low.add_wide(high));
        let (low, high) = (low.zip64(high).0, low.zip64(high).1);
        low.add_wide(high)
    }
}
