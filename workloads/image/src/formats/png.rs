//! PNG.

use std::io::Write;

use fearless_simd::{Level, dispatch};
use flate2::{Compression, write::DeflateEncoder};
use png::{
    BitDepth, ColorType, Decoder, DecodingError, Encoder, EncodingError, Info, Limits,
    PixelDimensions, Transformations, Unit,
    chunk::{self, ChunkType},
};
use zlib_rs::{adler32::adler32, crc32::crc32};

use super::{
    bands::Checksum,
    orientation::Orientation,
    profile::{CENTIMETRES_PER_INCH, Profile},
    source::{Pixels, Reader, Source, declared},
};
use crate::{Channels, Depth, Fault, Shape, buffer::Buffer, raster::swap_pairs};

/// The decoder's own memory: room for the longest row, and for any sane profile.
const DECODER_BYTES: usize = 512 << 20;
const METRES_PER_INCH: f64 = CENTIMETRES_PER_INCH / 100.0;

/// Higher levels take several times as long, to save a few percent.
const LEVEL: u32 = 2;
const SUB: u8 = 1;
const PAETH: u8 = 4;
const ZLIB_HEADER: [u8; 2] = [0x78, 0x5e];
const EMPTY_LAST_BLOCK: [u8; 2] = [3, 0];
const EMPTY_CHUNK_BYTES: usize = 12;

const COLOURS: [ColorType; 4] =
    [ColorType::Grayscale, ColorType::GrayscaleAlpha, ColorType::Rgb, ColorType::Rgba];

pub(super) fn open(reader: Reader) -> Result<Source, Fault> {
    let mut decoder = Decoder::new_with_limits(reader, Limits { bytes: DECODER_BYTES });
    decoder.set_transformations(Transformations::EXPAND);
    decoder.set_ignore_text_chunk(true);
    let (width, height) = decoder.read_header_info()?.size();
    declared(width, height, Channels::Grey, Depth::Eight)?;
    let mut reader = decoder.read_info()?;
    let (colour, bits) = reader.output_color_type();
    let channels =
        Channels::counted(colour.samples()).ok_or(Fault::damaged("it has no samples"))?;
    let shape = Shape { width, height, channels, depth: Depth::holding(bits as u32) };

    let info = reader.info();
    let orientation = Orientation::from_exif(info.exif_metadata.as_deref());
    let has_more = info.animation_control.is_some_and(|it| it.num_frames > 1);
    let icc = info.icc_profile.as_deref().map(<[u8]>::to_vec);
    let srgb = info.srgb.filter(|_| icc.is_none());
    let density = info.pixel_dims.filter(|it| it.unit == Unit::Meter);
    let dpi = density.map(|it| [it.xppu, it.yppu].map(|it| f64::from(it) * METRES_PER_INCH));
    let cicp = info.coding_independent_code_points.map(|it| {
        let is_full = it.is_video_full_range_image.into();
        [it.color_primaries, it.transfer_function, it.matrix_coefficients, is_full]
    });
    let profile =
        Profile { icc, dpi, srgb, cicp, gamma: info.gama_chunk, primaries: info.chrm_chunk };
    let is_interlaced = info.interlaced;
    let mut left = shape.bytes();
    let decode = Box::new(move |rows: &mut [u8]| {
        if is_interlaced {
            reader.next_frame(rows)?;
        } else {
            rows.chunks_mut(shape.row_bytes())
                .try_for_each(|row| reader.read_row(row).map(drop))?;
            left -= rows.len();
            if left == 0 {
                // That checks the rest of the last chunk.
                reader.next_row()?;
            }
        }
        if is_swapped(shape) {
            swap_pairs(rows);
        }
        Ok(())
    });
    let pixels =
        if is_interlaced { Pixels::AtOnce(shape, decode) } else { Pixels::InOrder(shape, decode) };
    Ok(Source { orientation, profile, has_more, pixels })
}

fn is_swapped(shape: Shape) -> bool {
    shape.depth == Depth::Sixteen && cfg!(target_endian = "little")
}

/// All that comes before the first band.
pub(super) fn header(shape: Shape, profile: &Profile) -> Result<Vec<u8>, Fault> {
    let mut file = Vec::new();
    let mut writer = Encoder::with_info(&mut file, info(shape, profile))?.write_header()?;
    if let Some(codes) = profile.cicp {
        writer.write_chunk(chunk::cICP, &codes)?;
    }
    // The writer ends the file, which is too soon.
    writer.finish()?;
    file.truncate(file.len() - EMPTY_CHUNK_BYTES);
    Ok(file)
}

