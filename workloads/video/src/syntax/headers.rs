//! Everything above the macroblock layer.

use super::{BitWriter, Bits, codes::STUFFING};
use crate::{Codec, Error, Format, Kind, Picture, Rate, Ratio, Settings};

/// By `frame_rate_code`, from 1.
const FRAME_RATES: [Ratio; 8] = [
    Ratio::new(24000, 1001),
    Ratio::new(24, 1),
    Ratio::new(25, 1),
    Ratio::new(30000, 1001),
    Ratio::new(30, 1),
    Ratio::new(50, 1),
    Ratio::new(60000, 1001),
    Ratio::new(60, 1),
];

/// MPEG-1's shapes of a pixel, as height over width, by `pel_aspect_ratio` from 1.
const PIXEL_SHAPES: [f64; 14] = [
    1.0, 0.6735, 0.7031, 0.7615, 0.8055, 0.8437, 0.8935, 0.9157, 0.9815, 1.0255, 1.0695, 1.0950,
    1.1575, 1.2015,
];

/// MPEG-2's levels of the Main profile: the code, the most that it allows of width, height,
/// frames/s and luma samples/s, and its bit rate in 400 bit/s and buffer in 16 kibibits.
const LEVELS: [(u32, [f64; 4], u32, u32); 3] = [
    (8, [720.0, 576.0, 30.0, 10_368_000.0], 37_500, 112),
    (6, [1440.0, 1152.0, 60.0, 47_001_600.0], 150_000, 448),
    (4, [1920.0, 1152.0, 60.0, 62_668_800.0], 200_000, 597),
];

const MARKER: (u32, u32) = (1, 1);

/// For each axis, the code that lets vectors reach its range, or 0 for H.261, which has no choice.
pub(crate) fn f_codes(codec: Codec, range: u16) -> [u32; 2] {
    let code = |range| if codec == Codec::H261 { 0 } else { (u32::from(range) | 7).ilog2() - 1 };
    ranges(codec, range).map(code)
}

/// The range along each axis. No level of MPEG-2 allows a longer vertical vector.
#[inline(always)]
pub(crate) fn ranges(codec: Codec, range: u16) -> [u16; 2] {
    [range, if codec == Codec::Mpeg2 { range.min(127) } else { range }]
}

/// A format that the codec can hold, with its codes.
#[derive(Clone)]
pub(crate) struct Headers {
    codec: Codec,
    format: Format,
    /// `frame_rate_code`, and MPEG-2's multiplier and divisor, each less one.
    rate: [u32; 3],
    has_b_frames: bool,
    /// Zero with a fixed quantiser, whose rate cannot be known.
    bitrate: u64,
}

impl Headers {
    pub(crate) fn new(format: Format, settings: &Settings) -> Result<Self, Error> {
        let (codec, Format { width, height, frame_rate, .. }) = (settings.codec, format);
        let fits = |side: u32| match codec {
            Codec::H261 => matches!((width, height), (352, 288) | (176, 144)),
            Codec::Mpeg1 => (1..4096).contains(&side),
            Codec::Mpeg2 => side < 16384 && !side.is_multiple_of(4096),
        };
        if !(fits(width) && fits(height)) {
            return Err(Error::Size { codec, width, height });
        }
        let rate = rate_codes(codec, frame_rate.value())
            .ok_or(Error::FrameRate { codec, rate: frame_rate })?;
        let bitrate = if let Rate::Bitrate(bits) = settings.rate { bits } else { 0 };
        Ok(Self { codec, format, rate, has_b_frames: settings.b_frames > 0, bitrate })
    }

