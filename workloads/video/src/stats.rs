//! Pieces of the coded stream, and their measurements.

use std::ops::AddAssign;

use jinni::Bytes;
use serde::{Deserialize, Serialize};

/// A piece of an elementary stream. Written one after another, the pieces are the stream.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Chunk {
    /// Whole pictures.
    pub bytes: Bytes,
    /// What they hold.
    pub stats: Stats,
}

/// Totals over some frames.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stats {
    /// How many frames.
    pub frames: u64,
    /// Their coded size.
    pub bits: u64,
    /// The sum of the squared differences between source and decoded samples, over all planes.
    pub squared_error: u64,
    /// How many samples that sum covers.
    pub samples: u64,
}

impl Stats {
    /// In decibels, as the average that ffmpeg's `psnr` filter prints. Infinite with no error.
    pub fn psnr(&self) -> f64 {
        10.0 * (255.0 * 255.0 * self.samples as f64 / self.squared_error as f64).log10()
    }

    /// Bits in a second, when played at this many frames in a second.
    pub fn bitrate(&self, frame_rate: f64) -> f64 {
        self.bits as f64 * frame_rate / self.frames as f64
    }
}

impl AddAssign for Stats {
    fn add_assign(&mut self, other: Self) {
        self.frames += other.frames;
        self.bits += other.bits;
        self.squared_error += other.squared_error;
        self.samples += other.samples;
    }
}