/// A band is deflated alone, and ends on a whole byte, so that they join up as one stream.
pub(super) fn encode_band(
    shape: Shape,
    number: usize,
    pixels: &[u8],
    output: &mut Vec<u8>,
) -> Result<Checksum, Fault> {
    let swapped = is_swapped(shape).then(|| {
        let mut copy = Buffer::copy_of(pixels);
        swap_pairs(&mut copy);
        copy
    });
    let rows = swapped.as_deref().unwrap_or(pixels).chunks(shape.row_bytes());
    let mut filtered = Buffer::new(pixels.len() + rows.len());
    // The row above the band is not at hand. Under a black one, Paeth's filter is the Sub filter.
    let black = vec![0; shape.row_bytes()];
    let aboves = [(SUB, &black[..])].into_iter().chain(rows.clone().map(|row| (PAETH, row)));
    for ((row, (filter, above)), line) in rows.zip(aboves).zip(filtered.chunks_mut(1 + black.len()))
    {
        line[0] = filter;
        dispatch!(Level::new(), _ => paeth(row, above, shape.pixel_bytes(), &mut line[1..]));
    }
    let start = if number == 0 { ZLIB_HEADER.to_vec() } else { Vec::new() };
    let mut deflater = DeflateEncoder::new(start, Compression::new(LEVEL));
    deflater.write_all(&filtered)?;
    write_chunk(chunk::IDAT, &deflater.flush_finish()?, output);
    Ok(Checksum { value: adler32(Checksum::EMPTY.value, &filtered), len: filtered.len() as u64 })
}

/// All that comes after the last band.
pub(super) fn trailer(checksum: Checksum) -> Vec<u8> {
    let (end, mut file) = ([&EMPTY_LAST_BLOCK[..], &checksum.value.to_be_bytes()], Vec::new());
    write_chunk(chunk::IDAT, &end.concat(), &mut file);
    write_chunk(chunk::IEND, &[], &mut file);
    file
}

fn write_chunk(ChunkType(kind): ChunkType, content: &[u8], output: &mut Vec<u8>) {
    let (len, check) = (content.len() as u32, crc32(crc32(0, &kind), content));
    for part in [&len.to_be_bytes(), &kind, content, &check.to_be_bytes()] {
        output.extend(part);
    }
}

fn info(shape: Shape, profile: &Profile) -> Info<'_> {
    let mut info = Info::with_size(shape.width, shape.height);
    info.color_type = COLOURS[shape.channels.count() - 1];
    info.bit_depth = if shape.depth == Depth::Eight { BitDepth::Eight } else { BitDepth::Sixteen };
    info.icc_profile = profile.icc.as_deref().map(Into::into);
    (info.srgb, info.source_gamma) = (profile.srgb, profile.gamma);
    info.source_chromaticities = profile.primaries;
    info.pixel_dims = profile.dpi.map(|dpi| {
        let [xppu, yppu] = dpi.map(|it| (it / METRES_PER_INCH).round() as u32);
        PixelDimensions { xppu, yppu, unit: Unit::Meter }
    });
    info
}

/// Takes from each byte whichever neighbour is nearest to the plane through all three.
#[inline(always)]
fn paeth(row: &[u8], above: &[u8], step: usize, filtered: &mut [u8]) {
    for index in 0..step {
        filtered[index] = row[index].wrapping_sub(above[index]);
    }
    let neighbours = row.iter().zip(&above[step..]).zip(above);
    let bytes = filtered[step..].iter_mut().zip(&row[step..]);
    for ((filtered, byte), ((&left, &up), &corner)) in bytes.zip(neighbours) {
        let (across, down) =
            (i16::from(up) - i16::from(corner), i16::from(left) - i16::from(corner));
        let (to_left, to_up, to_corner) = (across.abs(), down.abs(), (across + down).abs());
        let other = if to_up <= to_corner { up } else { corner };
        *filtered = byte.wrapping_sub(if to_left <= to_up.min(to_corner) { left } else { other });
    }
}

impl From<DecodingError> for Fault {
    fn from(error: DecodingError) -> Self {
        match error {
            DecodingError::IoError(error) => error.into(),
            other => Self::damaged(other),
        }
    }
}

impl From<EncodingError> for Fault {
    fn from(error: EncodingError) -> Self {
        match error {
            EncodingError::IoError(error) => error.into(),
            other => Self::refused(other),
        }
    }
}