    /// Every intra picture starts a closed group and repeats the sequence header, so a player can
    /// start there.
    pub(crate) fn start_picture(&self, out: &mut BitWriter, picture: &Picture) {
        if self.codec == Codec::H261 {
            let ticks_per_frame =
                (FRAME_RATES[3].value() / self.format.frame_rate.value()).max(1.0);
            let tick = (picture.number as f64 * ticks_per_frame).round() as u64 % 32;
            let (is_intra, is_cif) = (picture.kind == Kind::I, self.format.width == 352);
            // An intra picture releases a frozen display. The two ones turn still images off.
            let flags = u32::from(is_intra) << 3 | u32::from(is_cif) << 2 | 0b11;
            return out.fields(&[(0x10, 20), (tick as u32, 5), (flags, 6), (0, 1)]);
        }
        if picture.kind == Kind::I {
            self.put_sequence(out);
            self.put_group(out, picture.number);
        }
        start_code(out, 0x00);
        // The last field says that the rate is variable.
        out.fields(&[(picture.since_intra.into(), 10), (picture.kind as u32 + 1, 3), (0xffff, 16)]);
        let (directions, f_codes) = (picture.kind as usize, f_codes(self.codec, picture.range));
        for _ in 0..directions {
            out.fields(&[(if self.codec == Codec::Mpeg1 { f_codes[0] } else { 7 }, 4)]);
        }
        out.fields(&[(0, 1)]);
        if self.codec == Codec::Mpeg2 {
            start_extension(out, 8);
            for direction in 0..2 {
                out.fields(
                    &f_codes.map(|code| (if direction < directions { code } else { 15 }, 4)),
                );
            }
            // 8-bit DC; a frame picture; frame prediction and DCT alone; progressive.
            out.fields(&[(0, 2), (3, 2), (0b01_0000_0110, 10)]);
        }
        out.align();
    }

    /// Writes the picture's slices, with stuffing up to a whole byte and to `least_bits`.
    pub(crate) fn end_picture(&self, out: &mut BitWriter, slices: &[Bits], least_bits: u64) {
        let len: usize = slices.iter().map(|bits| bits.len).sum();
        // Zeros may come before any start code, but a strict ffmpeg dislikes them after a picture.
        while self.codec != Codec::H261 && ((out.len() + len) as u64) < least_bits {
            out.fields(&[(0, 32)]);
        }
        slices.iter().for_each(|bits| out.append(bits));
        while !out.len().is_multiple_of(8) || (out.len() as u64) < least_bits {
            STUFFING.put(&mut out.reserve(2));
        }
    }

    pub(crate) fn end_sequence(&self, out: &mut BitWriter) {
        if self.codec != Codec::H261 {
            start_code(out, 0xb7);
        }
    }

    /// Starts the slice or group of blocks whose first macroblock is here.
    pub(crate) fn start_slice(
        &self,
        out: &mut BitWriter,
        column: usize,
        row: usize,
        quantiser: u8,
    ) {
        let row = row as u32;
        if self.codec == Codec::H261 {
            out.fields(&[(1, 16), (row / 3 * 2 + u32::from(column > 0) + 1, 4)]);
        } else if self.codec == Codec::Mpeg2 && self.format.height > 2800 {
            start_code(out, row % 128 + 1);
            out.fields(&[(row / 128, 3)]);
        } else {
            start_code(out, row + 1);
        }
        out.fields(&[(quantiser.into(), 5), (0, 1)]);
    }

    pub(crate) fn end_slice(&self, out: &mut BitWriter) {
        if self.codec != Codec::H261 {
            out.align();
        }
    }

