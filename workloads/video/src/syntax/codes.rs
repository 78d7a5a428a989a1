//! The variable-length codes, as annex B of ITU-T H.262 prints them. MPEG-1 has the same, and
//! H.261 has those that it needs.

use super::bits::Cursor;

#[derive(Clone, Copy)]
pub(super) struct Code {
    pub bits: u16,
    pub len: u8,
}

impl Code {
    pub(super) const NONE: Self = Self { bits: 0, len: 0 };

    pub(super) const fn new(digits: &str) -> Self {
        codes::<1>(digits)[0]
    }

    #[inline(always)]
    pub(super) fn put(self, out: &mut Cursor) {
        out.put(self.bits.into(), self.len.into());
    }
}

/// Reads codes between spaces. Any left over are [`Code::NONE`].
pub(super) const fn codes<const N: usize>(text: &str) -> [Code; N] {
    let (text, mut codes) = (text.as_bytes(), [Code::NONE; N]);
    let (mut at, mut index) = (0, 0);
    while at < text.len() {
        if text[at] == b' ' {
            index += 1;
        } else {
            let Code { bits, len } = codes[index];
            codes[index] = Code { bits: bits << 1 | (text[at] - b'0') as u16, len: len + 1 };
        }
        at += 1;
    }
    codes
}

/// Macroblock address increments, from 1.
pub(super) const INCREMENTS: [Code; 33] = codes(
    "1 011 010 0011 0010 00011 00010 0000111 0000110 00001011 00001010 00001001 00001000 \
     00000111 00000110 0000010111 0000010110 0000010101 0000010100 0000010011 0000010010 \
     00000100011 00000100010 00000100001 00000100000 00000011111 00000011110 00000011101 \
     00000011100 00000011011 00000011010 00000011001 00000011000",
);
/// Adds 33 to the next increment.
pub(super) const INCREMENT_ESCAPE: Code = Code::new("00000001000");
/// Stands in place of an increment, and means nothing.
pub(super) const STUFFING: Code = Code::new("00000001111");

/// The sizes of DC differences, for luma and for chroma.
pub(super) const DC_SIZES: [[Code; 9]; 2] = [
    codes("100 00 01 101 110 1110 11110 111110 1111110"),
    codes("00 01 10 110 1110 11110 111110 1111110 11111110"),
];

/// By coded block pattern.
pub(super) const PATTERNS: [Code; 64] = {
    // The patterns of each length, whose codes count down from 111.
    const BY_LENGTH: [&[usize]; 7] = [
        &[60],
        &[4, 8, 16, 32],
        &[12, 48, 20, 40, 28, 44, 52, 56, 1, 61, 2, 62],
        &[24, 36, 3, 63],
        &[5, 9, 17, 33, 6, 10, 18, 34],
        &[
            7, 11, 19, 35, 13, 49, 21, 41, 14, 50, 22, 42, 15, 51, 23, 43, 25, 37, 26, 38, 29, 45,
            53, 57, 30, 46, 54, 58,
        ],
        &[31, 47, 55, 59, 27, 39],
    ];
    let mut table = [Code::NONE; 64];
    let (mut bits, mut row) = (0b1000, 0);
    while row < BY_LENGTH.len() {
        let mut i = 0;
        while i < BY_LENGTH[row].len() {
            bits -= 1;
            table[BY_LENGTH[row][i]] = Code { bits, len: row as u8 + 3 };
            i += 1;
        }
        (bits, row) = (bits << 1, row + 1);
    }
    table
};

pub(super) const END_OF_BLOCK: Code = Code::new("10");
pub(super) const ESCAPE: Code = Code::new("000001");

/// For each run of zeros, the codes of levels from 1, without their sign.
pub(super) const RUNS: [&str; 32] = [
    "11 0100 00101 0000110 00100110 00100001 0000001010 000000011101 000000011000 000000010011 \
     000000010000 0000000011010 0000000011001 0000000011000 0000000010111 00000000011111 \
     00000000011110 00000000011101 00000000011100 00000000011011 00000000011010 00000000011001 \
     00000000011000 00000000010111 00000000010110 00000000010101 00000000010100 00000000010011 \
     00000000010010 00000000010001 00000000010000 000000000011000 000000000010111 \
     000000000010110 000000000010101 000000000010100 000000000010011 000000000010010 \
     000000000010001 000000000010000",
    "011 000110 00100101 0000001100 000000011011 0000000010110 0000000010101 000000000011111 \
     000000000011110 000000000011101 000000000011100 000000000011011 000000000011010 \
     000000000011001 0000000000010011 0000000000010010 0000000000010001 0000000000010000",
    "0101 0000100 0000001011 000000010100 0000000010100",
    "00111 00100100 000000011100 0000000010011",
    "00110 0000001111 000000010010",
    "000111 0000001001 0000000010010",
    "000101 000000011110 0000000000010100",
    "000100 000000010101",
    "0000111 000000010001",
    "0000101 0000000010001",
    "00100111 0000000010000",
    "00100011 0000000000011010",
    "00100010 0000000000011001",
    "00100000 0000000000011000",
    "0000001110 0000000000010111",
    "0000001101 0000000000010110",
    "0000001000 0000000000010101",
    "000000011111",
    "000000011010",
    "000000011001",
    "000000010111",
    "000000010110",
    "0000000011111",
    "0000000011110",
    "0000000011101",
    "0000000011100",
    "0000000011011",
    "0000000000011111",
    "0000000000011110",
    "0000000000011101",
    "0000000000011100",
    "0000000000011011",
];

/// The bits and length of one component of a vector, less its prediction. `f_code` 0 stands for
/// H.261, which counts whole pixels.
#[inline(always)]
pub(super) const fn vector_code(difference: i32, f_code: u32) -> (u32, u32) {
    let (difference, extra) =
        if f_code == 0 { (difference / 2, 0) } else { (difference, f_code - 1) };
    // Differences wrap around.
    let difference = difference << (27 - extra) >> (27 - extra);
    if difference == 0 {
        return (1, 1);
    }
    // The motion codes 0, -1, 1, -2 and so on are written as the increments 1, 2, 3, 4.
    let beyond = difference.unsigned_abs() - 1;
    let code = INCREMENTS[2 * (beyond >> extra) as usize + 1 + (difference > 0) as usize];
    ((code.bits as u32) << extra | beyond & ((1 << extra) - 1), code.len as u32 + extra)
}

/// The length of each difference's code, modulo 2048.
pub(crate) fn vector_lengths(f_code: u32) -> &'static [u8; 2048] {
    static LENGTHS: [[u8; 2048]; 8] = {
        let (mut lengths, mut i) = ([[0; 2048]; 8], 0);
        while i < 8 * 2048 {
            lengths[i / 2048][i % 2048] = vector_code(i as i32 % 2048, i as u32 / 2048).1 as u8;
            i += 1;
        }
        lengths
    };
    &LENGTHS[f_code as usize]
}
