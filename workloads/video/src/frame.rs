//! Source pictures, and what is true of all of a video's.

use std::{fmt, path::Path, sync::Arc};

use jinni::Bytes;
use serde::{Deserialize, Serialize};

use crate::Error;

/// A frame rate, or the shape of a pixel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ratio {
    /// The numerator.
    pub num: u32,
    /// The denominator.
    pub den: u32,
}

impl Ratio {
    /// `num` over `den`.
    pub const fn new(num: u32, den: u32) -> Self {
        Self { num, den }
    }

    /// The quotient.
    pub fn value(self) -> f64 {
        f64::from(self.num) / f64::from(self.den)
    }
}

impl fmt::Display for Ratio {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.den {
            1 => write!(f, "{}", self.num),
            den => write!(f, "{}/{den}", self.num),
        }
    }
}

/// What the samples mean, as the code points of ITU-T H.273, where 2 is "unspecified".
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Colour {
    /// The colour primaries.
    pub primaries: u8,
    /// The transfer characteristics.
    pub transfer: u8,
    /// The matrix from RGB.
    pub matrix: u8,
}

/// The size and timing of a progressive video with 8-bit 4:2:0 samples.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Format {
    /// In luma samples.
    pub width: u32,
    /// In luma samples.
    pub height: u32,
    /// Frames in a second.
    pub frame_rate: Ratio,
    /// A pixel's width over its height. A zero in either place counts as square.
    pub pixel_aspect: Ratio,
    /// Only MPEG-2 can record this.
    pub colour: Option<Colour>,
}

impl Format {
    /// A format with square pixels.
    pub fn new(width: u32, height: u32, frame_rate: Ratio) -> Self {
        Self { width, height, frame_rate, pixel_aspect: Ratio::new(1, 1), colour: None }
    }

    /// The width and height of the Y, Cb and Cr planes.
    pub fn plane_sizes(&self) -> [(usize, usize); 3] {
        let (width, height) = (self.width as usize, self.height as usize);
        let chroma = (width.div_ceil(2), height.div_ceil(2));
        [(width, height), chroma, chroma]
    }

    /// The length of a frame.
    pub fn frame_bytes(&self) -> usize {
        self.plane_sizes().iter().map(|(width, height)| width * height).sum()
    }
}

/// One picture: the Y, Cb and Cr planes, one after another and unpadded, as in a Y4M file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Frame(Bytes);

impl Frame {
    /// Takes the bytes without copying them.
    pub fn new(format: &Format, bytes: impl Into<Bytes>) -> Result<Self, Error> {
        let (expected, bytes) = (format.frame_bytes(), bytes.into());
        if bytes.len() != expected {
            return Err(Error::FrameLength { expected, actual: bytes.len() });
        }
        Ok(Self(bytes))
    }

    /// All three planes.
    pub fn bytes(&self) -> &Bytes {
        &self.0
    }

    /// The Y, Cb and Cr planes. Panics unless the frame has this format.
    pub fn planes(&self, format: &Format) -> [&[u8]; 3] {
        assert_eq!(self.0.len(), format.frame_bytes(), "a frame of another size");
        let (luma, chroma) = self.0.split_at(format.width as usize * format.height as usize);
        let (cb, cr) = chroma.split_at(chroma.len() / 2);
        [luma, cb, cr]
    }
}

/// A frame, or the place where one lies.
#[derive(Clone, Debug)]
pub enum Input {
    /// A frame in memory.
    Frame(Frame),
    /// A frame in a regular file, which must not change meanwhile. Prefer this where you can: an
    /// embedded grid's tasks read it themselves, so that no pixel passes through the client.
    Stored {
        /// An absolute path, valid in other processes too.
        path: Arc<Path>,
        /// Where the frame's first sample is.
        offset: u64,
    },
}

impl From<Frame> for Input {
    fn from(frame: Frame) -> Self {
        Self::Frame(frame)
    }
}