    fn put_sequence(&self, out: &mut BitWriter) {
        let Format { width, height, frame_rate, colour, .. } = self.format;
        let (across, down, rate) = (f64::from(width), f64::from(height), frame_rate.value());
        let needs = [across, down, rate, across * down * rate];
        let suffices =
            |limits: &[f64; 4]| needs.iter().zip(limits).all(|(need, most)| need <= most);
        let wanted = self.bitrate.div_ceil(400) as u32;
        let level = LEVELS.into_iter().find(|level| suffices(&level.1) && wanted <= level.2);
        // What is beyond every level can only be marked as the highest.
        let (level, _, bit_rate, buffer) = level.unwrap_or(LEVELS[2]);
        // All ones is MPEG-1's mark of a variable rate. MPEG-2 states an upper bound.
        let bit_rate = if self.codec == Codec::Mpeg1 { 0x3ffff } else { bit_rate.max(wanted) };
        start_code(out, 0xb3);
        out.fields(&[(width & 0xfff, 12), (height & 0xfff, 12), (self.aspect().0, 4)]);
        // The zeros: parameters are not constrained, and both matrices are the defaults.
        out.fields(&[(self.rate[0], 4), (bit_rate & 0x3ffff, 18), MARKER, (buffer, 10), (0, 3)]);
        if self.codec == Codec::Mpeg1 {
            return;
        }
        start_extension(out, 1);
        // The Main profile, progressive, 4:2:0.
        out.fields(&[(4, 4), (level, 4), (1, 1), (1, 2), (width >> 12, 2), (height >> 12, 2)]);
        let low_delay = u32::from(!self.has_b_frames);
        out.fields(&[
            (bit_rate >> 18, 12),
            MARKER,
            (0, 8),
            (low_delay, 1),
            (self.rate[1], 2),
            (self.rate[2], 5),
        ]);
        if let Some(colour) = colour {
            start_extension(out, 2);
            // No analogue format is specified.
            out.fields(&[(5, 3), (1, 1)]);
            for code in [colour.primaries, colour.transfer, colour.matrix] {
                // Zero is forbidden here.
                out.fields(&[(if code == 0 { 2 } else { code.into() }, 8)]);
            }
            out.fields(&[(width, 14), MARKER, (height, 14)]);
        }
    }

    fn put_group(&self, out: &mut BitWriter, frame: u64) {
        let per_second = self.format.frame_rate.value().round().max(1.0) as u64;
        let (seconds, frames) = (frame / per_second, (frame % per_second).min(59) as u32);
        let [hours, minutes, seconds] =
            [seconds / 3600 % 24, seconds / 60 % 60, seconds % 60].map(|part| part as u32);
        start_code(out, 0xb8);
        out.fields(&[(0, 1), (hours, 5), (minutes, 6), MARKER, (seconds, 6), (frames, 6)]);
        // Closed, and not broken.
        out.fields(&[(0b10, 2)]);
    }

    /// The nearest shape that the codec can state: its code, and the factor by which it is off.
    pub(crate) fn aspect(&self) -> (u32, f64) {
        let Format { width, height, pixel_aspect: shape, .. } = self.format;
        let wanted = if shape.num == 0 || shape.den == 0 { 1.0 } else { 1.0 / shape.value() };
        // MPEG-2 states the shape of the whole picture, unless its pixels are square.
        let storage = f64::from(width) / f64::from(height);
        let by_picture = [1.0, storage * 3.0 / 4.0, storage * 9.0 / 16.0, storage / 2.21];
        let shapes = if self.codec == Codec::Mpeg1 { &PIXEL_SHAPES[..] } else { &by_picture };
        let misses = shapes.iter().map(|shape| (shape / wanted).max(wanted / shape));
        (1..).zip(misses).min_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or((1, 1.0))
    }
}

fn rate_codes(codec: Codec, rate: f64) -> Option<[u32; 3]> {
    // Takes 29.97 for 30000/1001, but does not take either for 30.
    const TOLERANCE: f64 = 2e-4;
    let (multipliers, divisors) = match codec {
        Codec::H261 => return (1.0..=30.0).contains(&rate).then_some([0; 3]),
        Codec::Mpeg1 => (1, 1),
        Codec::Mpeg2 => (4, 32),
    };
    let factors = (0..multipliers).flat_map(|n| (0..divisors).map(move |d| (n, d)));
    factors.flat_map(|(n, d)| (1..=8).map(move |code| [code, n, d])).find(|&[code, n, d]| {
        let stated = FRAME_RATES[code as usize - 1].value() * f64::from(n + 1) / f64::from(d + 1);
        (stated / rate - 1.0).abs() < TOLERANCE
    })
}

fn start_code(out: &mut BitWriter, code: u32) {
    out.align();
    out.fields(&[(0x100 | code, 32)]);
}

fn start_extension(out: &mut BitWriter, identifier: u32) {
    start_code(out, 0xb5);
    out.fields(&[(identifier, 4)]);
}
