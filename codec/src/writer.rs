//! Lays out bytes: counts, and sequences that stay packed for as long as their elements allow.

use crate::format::tag;

#[inline]
pub(crate) fn write_count(out: &mut Vec<u8>, mut count: usize) {
    while count >= 0x80 {
        out.push(count as u8 | 0x80);
        count >>= 7;
    }
    out.push(count as u8);
}

/// The tag and count of a sequence or map that is being written.
#[derive(Clone, Copy)]
pub(crate) struct Header {
    start: usize,
    end: usize,
    declared: usize,
}

impl Header {
    /// Writes the count after the tag that `out` ends with.
    #[inline]
    pub(crate) fn write(out: &mut Vec<u8>, declared: Option<usize>) -> Self {
        let (start, declared) = (out.len() - 1, declared.unwrap_or(0));
        write_count(out, declared);
        Self { start, end: out.len(), declared }
    }

    /// Records the true count: serde lets a type declare none, and nothing stops a wrong one.
    #[inline]
    pub(crate) fn close(self, out: &mut Vec<u8>, count: usize) {
        if count != self.declared {
            self.correct(out, count);
        }
    }

    fn correct(self, out: &mut Vec<u8>, count: usize) {
        let mut bytes = Vec::new();
        write_count(&mut bytes, count);
        out.splice(self.start + 1..self.end, bytes);
    }
}

/// Decides which elements of a sequence need their tags.
///
/// serde shows elements one at a time, and some types can be serialized only once. So a sequence
/// is packed from its first element on, and rewritten if one of another type turns up.
pub(crate) struct Packer {
    header: Header,
    /// The tag of all the elements so far, or one of the two states below.
    shared: u8,
}

impl Packer {
    const EMPTY: u8 = 0x7e;
    const MIXED: u8 = 0x7f;

    #[inline]
    pub(crate) fn new(header: Header) -> Self {
        Self { header, shared: Self::EMPTY }
    }

    /// Starts an element.
    #[inline(always)]
    pub(crate) fn write_tag(&mut self, out: &mut Vec<u8>, tag: u8) {
        if self.shared == tag {
            return;
        }
        self.shared = match (self.shared, tag::width(tag)) {
            (Self::EMPTY, Some(width)) => {
                let size = self.header.declared.saturating_mul(width).saturating_add(1);
                if size > out.spare_capacity_mut().len() {
                    // The declared count is only a hint, so failing to reserve for it is no error.
                    _ = crate::make_room(out, size);
                }
                tag
            }
            (Self::EMPTY | Self::MIXED, _) => Self::MIXED,
            (shared, _) => {
                unpack(out, self.header.end + 1, shared);
                Self::MIXED
            }
        };
        out.push(tag);
    }

    #[inline]
    pub(crate) fn close(self, out: &mut Vec<u8>, count: usize) {
        if self.shared < Self::EMPTY {
            out[self.header.start] = tag::PACKED;
        }
        self.header.close(out, count);
    }
}

/// Gives the packed elements from `start` on their tags back. The first still has its own.
#[inline(never)]
fn unpack(out: &mut Vec<u8>, start: usize, shared: u8) {
    let width = tag::width(shared).expect("only tags with a width are shared");
    let count = (out.len() - start) / width;
    out.resize(out.len() + count - 1, 0);
    for index in (1..count).rev() {
        let from = start + index * width;
        out.copy_within(from..from + width, from + index);
        out[from + index - 1] = shared;
    }
}
