//! The macroblock layer, within an MPEG slice or an H.261 group of blocks.

use super::{
    bits::{BitWriter, Cursor},
    codes::{Code, INCREMENT_ESCAPE, INCREMENTS, PATTERNS, codes, vector_code},
    coefficients::{put_dc, put_levels},
};
use crate::{Codec, Kind, block::Levels, motion::Motion};

/// Six blocks of escapes, and the longest run of skipped macroblocks.
const MOST_MACROBLOCK_BYTES: usize = 4096;

/// How a macroblock is predicted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    Intra,
    Forward(Motion),
    /// Forward, through H.261's loop filter.
    Filtered(Motion),
    Backward(Motion),
    Both(Motion, Motion),
}

/// Macroblock types: with no levels, with levels, and with levels and a new quantiser.
type Types = [Code; 3];

/// What the syntax carries from one macroblock to the next.
pub(crate) struct Slice {
    codec: Codec,
    kind: Kind,
    f_codes: [u32; 2],
    quantiser: u8,
    /// The macroblocks so far, and still to come.
    done: usize,
    left: usize,
    skipped: usize,
    dc: [i32; 3],
    /// What forward and backward vectors are coded against.
    pub predictors: [Motion; 2],
    /// The last macroblock's, which a skipped one in a B picture repeats.
    pub mode: Mode,
}

impl Slice {
    /// For after the header, which has set the quantiser.
    pub(crate) fn new(
        codec: Codec,
        kind: Kind,
        f_codes: [u32; 2],
        quantiser: u8,
        len: usize,
    ) -> Self {
        let (predictors, mode) = ([Motion::ZERO; 2], Mode::Intra);
        let dc = [128; 3];
        Self {
            codec,
            kind,
            f_codes,
            quantiser,
            done: 0,
            left: len,
            skipped: 0,
            dc,
            predictors,
            mode,
        }
    }

    /// Writes the next macroblock, or skips it where that means the same.
    #[inline(always)]
    pub(crate) fn put(&mut self, out: &mut BitWriter, mode: Mode, quantiser: u8, levels: &Levels) {
        let is_h261 = self.codec == Codec::H261;
        let is_intra = mode == Mode::Intra;
        let is_coded = is_intra || levels.pattern != 0;
        let is_still = self.kind != Kind::B && mode == Mode::Forward(Motion::ZERO);
        let is_implied = if self.kind == Kind::B { mode == self.mode } else { is_still };
        let may_skip = is_h261 || (self.done > 0 && self.left > 1);
        if is_implied && may_skip && !is_coded {
            self.skipped += 1;
        } else {
            let mut out = out.reserve(MOST_MACROBLOCK_BYTES);
            // An MPEG macroblock with nothing else to say must at least have a vector.
            let has_vectors = !(is_still && is_coded);
            self.put_header(&mut out, mode, has_vectors, is_coded.then_some(quantiser));
            if is_intra {
                self.put_intra_blocks(&mut out, levels);
            } else if is_coded {
                self.put_coded_blocks(&mut out, levels);
            }
        }
        (self.done, self.left, self.mode) = (self.done + 1, self.left - 1, mode);
        if !is_intra {
            self.dc = [128; 3];
        }
        if is_intra || is_still || (is_h261 && self.done.is_multiple_of(11)) {
            self.predictors = [Motion::ZERO; 2];
        }
    }

    #[inline(always)]
    fn put_header(
        &mut self,
        out: &mut Cursor,
        mode: Mode,
        has_vectors: bool,
        quantiser: Option<u8>,
    ) {
        while self.skipped >= INCREMENTS.len() {
            INCREMENT_ESCAPE.put(out);
            self.skipped -= INCREMENTS.len();
        }
        INCREMENTS[std::mem::take(&mut self.skipped)].put(out);
        let types = self.types(mode, has_vectors);
        match quantiser {
            Some(quantiser) if quantiser != self.quantiser => {
                types[2].put(out);
                out.put(quantiser.into(), 5);
                self.quantiser = quantiser;
            }
            _ => types[usize::from(quantiser.is_some())].put(out),
        }
        match mode {
            Mode::Forward(motion) | Mode::Filtered(motion) if has_vectors => {
                self.put_vector(out, 0, motion);
            }
            Mode::Backward(motion) => self.put_vector(out, 1, motion),
            Mode::Both(forward, backward) => {
                self.put_vector(out, 0, forward);
                self.put_vector(out, 1, backward);
            }
            _ => {}
        }
    }

    #[inline(always)]
    fn types(&self, mode: Mode, has_vectors: bool) -> &'static Types {
        match (self.codec, self.kind, mode) {
            (Codec::H261, _, Mode::Intra) => const { &codes(" 0001 0000001") },
            (Codec::H261, _, Mode::Filtered(_)) => const { &codes("001 01 000001") },
            (Codec::H261, ..) if has_vectors => const { &codes("000000001 00000001 0000000001") },
            (Codec::H261, ..) => const { &codes(" 1 00001") },
            (_, Kind::I, _) => const { &codes(" 1 01") },
            (.., Mode::Intra) => const { &codes(" 00011 000001") },
            (_, Kind::P, _) if has_vectors => const { &codes("001 1 00010") },
            (_, Kind::P, _) => const { &codes(" 01 00001") },
            (.., Mode::Both(..)) => const { &codes("10 11 00010") },
            (.., Mode::Backward(_)) => const { &codes("010 011 000010") },
            _ => const { &codes("0010 0011 000011") },
        }
    }

    #[inline(always)]
    fn put_vector(&mut self, out: &mut Cursor, direction: usize, motion: Motion) {
        let predictor = std::mem::replace(&mut self.predictors[direction], motion);
        let differences = [motion.x - predictor.x, motion.y - predictor.y];
        for (difference, f_code) in differences.into_iter().zip(self.f_codes) {
            let (bits, len) = vector_code(difference.into(), f_code);
            out.put(bits, len);
        }
    }

    #[inline(always)]
    fn put_intra_blocks(&mut self, out: &mut Cursor, levels: &Levels) {
        for block in 0..6_usize {
            let level = i32::from(levels.block(block)[0]) + 128;
            let previous = std::mem::replace(&mut self.dc[block.saturating_sub(3)], level);
            put_dc(out, self.codec, block >= 4, level, previous);
            put_levels(out, self.codec, true, levels.block(block), levels.masks[block]);
        }
    }

    #[inline(always)]
    fn put_coded_blocks(&self, out: &mut Cursor, levels: &Levels) {
        PATTERNS[usize::from(levels.pattern)].put(out);
        let mut left = levels.pattern;
        while left != 0 {
            let block = left.leading_zeros() as usize - 2;
            left ^= 32 >> block;
            put_levels(out, self.codec, false, levels.block(block), levels.masks[block]);
        }
    }
}
