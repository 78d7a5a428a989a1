//! PNG.

use std::io::Write;

use fearless_simd::{Level, dispatch};
use flate2::{Compression, write::DeflateEncoder};
use png::{
    BitDepth, ColorType, Decoder, DecodingError, Encoder, EncodingError, Info, Limits,
    PixelDimensions, Transformations, Unit, chunk::IDAT,
};
use simd_adler32::Adler32;

use super::{
    Encoding, Orientation, Pixels, Profile, Reader, Source, bands::encode_in_order, declared,
    profile::CENTIMETRES_PER_INCH,
};
use crate::{Channels, Depth, Fault, Shape, raster::Rows};

/// The decoder's own memory: room for the longest row, and for any sane profile.
const DECODER_BYTES: usize = 512 << 20;
const METRES_PER_INCH: f64 = CENTIMETRES_PER_INCH / 100.0;

/// Large beside the 32 KiB that deflate looks back.
const BAND_BYTES: usize = 512 << 10;
/// Higher levels take several times as long, to save a few percent.
const LEVEL: u32 = 2;
const PAETH: u8 = 4;
const ZLIB_HEADER: [u8; 2] = [0x78, 0x5e];
const EMPTY_LAST_BLOCK: [u8; 2] = [3, 0];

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
    let decode = Box::new(move |pixels: &mut [u8]| Ok(reader.next_frame(pixels).map(drop)?));
    let pixels = Pixels::Coded(Rows { shape, offset: 0, is_big_endian: true }, decode);
    Ok(Source { orientation, profile, has_more, ..Source::new(pixels) })
}

/// Each band is deflated alone, and ends on a whole byte, so that they join up as one stream.
pub(super) fn encode(
    encoding: &Encoding,
    pixels: &[u8],
    threads: usize,
    output: &mut dyn Write,
) -> Result<(), Fault> {
    let shape = encoding.shape;
    let mut writer = Encoder::with_info(output, header(encoding))?.write_header()?;
    if let Some(codes) = encoding.profile.cicp {
        writer.write_chunk(png::chunk::cICP, &codes)?;
    }
    let (row_bytes, height) = (shape.row_bytes(), shape.height as usize);
    let rows = BAND_BYTES.div_ceil(row_bytes);
    let (bands, black) = (height.div_ceil(rows), vec![0; row_bytes]);
    let row = |y: usize| &pixels[y * row_bytes..][..row_bytes];
    let encode = |band: usize| {
        let rows = band * rows..height.min((band + 1) * rows);
        let mut filtered = vec![PAETH; rows.len() * (1 + row_bytes)];
        for (y, line) in rows.zip(filtered.chunks_mut(1 + row_bytes)) {
            let (above, step) = (y.checked_sub(1).map_or(&black[..], row), shape.pixel_bytes());
            dispatch!(Level::new(), _ => paeth(row(y), above, step, &mut line[1..]));
        }
        let start = if band == 0 { ZLIB_HEADER.to_vec() } else { Vec::new() };
        let mut deflater = DeflateEncoder::new(start, Compression::new(LEVEL));
        deflater.write_all(&filtered)?;
        Ok((deflater.flush_finish()?, filtered))
    };
    let mut checksum = Adler32::new();
    encode_in_order(bands, threads, encode, |band, (mut deflated, filtered)| {
        checksum.write(&filtered);
        if band + 1 == bands {
            deflated.extend(EMPTY_LAST_BLOCK.into_iter().chain(checksum.finish().to_be_bytes()));
        }
        Ok(writer.write_chunk(IDAT, &deflated)?)
    })?;
    Ok(writer.finish()?)
}

fn header(Encoding { shape, profile, .. }: &Encoding) -> Info<'_> {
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
