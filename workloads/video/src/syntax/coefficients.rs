//! The block layer: levels in zigzag order, as runs of zeros and their ends.

use super::{
    bits::Cursor,
    codes::{Code, DC_SIZES, END_OF_BLOCK, ESCAPE, RUNS, codes},
};
use crate::Codec;

/// For each place in the scan, `8u + v`.
const ZIGZAG: [u8; 64] = {
    let (mut scan, mut u, mut v, mut place) = ([0; 64], 0, 0, 0);
    while place < 64 {
        scan[place] = 8 * u + v;
        (u, v) = match ((u + v) % 2 == 0, u, v) {
            (true, 7, _) | (false, 0, ..7) => (u, v + 1),
            (true, _, 0) | (false, _, 7) => (u + 1, v),
            (true, ..) => (u + 1, v - 1),
            (false, ..) => (u - 1, v + 1),
        };
        place += 1;
    }
    scan
};

/// For each place in the scan, where `Levels::block` has its level.
static PLACES: [u8; 64] = {
    let (mut places, mut place) = ([0; 64], 0);
    while place < 64 {
        places[place] = ZIGZAG[place] / 8 * 16 + ZIGZAG[place] % 8;
        place += 1;
    }
    places
};

/// Puts each byte of a block's mask into the scan's order, so that no zero is ever visited.
static SCANNED: [[u64; 256]; 8] = {
    let (mut table, mut i) = ([[0; 256]; 8], 0);
    while i < 64 * 256 {
        let (place, byte) = (i / 256, i % 256);
        let (u, v) = (ZIGZAG[place] / 8, ZIGZAG[place] % 8);
        table[u as usize][byte] |= (byte as u64 >> v & 1) << place;
        i += 1;
    }
    table
};

/// One more than the largest level that has a code.
const LEVELS: usize = 41;

/// By level less one, and run. Those that are missing need an escape.
type RunCodes = [[Code; 64]; LEVELS];

const fn run_codes(longest: u8) -> RunCodes {
    let (mut table, mut run) = ([[Code::NONE; 64]; LEVELS], 0);
    while run < RUNS.len() {
        let (codes, mut level) = (codes::<LEVELS>(RUNS[run]), 0);
        while level < LEVELS && codes[level].len <= longest {
            table[level][run] = codes[level];
            level += 1;
        }
        run += 1;
    }
    table
}

static MPEG: RunCodes = run_codes(16);
static H261: RunCodes = run_codes(13);

/// Writes an intra block's DC level, from 0 to 255.
#[inline(always)]
pub(super) fn put_dc(out: &mut Cursor, codec: Codec, is_chroma: bool, level: i32, previous: i32) {
    if codec == Codec::H261 {
        return out.put(if level == 128 { 255 } else { level as u32 }, 8);
    }
    let difference = level - previous;
    let size = 32 - difference.unsigned_abs().leading_zeros();
    let code = DC_SIZES[usize::from(is_chroma)][size as usize];
    let rest = (difference + (difference >> 31)) as u32 & ((1 << size) - 1);
    out.put(u32::from(code.bits) << size | rest, u32::from(code.len) + size);
}

/// Writes the levels under `mask`, except an intra block's DC, and ends the block.
#[inline(always)]
pub(super) fn put_levels(
    out: &mut Cursor,
    codec: Codec,
    is_intra: bool,
    levels: &[i16; 120],
    mask: u64,
) {
    let table = if codec == Codec::H261 { &H261 } else { &MPEG };
    let mut left = 0;
    for (u, byte) in mask.to_le_bytes().into_iter().enumerate() {
        left |= SCANNED[u][usize::from(byte)];
    }
    let mut next = 0;
    if is_intra {
        (left, next) = (left & !1, 1);
    } else if (left & 1 == 1) & (levels[0].abs() == 1) {
        // A block cannot end before it starts, so this level has a shorter code there.
        out.put(0b10 | u32::from(levels[0] < 0), 2);
        (left, next) = (left & !1, 1);
    }
    while left != 0 {
        let place = left.trailing_zeros() % 64;
        let level = i32::from(levels[usize::from(PLACES[place as usize] & 0x77)]);
        let run = (place - next) % 64;
        let code = table[(level.unsigned_abs() as usize - 1).min(LEVELS - 1)][run as usize];
        let (bits, len) = match code.len {
            0 => escaped(codec, run, level),
            len => (u32::from(code.bits) << 1 | u32::from(level < 0), u32::from(len) + 1),
        };
        out.put(bits, len);
        (left, next) = (left & (left - 1), place + 1);
    }
    END_OF_BLOCK.put(out);
}

#[cold]
fn escaped(codec: Codec, run: u32, level: i32) -> (u32, u32) {
    let (bits, len) = match (codec, level) {
        (Codec::Mpeg2, _) => (level & 0xfff, 12),
        (_, 128..) => (level, 16),
        (_, ..=-128) => (0x8000 | level & 0xff, 16),
        _ => (level & 0xff, 8),
    };
    ((u32::from(ESCAPE.bits) << 6 | run) << len | bits as u32, u32::from(ESCAPE.len) + 6 + len)
}
