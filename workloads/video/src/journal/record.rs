//! Writing a journal, as the macroblocks are coded.

use std::ops::Range;

use super::{
    Context, Journal, NOISE_BITS, SCAN,
    golomb::{put_signed, put_unsigned},
};
use crate::{
    Kind, Picture,
    block::Levels,
    motion::Motion,
    reference::Trace,
    syntax::{BitWriter, Cursor, Mode},
};

/// Six blocks of the largest levels, and all else.
const MOST_ENTRY_BYTES: usize = 2048;

/// For each frequency, its place in [`SCAN`].
const PLACES: [u8; 64] = {
    let (mut places, mut place) = ([0; 64], 0);
    while place < 64 {
        places[SCAN[place] as usize] = place as u8;
        place += 1;
    }
    places
};

pub(crate) struct Recorder {
    picture: Picture,
    context: Context,
    out: BitWriter,
}

impl Recorder {
    /// For an I or a P picture.
    pub(crate) fn new(picture: &Picture) -> Self {
        Self { picture: *picture, context: Context::new(picture), out: BitWriter::default() }
    }

    #[inline(never)]
    pub(crate) fn put(&mut self, mode: Mode, trace: Trace, quantiser: u8, levels: &Levels) {
        let (context, out) = (&mut self.context, &mut self.out.reserve(MOST_ENTRY_BYTES));
        let is_intra = mode == Mode::Intra;
        if self.picture.kind != Kind::I {
            put_unsigned(out, if is_intra { 2 } else { matches!(mode, Mode::Filtered(_)).into() });
            if let Mode::Forward(motion) | Mode::Filtered(motion) = mode {
                put_change(out, std::mem::replace(&mut context.motion, motion), motion);
            }
            put_change(out, context.usual_drift(mode), trace.drift);
        }
        let noise = (trace.noise >> NOISE_BITS) as i16;
        put_signed(out, noise - std::mem::replace(&mut context.noise, noise));
        out.put(trace.noise % (1 << NOISE_BITS), NOISE_BITS);
        if !is_intra {
            if levels.pattern == 0 {
                return out.put(0, 1);
            }
            out.put(64 | u32::from(levels.pattern), 7);
        }
        let last = std::mem::replace(&mut context.quantiser, quantiser);
        put_signed(out, i16::from(quantiser) - i16::from(last));
        for block in (0..6_usize).filter(|block| is_intra || levels.pattern & 32 >> block != 0) {
            let (values, mut mask) = (levels.block(block), levels.masks[block]);
            if is_intra {
                let last = std::mem::replace(&mut context.dc[block.saturating_sub(3)], values[0]);
                put_signed(out, values[0] - last);
                mask &= !1;
            }
            put_unsigned(out, mask.count_ones() - u32::from(!is_intra));
            let scanned = ones(mask).fold(0, |all, frequency| all | 1 << PLACES[frequency]);
            let mut next = usize::from(is_intra);
            for place in ones(scanned) {
                let level = values[usize::from(SCAN[place] / 8 * 16 + SCAN[place] % 8)];
                put_unsigned(out, (place - next) as u32);
                put_unsigned(out, u32::from(level.unsigned_abs()) - 1);
                out.put((level < 0).into(), 1);
                next = place + 1;
            }
        }
    }

    pub(crate) fn finish(mut self, bands: Range<usize>) -> Journal {
        self.out.fields(&[(0, 32); 2]);
        Journal { bands, picture: self.picture, bytes: self.out.take().bytes }
    }
}

fn put_change(out: &mut Cursor, from: Motion, to: Motion) {
    put_signed(out, to.x.wrapping_sub(from.x));
    put_signed(out, to.y.wrapping_sub(from.y));
}

/// The places of the bits that are set, from the lowest.
fn ones(mut bits: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let place = (bits != 0).then_some(bits.trailing_zeros() as usize)?;
        bits &= bits - 1;
        Some(place)
    })
}
