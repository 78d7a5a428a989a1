//! The choices that a user makes about an encoding.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Error;

/// The standards that the macroblock encoder writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Codec {
    /// ITU-T H.261.
    H261,
    /// ISO/IEC 11172-2.
    Mpeg1,
    /// ISO/IEC 13818-2, progressive.
    Mpeg2,
}

impl Codec {
    pub(crate) fn sizes(self) -> &'static str {
        match self {
            Self::H261 => "it has only 352x288 (CIF) and 176x144 (QCIF)",
            Self::Mpeg1 => "each side must be from 1 to 4095",
            Self::Mpeg2 => "each side must be from 1 to 16383, and no multiple of 4096",
        }
    }

    pub(crate) fn frame_rates(self) -> &'static str {
        match self {
            Self::H261 => "it has from 1 to 30",
            Self::Mpeg1 => "it has only 23.976, 24, 25, 29.97, 30, 50, 59.94 and 60",
            Self::Mpeg2 => {
                "it has 23.976, 24, 25, 29.97, 30, 50, 59.94 and 60, times 1 to 4, over 1 to 32"
            }
        }
    }
}

impl fmt::Display for Codec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::H261 => "H.261",
            Self::Mpeg1 => "MPEG-1",
            Self::Mpeg2 => "MPEG-2",
        })
    }
}

/// How motion vectors are found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Search {
    /// Descends from the vectors of neighbouring macroblocks.
    Fast,
    /// Finds the least cost of every whole-pixel vector in range.
    Full,
}

/// What decides the size of the stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Rate {
    /// One quantiser throughout, from 1 (finest) to 31, as ffmpeg's `-q:v`.
    Quantiser(u8),
    /// Bits in a second.
    Bitrate(u64),
}

/// How to encode. Start from [`Settings::new`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    /// The standard to follow.
    pub codec: Codec,
    /// A quantiser or a bit rate.
    pub rate: Rate,
    /// The most frames from one intra frame to the next.
    pub gop: u32,
    /// The most B frames in a row. H.261 has none.
    pub b_frames: u32,
    /// How motion vectors are found.
    pub search: Search,
    /// The longest vector along each axis, in pixels. `None` is 16 for a full search, and follows
    /// the picture's size for a fast one. H.261 stops at 15, and MPEG-2 at 127 vertically.
    pub range: Option<u32>,
}

impl Settings {
    /// The defaults for a codec.
    pub fn new(codec: Codec) -> Self {
        let b_frames = if codec == Codec::H261 { 0 } else { 2 };
        let rate = Rate::Quantiser(4);
        Self { codec, rate, gop: 12, b_frames, search: Search::Fast, range: None }
    }

    /// Refuses a setting that the codec does not allow.
    pub fn check(&self) -> Result<(), Error> {
        let codec = self.codec;
        let within = |name, value: u64, least, most| {
            if (least..=most).contains(&value) {
                return Ok(());
            }
            Err(Error::Setting { codec, name, value, least, most })
        };
        match self.rate {
            Rate::Quantiser(q) => within("the quantiser", q.into(), 1, 31)?,
            Rate::Bitrate(bits) => within("the bit rate", bits, 1000, 10_000_000_000)?,
        }
        within("the frames in a group of pictures", self.gop.into(), 1, 1024)?;
        let most_b_frames = if codec == Codec::H261 { 0 } else { 16 };
        within("the number of B frames", self.b_frames.into(), 0, most_b_frames)?;
        within("the search range", self.range.unwrap_or(0).into(), 0, 511)
    }
}
