//! What was decided for each macroblock of some bands, from which any host can rebuild them.
//!
//! A journal is not much larger than the bands' own bits, and far smaller than their samples. Unlike
//! those bits it is the same for every codec, and carries the traces that guide later searches.

mod golomb;
mod record;
mod replay;

use std::ops::Range;

use jinni::Bytes;
use serde::{Deserialize, Serialize};

pub(crate) use self::record::Recorder;
use crate::{Picture, motion::Motion, syntax::Mode};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Journal {
    pub bands: Range<usize>,
    picture: Picture,
    bytes: Bytes,
}

impl Journal {
    pub(crate) fn bits(&self) -> u64 {
        8 * self.bytes.len() as u64
    }
}

/// The frequencies `8u + v` from low to high, so that levels come early and zeros late.
const SCAN: [u8; 64] = {
    let (mut scan, mut place, mut candidate) = ([0; 64], 0, 0);
    while place < 64 {
        let (diagonal, u) = (candidate / 8, candidate % 8);
        if u <= diagonal && diagonal - u < 8 {
            scan[place] = 8 * u + diagonal - u;
            place += 1;
        }
        candidate += 1;
    }
    scan
};

/// The low bits of a macroblock's noise, which its neighbour's does not foretell.
const NOISE_BITS: u32 = 6;

/// What each macroblock's entry is written against.
struct Context {
    motion: Motion,
    quantiser: u8,
    /// The last noise, less its low bits.
    noise: i16,
    /// For luma, Cb and Cr.
    dc: [i16; 3],
    /// A macroblock's drift is most often its vector at this scale.
    pace: i32,
}

impl Context {
    fn new(picture: &Picture) -> Self {
        let pace = 256 / i32::from(picture.distances[0].max(1));
        Self { motion: Motion::ZERO, quantiser: 0, noise: 0, dc: [0; 3], pace }
    }

    fn usual_drift(&self, mode: Mode) -> Motion {
        if mode == Mode::Intra { Motion::ZERO } else { self.motion.scaled(self.pace) }
    }
}
