//! Decides each frame's kind of picture, and the order in which they are coded.

use serde::{Deserialize, Serialize};

use crate::{Encoder, Frame, Rate, scene::Scenes};

/// The standards want each macroblock to be intra once in this many P pictures, to bound the drift
/// between one inverse transform and another.
const FORCED_UPDATE: u8 = 132;

/// How a picture is predicted. Its number is how many references it has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    /// From nothing.
    I,
    /// From the last I or P picture.
    P,
    /// From the last two I or P pictures, which are shown before and after it.
    B,
}

/// All that is decided about a picture before its macroblocks are coded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Picture {
    /// How it is predicted.
    pub kind: Kind,
    /// Its place in the order of showing, from 0.
    pub number: u64,
    pub(crate) since_intra: u16,
    /// Which macroblocks must be intra. A short group needs none.
    turn: Option<u8>,
    /// The frames to the past reference, and to the future one.
    pub(crate) distances: [u8; 2],
    /// The longest vector, in pixels.
    pub(crate) range: u16,
    /// The quantiser's scale, in sixteenths.
    pub(crate) scale: u16,
    /// Stuffing makes up any shortfall.
    pub(crate) least_bits: u64,
}

impl Picture {
    /// Macroblocks take turns, so that no picture is much larger for it.
    #[inline(always)]
    pub(crate) fn forces_update(&self, macroblock: usize) -> bool {
        self.turn.is_some_and(|turn| macroblock % usize::from(FORCED_UPDATE) == usize::from(turn))
    }

    /// Slices take the whole scales on either side of a fractional one, in proportion.
    pub(crate) fn scale_at(&self, row: usize) -> u8 {
        let dither = (7 * row as u64 + 5 * self.number) % 16;
        ((self.scale + dither as u16) / 16) as u8
    }
}

/// Turns frames, in the order of showing, into pictures in the order of coding.
///
/// Every intra picture starts a closed group: nothing after it is predicted from anything before.
pub struct Planner {
    gop: u64,
    b_frames: usize,
    scenes: Scenes,
    /// The next P picture's, if groups are long enough to need forced updates.
    turn: Option<u8>,
    /// What the next frame would be as a P picture that follows its reference directly.
    next: Picture,
    waiting: Vec<(Picture, Frame)>,
}

impl Planner {
    /// Starts at the first frame of a video.
    pub fn new(encoder: &Encoder) -> Self {
        Self::starting_at(encoder, 0)
    }

    /// `number` must be that of a planned intra picture.
    pub(crate) fn starting_at(encoder: &Encoder, number: u64) -> Self {
        let (settings, gop) = (encoder.settings(), encoder.gop());
        let quantiser = match settings.rate {
            Rate::Quantiser(quantiser) => quantiser,
            Rate::Bitrate(_) => 8,
        };
        let next = Picture {
            kind: Kind::P,
            number,
            since_intra: 0,
            turn: None,
            distances: [1, 0],
            range: encoder.range(),
            scale: 16 * u16::from(quantiser),
            least_bits: 0,
        };
        let (b_frames, scenes) = (settings.b_frames as usize, Scenes::new(*encoder.format()));
        let most_predicted = (gop - 1).div_ceil(settings.b_frames + 1);
        let turn = (most_predicted >= FORCED_UPDATE.into()).then_some(0);
        Self { gop: gop.into(), b_frames, scenes, turn, next, waiting: Vec::new() }
    }

    /// Takes the next frame, and gives the pictures that can now be coded.
    pub fn push(&mut self, frame: Frame) -> Vec<(Picture, Frame)> {
        let is_planned = self.next.number.is_multiple_of(self.gop);
        if is_planned {
            // A group is planned the same whether or not the one before it was planned here.
            self.scenes.forget();
        }
        let is_cut = self.gop > 1 && self.scenes.is_cut(&frame);
        let mut ready = Vec::new();
        if is_planned || is_cut {
            ready = self.finish();
            (self.next.since_intra, self.turn) = (0, self.turn.and(Some(0)));
            ready.push((Picture { kind: Kind::I, distances: [0; 2], ..self.next }, frame));
        } else {
            self.waiting.push((self.next, frame));
        }
        self.next.number += 1;
        self.next.since_intra += 1;
        if self.waiting.len() > self.b_frames || self.next.number.is_multiple_of(self.gop) {
            ready.extend(self.finish());
        }
        ready
    }

    /// Gives the pictures that were waiting for a later frame.
    pub fn finish(&mut self) -> Vec<(Picture, Frame)> {
        let mut pictures = std::mem::take(&mut self.waiting);
        let count = pictures.len() as u8;
        for (distance, (picture, _)) in (1..).zip(&mut pictures) {
            picture.distances = [distance, count - distance];
            picture.kind = if distance < count { Kind::B } else { Kind::P };
        }
        if let Some((predicted, _)) = pictures.last_mut() {
            predicted.turn = self.turn;
            self.turn = self.turn.map(|turn| (turn + 1) % FORCED_UPDATE);
        }
        pictures.rotate_right(count.min(1).into());
        pictures
    }
}
