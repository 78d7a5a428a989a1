//! Strings of bits, most significant first.

use jinni::Bytes;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Bits {
    pub bytes: Bytes,
    pub len: usize,
}

#[derive(Default)]
pub(crate) struct BitWriter {
    /// Longer than what has been written, so that a code is stored without a branch.
    buffer: Vec<u8>,
    len: usize,
    /// The latest bits, of which `len % 8` belong to an unfinished byte.
    recent: u64,
}

/// A writer whose state can stay in registers.
pub(crate) struct Cursor<'a> {
    buffer: &'a mut [u8],
    len: usize,
    recent: u64,
    home: (&'a mut usize, &'a mut u64),
}

impl BitWriter {
    /// A cursor that can write this many bytes.
    #[inline(always)]
    pub(crate) fn reserve(&mut self, bytes: usize) -> Cursor<'_> {
        let needed = self.len / 8 + bytes + 16;
        if self.buffer.len() < needed {
            self.buffer.resize(needed + needed / 2, 0);
        }
        let Self { buffer, len, recent } = self;
        Cursor { buffer, len: *len, recent: *recent, home: (len, recent) }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// Writes each value in so many bits.
    pub(crate) fn fields(&mut self, fields: &[(u32, u32)]) {
        let mut cursor = self.reserve(4 * fields.len());
        fields.iter().for_each(|&(value, len)| cursor.put(value, len));
    }

    /// Writes zeros up to the next byte.
    pub(crate) fn align(&mut self) {
        if !self.len.is_multiple_of(8) {
            self.fields(&[(0, 8 - self.len as u32 % 8)]);
        }
    }

    pub(crate) fn append(&mut self, bits: &Bits) {
        let mut cursor = self.reserve(bits.bytes.len());
        let (words, _) = bits.bytes[..bits.len / 8].as_chunks::<4>();
        words.iter().for_each(|word| cursor.put(u32::from_be_bytes(*word), 32));
        for position in (32 * words.len()..bits.len).step_by(8) {
            let len = (bits.len - position).min(8) as u32;
            cursor.put(u32::from(bits.bytes[position / 8]) >> (8 - len), len);
        }
    }

    /// Takes what has been written, and keeps the buffer.
    pub(crate) fn take(&mut self) -> Bits {
        let len = std::mem::take(&mut self.len);
        Bits { bytes: Bytes::copy_from_slice(&self.buffer[..len.div_ceil(8)]), len }
    }
}

impl Cursor<'_> {
    /// Writes from 1 to 32 bits. `value` must have no others set.
    #[inline(always)]
    pub(crate) fn put(&mut self, value: u32, len: u32) {
        debug_assert!(len > 0 && u64::from(value) >> len == 0);
        self.recent = self.recent << len | u64::from(value);
        let word = self.recent << (64 - (self.len as u32 % 8 + len));
        let start = self.len / 8;
        self.buffer[start..start + 8].copy_from_slice(&word.to_be_bytes());
        self.len += len as usize;
    }
}

impl Drop for Cursor<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        (*self.home.0, *self.home.1) = (self.len, self.recent);
    }
}
