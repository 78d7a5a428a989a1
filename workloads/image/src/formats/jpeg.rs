//! JPEG.

use std::{
    fs::File,
    io::{self, BufRead},
    ops::Range,
};

use libjpeg_turbo_rs::{Encoder, JpegError, PixelFormat, Subsampling};
use zune_jpeg::{
    JpegDecoder, ScanlineReadStatus,
    errors::DecodeErrors,
    zune_core::{bytestream::ZCursor, colorspace::ColorSpace, options::DecoderOptions},
};

use super::{
    orientation::{Orientation, read_exif},
    profile::{CENTIMETRES_PER_INCH, Profile},
    source::{Pixels, Reader, Source, declared},
};
use crate::{Channels, Depth, Fault, Shape, unnamed};

/// What libjpeg, and so most programs, will read.
pub(super) const MAX_SIDE: u32 = 65_500;
/// From this quality up, colour is kept at full resolution.
const FULL_COLOUR_QUALITY: u8 = 90;
/// The rows that are encoded together when it is not.
pub(super) const TALLEST_BLOCK: usize = 16;

const FILLER: u8 = 128;
const DOTS_PER_INCH: u8 = 1;
const START_OF_FRAME: u8 = 0xc0;
const FIRST_RESTART: u8 = 0xd0;
pub(super) const END_OF_IMAGE: [u8; 2] = [0xff, 0xd9];
const START_OF_SCAN: u8 = 0xda;

type Decoder = JpegDecoder<ZCursor<Vec<u8>>>;

pub(super) fn open(mut reader: Reader) -> Result<Source, Fault> {
    let (dpi, file) = (dpi(reader.fill_buf()?), reader.get_ref().try_clone()?);
    let mut decoder = JpegDecoder::new_with_options(reader, options(ColorSpace::RGB, false));
    decoder.decode_headers()?;
    let (channels, wanted) = match decoder.input_colorspace() {
        Some(ColorSpace::Luma) => (Channels::Grey, ColorSpace::Luma),
        Some(ColorSpace::YCbCr | ColorSpace::RGB) => (Channels::Rgb, ColorSpace::RGB),
        _ => return Err(Fault::refused("only grey and RGB are supported, and not CMYK")),
    };
    let (width, height) = decoder.dimensions().unwrap_or_default();
    let shape = declared(width as u32, height as u32, channels, Depth::Eight)?;
    let orientation = Orientation::from_exif(decoder.exif().map(Vec::as_slice));
    let dpi = dpi.or_else(|| exif_dpi(decoder.exif()?));
    let profile = Profile { dpi, ..Profile::icc(decoder.icc_profile()) };
    let (mut left, mut started) = (shape.bytes(), None);
    let decode = Box::new(move |rows: &mut [u8]| {
        let decoder = match &mut started {
            Some(decoder) => decoder,
            None => started.insert(decoder_of(&file, wanted, false)?),
        };
        next_rows(decoder, shape, rows)?;
        left -= rows.len();
        // A file that is cut short and has an end marker all the same is filled with grey. Strict
        // mode tells it from a picture that ends so.
        if left == 0 && rows.iter().rev().take(shape.row_bytes()).all(|it| *it == FILLER) {
            let (mut strict, mut row) =
                (decoder_of(&file, wanted, true)?, vec![0; shape.row_bytes()]);
            let read = |_| next_rows(&mut strict, shape, &mut row);
            (0..height).try_for_each(read).map_err(|_| Fault::Truncated)?;
        }
        Ok(())
    });
    Ok(Source { orientation, profile, ..Source::new(Pixels::InOrder(shape, decode)) })
}

/// Strict mode refuses the harmless flaws of real cameras' files.
fn options(output: ColorSpace, is_strict: bool) -> DecoderOptions {
    let options = DecoderOptions::default().set_max_width(usize::MAX).set_max_height(usize::MAX);
    options.set_strict_mode(is_strict).jpeg_set_out_colorspace(output)
}

/// The decoder seeks often, which is quick only in memory.
fn decoder_of(file: &File, output: ColorSpace, is_strict: bool) -> io::Result<Decoder> {
    let content = ZCursor::new(unnamed::content(file)?);
    Ok(JpegDecoder::new_with_options(content, options(output, is_strict)))
}

fn next_rows(decoder: &mut Decoder, shape: Shape, mut rows: &mut [u8]) -> Result<(), Fault> {
    let mut session = decoder.scanline_output();
    while !rows.is_empty() {
        match session.read_scanlines(rows, shape.row_bytes())? {
            ScanlineReadStatus::RowsProcessed { rows: count @ 1.. } => {
                rows = &mut rows[count * shape.row_bytes()..];
            }
            _ => return Err(Fault::Truncated),
        }
    }
    Ok(())
}

