//! Exponential Golomb codes, which need no tables.

use crate::syntax::Cursor;

#[inline(always)]
pub fn put_unsigned(out: &mut Cursor, number: u32) {
    let zeros = (number + 1).ilog2();
    if zeros >= 16 {
        out.put(0, zeros);
        return out.put(number + 1, zeros + 1);
    }
    out.put(number + 1, 2 * zeros + 1);
}

#[inline(always)]
pub fn put_signed(out: &mut Cursor, number: i16) {
    put_unsigned(out, 2 * u32::from(number.unsigned_abs()) - u32::from(number > 0));
}

pub struct Reader<'a> {
    bytes: &'a [u8],
    position: usize,
}

impl<'a> Reader<'a> {
    /// The bytes end with eight that are never consumed.
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, position: 0 }
    }

    /// Whether all that has been read was there.
    pub fn is_within_bytes(&self) -> bool {
        self.position + 64 <= 8 * self.bytes.len()
    }

    /// At least 57 bits, from the top.
    #[inline(always)]
    fn peek(&self) -> u64 {
        let word = self.bytes.get(self.position / 8..).and_then(<[u8]>::first_chunk);
        word.map_or(0, |word| u64::from_be_bytes(*word)) << (self.position % 8)
    }

    #[inline(always)]
    pub fn bits(&mut self, count: u32) -> u32 {
        let bits = self.peek() >> (64 - count);
        self.position += count as usize;
        bits as u32
    }

    #[inline(always)]
    pub fn unsigned(&mut self) -> u32 {
        // No number that is written has more zeros.
        self.bits(2 * (self.peek() | 1 << 47).leading_zeros() + 1).wrapping_sub(1)
    }

    #[inline(always)]
    pub fn signed(&mut self) -> i16 {
        let coded = self.unsigned();
        let magnitude = coded.div_ceil(2) as i16;
        if coded % 2 == 1 { magnitude } else { magnitude.wrapping_neg() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::syntax::BitWriter;

    #[test]
    fn every_number_comes_back() {
        let mut out = BitWriter::default();
        (i16::MIN..=i16::MAX).for_each(|number| put_signed(&mut out.reserve(8), number));
        out.fields(&[(0, 32); 2]);
        let bytes = out.take().bytes;
        let mut reader = Reader::new(&bytes);
        assert!((i16::MIN..=i16::MAX).all(|number| reader.signed() == number));
    }
}
