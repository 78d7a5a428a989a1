//! What the encoder and the decoder agree on: the tags and the depth limit.

use crate::{Error, ErrorKind};

/// How deep a value may nest.
///
/// Each sequence, tuple, map, struct, newtype, `Some` and variant with content is a level, so a
/// list linked by `Option<Box<Node>>` may have 128 nodes. The limit keeps decoding within a 2 MiB
/// stack in a debug build.
pub const MAX_DEPTH: usize = 256;

/// The number of levels around a value.
#[derive(Clone, Copy, Default)]
pub(crate) struct Depth(u16);

impl Depth {
    #[inline]
    pub(crate) fn deeper(self) -> Result<Self, Error> {
        if usize::from(self.0) == MAX_DEPTH {
            return Err(ErrorKind::TooDeep.into());
        }
        Ok(Self(self.0 + 1))
    }
}

pub(crate) mod tag {
    pub const U8: u8 = 0x00;
    pub const U16: u8 = 0x01;
    pub const U32: u8 = 0x02;
    pub const U64: u8 = 0x03;
    pub const U128: u8 = 0x04;
    pub const I8: u8 = 0x05;
    pub const I16: u8 = 0x06;
    pub const I32: u8 = 0x07;
    pub const I64: u8 = 0x08;
    pub const I128: u8 = 0x09;
    pub const F32: u8 = 0x0a;
    pub const F64: u8 = 0x0b;
    pub const BOOL: u8 = 0x0c;
    pub const CHAR: u8 = 0x0d;
    pub const UNIT: u8 = 0x10;
    pub const NONE: u8 = 0x11;
    pub const SOME: u8 = 0x12;
    pub const BYTES: u8 = 0x13;
    pub const STR: u8 = 0x14;
    pub const SEQ: u8 = 0x15;
    pub const PACKED: u8 = 0x16;
    pub const MAP: u8 = 0x17;
    /// The first of the tags that hold a string's length.
    pub const SHORT_STR: u8 = 0x80;

    /// The size of what follows `tag`, if it is one that a sequence can be packed under.
    #[inline]
    pub fn width(tag: u8) -> Option<usize> {
        match tag {
            U8 | I8 | BOOL => Some(1),
            U16 | I16 => Some(2),
            U32 | I32 | F32 | CHAR => Some(4),
            U64 | I64 | F64 => Some(8),
            U128 | I128 => Some(16),
            _ => None,
        }
    }
}
