//! Why a video cannot be encoded.

use std::{io, path::PathBuf};

use crate::{Codec, Ratio};

/// Why a video cannot be encoded.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The codec cannot hold pictures of this size.
    #[error("{codec} cannot hold {width}x{height} pictures: {}", codec.sizes())]
    Size {
        /// The codec that was asked for.
        codec: Codec,
        /// The source's width.
        width: u32,
        /// The source's height.
        height: u32,
    },
    /// The codec has no way to state this frame rate.
    #[error("{codec} cannot hold {rate} frames/s: {}", codec.frame_rates())]
    FrameRate {
        /// The codec that was asked for.
        codec: Codec,
        /// The source's rate.
        rate: Ratio,
    },
    /// A setting is outside what the codec allows.
    #[error("{name} must be from {least} to {most} for {codec}, not {value}")]
    Setting {
        /// The codec that was asked for.
        codec: Codec,
        /// What the setting is.
        name: &'static str,
        /// The value that was given.
        value: u64,
        /// The least that is allowed.
        least: u64,
        /// The most that is allowed.
        most: u64,
    },
    /// A frame's bytes do not match its size.
    #[error("a frame of this size has {expected} bytes, not {actual}")]
    FrameLength {
        /// What the size calls for.
        expected: usize,
        /// What was given.
        actual: usize,
    },
    /// The input ended before its first frame.
    #[error("the input has no frames")]
    NoFrames,
    /// A stored frame cannot be read.
    #[error("cannot read a frame from {}: {cause}", path.display())]
    Read {
        /// The file that holds the frame.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// What a host was sent of a picture does not fit the video.
    #[error("a picture was damaged on its way between hosts")]
    Journal,
    /// The grid could not run a task.
    #[error(transparent)]
    Grid(#[from] jinni::Error),
}