/// From the JFIF segment at the start of a file.
fn dpi(start: &[u8]) -> Option<[f64; 2]> {
    let [_, _, unit, a, b, c, d] = *start.get(6..)?.strip_prefix(b"JFIF\0")?.first_chunk()?;
    let scale = [1.0, CENTIMETRES_PER_INCH].get(usize::from(unit).checked_sub(1)?).copied()?;
    Some([[a, b], [c, d]].map(|density| f64::from(u16::from_be_bytes(density)) * scale))
}

/// Cameras write no JFIF segment.
fn exif_dpi(exif: &[u8]) -> Option<[f64; 2]> {
    let exif = read_exif(exif)?;
    let value = |tag| exif.get_field(tag, exif::In::PRIMARY).map(|field| &field.value);
    let unit = value(exif::Tag::ResolutionUnit).and_then(|unit| unit.get_uint(0)).unwrap_or(2);
    let scale = [1.0, CENTIMETRES_PER_INCH].get(unit.checked_sub(2)? as usize).copied()?;
    let density = |tag| match value(tag)? {
        exif::Value::Rational(it) => Some(it.first()?.to_f64() * scale).filter(|it| it.is_normal()),
        _ => None,
    };
    Some([density(exif::Tag::XResolution)?, density(exif::Tag::YResolution)?])
}

/// All that comes before the first band, for bands of this many rows.
pub(super) fn header(
    shape: Shape,
    quality: u8,
    rows: usize,
    profile: &Profile,
) -> Result<Vec<u8>, Fault> {
    let block = if is_subsampled(shape, quality) { TALLEST_BLOCK } else { TALLEST_BLOCK / 2 };
    let interval = (shape.width as usize).div_ceil(block) * (rows / block);
    let speck = Shape { width: 1, ..shape };
    let mut encoder = encoder(speck, quality, &[0; 3][..speck.pixel_bytes()]);
    encoder = encoder.restart_blocks(interval as u16);
    if let Some(dpi) = profile.dpi {
        let [across, down] = dpi.map(|it| it.round().max(1.0) as u16);
        encoder = encoder.density(DOTS_PER_INCH, across, down);
    }
    if let Some(icc) = &profile.icc {
        encoder = encoder.icc_profile(icc);
    }
    let mut file = encoder.encode()?;
    let size = [shape.height, shape.width].map(|side| (side as u16).to_be_bytes());
    let frame = segment(&file, START_OF_FRAME).start;
    file[frame + 1..][..4].copy_from_slice(size.as_flattened());
    file.truncate(segment(&file, START_OF_SCAN).end);
    Ok(file)
}

/// A band is encoded as an image of its own. Nothing carries over a restart marker, so their scans
/// join up as the scan of the whole.
pub(super) fn encode_band(
    shape: Shape,
    quality: u8,
    number: usize,
    pixels: &[u8],
    output: &mut Vec<u8>,
) -> Result<(), Fault> {
    let file = encoder(shape, quality, pixels).encode()?;
    if let Some(restarts) = number.checked_sub(1) {
        output.extend([0xff, FIRST_RESTART + (restarts % 8) as u8]);
    }
    output.extend(&file[segment(&file, START_OF_SCAN).end..file.len() - END_OF_IMAGE.len()]);
    Ok(())
}

fn is_subsampled(shape: Shape, quality: u8) -> bool {
    shape.channels.has_colour() && quality < FULL_COLOUR_QUALITY
}

/// For some whole rows of such an image.
fn encoder(shape: Shape, quality: u8, pixels: &[u8]) -> Encoder<'_> {
    let format =
        if shape.channels.has_colour() { PixelFormat::Rgb } else { PixelFormat::Grayscale };
    Encoder::new(pixels, shape.width as usize, pixels.len() / shape.row_bytes(), format)
        .quality(quality.clamp(1, 100))
        .force_baseline(true)
        .subsampling(if is_subsampled(shape, quality) {
            Subsampling::S420
        } else {
            Subsampling::S444
        })
}

/// Where the content of a segment lies, in one of the encoder's own files.
fn segment(file: &[u8], kind: u8) -> Range<usize> {
    let mut start = 2;
    loop {
        let end = start + 2 + usize::from(u16::from_be_bytes([file[start + 2], file[start + 3]]));
        if file[start + 1] == kind {
            return start + 4..end;
        }
        start = end;
    }
}

impl From<DecodeErrors> for Fault {
    fn from(error: DecodeErrors) -> Self {
        match error {
            _ if error.is_recoverable_eof() => Self::Truncated,
            DecodeErrors::Unsupported(scheme) => Self::refused(format_args!("{scheme:?}")),
            other => Self::damaged(other),
        }
    }
}

impl From<JpegError> for Fault {
    fn from(error: JpegError) -> Self {
        Self::refused(error)
    }
}
