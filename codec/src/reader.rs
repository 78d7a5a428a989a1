//! Takes bytes and counts from untrusted input.

use crate::{Error, ErrorKind, format::tag, numbers::LONG};

#[derive(Clone, Copy)]
pub(crate) struct Reader<'de> {
    rest: &'de [u8],
    /// How many more elements the input can hold, in all its sequences and maps together.
    ///
    /// Collections reserve memory by their counts. Checked against `rest` alone, each of many
    /// nested ones could claim the same bytes.
    unclaimed: usize,
}

impl<'de> Reader<'de> {
    #[inline]
    pub(crate) fn new(bytes: &'de [u8]) -> Self {
        Self { rest: bytes, unclaimed: bytes.len() }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.rest.len()
    }

    #[inline]
    pub(crate) fn array<const N: usize>(&mut self) -> Result<[u8; N], Error> {
        let Some((bytes, rest)) = self.rest.split_first_chunk() else {
            return Err(ErrorKind::Truncated.into());
        };
        self.rest = rest;
        Ok(*bytes)
    }

    #[inline]
    pub(crate) fn byte(&mut self) -> Result<u8, Error> {
        self.array().map(u8::from_le_bytes)
    }

    #[inline]
    pub(crate) fn slice(&mut self, len: usize) -> Result<&'de [u8], Error> {
        self.rest.split_off(..len).ok_or_else(|| ErrorKind::Truncated.into())
    }

    #[inline]
    pub(crate) fn count(&mut self) -> Result<usize, Error> {
        match self.byte()? {
            byte @ ..0x80 => Ok(byte.into()),
            byte => self.long_count(byte),
        }
    }

    fn long_count(&mut self, first: u8) -> Result<usize, Error> {
        let mut count = usize::from(first & 0x7f);
        for shift in (7..usize::BITS).step_by(7) {
            let byte = self.byte()?;
            let bits = usize::from(byte & 0x7f);
            if bits.leading_zeros() < shift {
                break;
            }
            count |= bits << shift;
            if byte < 0x80 {
                return Ok(count);
            }
        }
        Err(ErrorKind::Corrupt("count").into())
    }

    /// Reads the count of a sequence or map.
    #[inline]
    pub(crate) fn element_count(&mut self) -> Result<usize, Error> {
        let count = self.count()?;
        let Some(unclaimed) = self.unclaimed.checked_sub(count) else {
            return Err(ErrorKind::Truncated.into());
        };
        self.unclaimed = unclaimed;
        Ok(count)
    }

    /// Reads the sequence that `tag` starts, if it is whole and has nothing but `u8`s.
    #[inline]
    pub(crate) fn byte_seq(&mut self, tag: u8) -> Option<&'de [u8]> {
        let mut ahead = *self;
        let bytes = match (tag, self.rest) {
            (tag::SEQ, [0, ..]) => &ahead.slice(1).ok()?[1..],
            (tag::PACKED, _) => {
                let len = ahead.count().ok()?;
                ahead.rest = ahead.rest.strip_prefix(&[tag::U8])?;
                ahead.slice(len).ok()?
            }
            _ => return None,
        };
        *self = ahead;
        Some(bytes)
    }

    /// Looks at the sequence that `tag` starts. If it is packed, long and whole, this returns its
    /// elements' tag and bytes, and a reader for what follows.
    #[inline]
    pub(crate) fn long_packed(mut self, tag: u8) -> Option<(u8, &'de [u8], Self)> {
        let count = (tag == tag::PACKED).then(|| self.count().ok())?.filter(|it| *it >= LONG)?;
        let shared = self.byte().ok()?;
        let bytes = self.slice(count.checked_mul(tag::width(shared)?)?).ok()?;
        Some((shared, bytes, self))
    }

    /// Reads the string that a string's `tag` starts.
    #[inline(always)]
    pub(crate) fn str(&mut self, tag: u8) -> Result<&'de str, Error> {
        let len = match tag.checked_sub(tag::SHORT_STR) {
            Some(len) => len.into(),
            None => self.count()?,
        };
        utf8(self.slice(len)?).ok_or_else(|| ErrorKind::Corrupt("string").into())
    }
}

/// Field names are short and ASCII, and on those the call to `from_utf8` would be most of the cost.
#[inline]
#[allow(unsafe_code)]
fn utf8(bytes: &[u8]) -> Option<&str> {
    if bytes.len() <= 32 && bytes.is_ascii() {
        // SAFETY: ASCII is valid UTF-8.
        return Some(unsafe { str::from_utf8_unchecked(bytes) });
    }
    str::from_utf8(bytes).ok()
}
