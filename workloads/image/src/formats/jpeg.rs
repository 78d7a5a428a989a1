//! JPEG.

use std::io::{BufRead, Write};

use fearless_simd::{Level, dispatch};
use jpeg_encoder::{
    ChromaSubsamplingMethod, Encoder, EncodingError, ImageBuffer, JpegColorType, PixelDensity,
    PixelDensityUnit, SamplingFactor, rgb_to_ycbcr,
};
use zune_jpeg::{
    JpegDecoder,
    errors::DecodeErrors,
    zune_core::{
        bytestream::{ZByteReaderTrait, ZCursor},
        colorspace::ColorSpace,
        options::DecoderOptions,
    },
};

use super::{
    Encoding, Orientation, Pixels, Profile, Reader, Source, bands::encode_in_order, declared,
    orientation::read_exif, profile::CENTIMETRES_PER_INCH,
};
use crate::{Channels, Depth, Fault, Shape, raster::Rows, unnamed};

/// What libjpeg, and so most programs, will read.
pub(super) const MAX_SIDE: u32 = 65_500;
/// From this quality up, colour is kept at full resolution.
const FULL_COLOUR_QUALITY: u8 = 90;
/// About how many blocks of pixels are encoded together, between two restart markers.
const BAND_BLOCKS: usize = 4096;

const FILLER: u8 = 128;
const START_OF_FRAME: u8 = 0xc0;
const FIRST_RESTART: u8 = 0xd0;
const END_OF_IMAGE: [u8; 2] = [0xff, 0xd9];
const START_OF_SCAN: u8 = 0xda;

pub(super) fn open(mut reader: Reader) -> Result<Source, Fault> {
    let dpi = dpi(reader.fill_buf()?);
    let file = reader.get_ref().try_clone()?;
    let mut decoder = decoder_of(reader, ColorSpace::RGB);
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
    let decode = Box::new(move |pixels: &mut [u8]| {
        // The decoder seeks often, which is quick only in memory.
        let file = unnamed::content(&file)?;
        decoder_of(ZCursor::new(&file), wanted).decode_into(pixels)?;
        // A file that is cut short and has an end marker all the same is filled with grey. Strict
        // mode tells it from a picture that ends so.
        if pixels.iter().rev().take(shape.row_bytes()).all(|sample| *sample == FILLER) {
            let mut strict = decoder_of(ZCursor::new(&file), wanted);
            strict.set_options(strict.options().set_strict_mode(true));
            strict.decode_into(pixels).map_err(|_| Fault::Truncated)?;
        }
        Ok(())
    });
    Ok(Source { orientation, profile, ..Source::new(Pixels::Coded(Rows::native(shape), decode)) })
}

fn decoder_of<R: ZByteReaderTrait>(reader: R, output: ColorSpace) -> JpegDecoder<R> {
    let options = DecoderOptions::default().set_max_width(usize::MAX).set_max_height(usize::MAX);
    // Strict mode refuses the harmless flaws of real cameras' files. Without it, only incremental
    // mode reports a missing end, which would otherwise be filled with grey.
    let options = options.set_strict_mode(false).jpeg_set_out_colorspace(output);
    let mut decoder = JpegDecoder::new_with_options(reader, options);
    decoder.set_incremental_mode(true);
    decoder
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

/// Each band is encoded as an image of its own. Nothing carries over a restart marker, so their
/// scans join up as the scan of the whole.
pub(super) fn encode(
    encoding: &Encoding,
    pixels: &[u8],
    threads: usize,
    output: &mut dyn Write,
) -> Result<(), Fault> {
    let &Encoding { shape, ref profile, quality, .. } = encoding;
    let has_colour = shape.channels.has_colour();
    let (sampling, block) = match has_colour && quality < FULL_COLOUR_QUALITY {
        true => (SamplingFactor::F_2_2, 16),
        false => (SamplingFactor::F_1_1, 8),
    };
    let across = (shape.width as usize).div_ceil(block);
    let down = BAND_BLOCKS.div_ceil(across);
    let bands = Vec::from_iter(pixels.chunks(down * block * shape.row_bytes()));
    let encode = |band: usize| {
        let mut file = Vec::new();
        let mut encoder = Encoder::new(&mut file, quality);
        encoder.set_sampling_factor(sampling);
        encoder.set_chroma_subsampling_method(ChromaSubsamplingMethod::Average);
        encoder.set_restart_interval((across * down) as u16);
        if let Some(dpi) = profile.dpi {
            let density = dpi.map(|it| it.round().max(1.0) as u16).into();
            encoder.set_density(PixelDensity { density, unit: PixelDensityUnit::Inches });
        }
        if let Some(icc) = profile.icc.as_ref().filter(|_| band == 0) {
            encoder.add_icc_profile(icc)?;
        }
        encoder.encode_image(Band { pixels: bands[band], image: shape })?;
        Ok(file)
    };
    encode_in_order(bands.len(), threads, encode, |band, mut file| {
        let scan = set_height(&mut file, shape.height as u16);
        match band.checked_sub(1) {
            None => output.write_all(&file[..scan])?,
            Some(restarts) => output.write_all(&[0xff, FIRST_RESTART + (restarts % 8) as u8])?,
        }
        Ok(output.write_all(&file[scan..file.len() - END_OF_IMAGE.len()])?)
    })?;
    Ok(output.write_all(&END_OF_IMAGE)?)
}

/// Whole rows of an image. The encoder's own views convert them a sample at a time.
struct Band<'a> {
    pixels: &'a [u8],
    image: Shape,
}

impl ImageBuffer for Band<'_> {
    fn get_jpeg_color_type(&self) -> JpegColorType {
        if self.image.channels.has_colour() { JpegColorType::Ycbcr } else { JpegColorType::Luma }
    }

    fn width(&self) -> u16 {
        self.image.width as u16
    }

    fn height(&self) -> u16 {
        (self.pixels.len() / self.image.row_bytes()) as u16
    }

    fn fill_buffers(&self, y: u16, [lumas, blues, reds, _]: &mut [Vec<u8>; 4]) {
        let len = self.image.row_bytes();
        let row = &self.pixels[usize::from(y) * len..][..len];
        if !self.image.channels.has_colour() {
            return lumas.extend_from_slice(row);
        }
        let [lumas, blues, reds] = [lumas, blues, reds].map(|plane| {
            let start = plane.len();
            plane.resize(start + self.image.width as usize, 0);
            &mut plane[start..]
        });
        let samples = row.as_chunks().0.iter().zip(lumas).zip(blues).zip(reds);
        dispatch!(Level::new(), _ => for (((&[r, g, b], luma), blue), red) in samples {
            (*luma, *blue, *red) = rgb_to_ycbcr(r, g, b);
        });
    }
}

/// Changes the header of one of the encoder's own files, and returns its length.
fn set_height(file: &mut [u8], height: u16) -> usize {
    let mut segment = 2;
    loop {
        let (kind, len) = (file[segment + 1], [file[segment + 2], file[segment + 3]]);
        if kind == START_OF_FRAME {
            file[segment + 5..][..2].copy_from_slice(&height.to_be_bytes());
        }
        segment += 2 + usize::from(u16::from_be_bytes(len));
        if kind == START_OF_SCAN {
            return segment;
        }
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

impl From<EncodingError> for Fault {
    fn from(error: EncodingError) -> Self {
        match error {
            EncodingError::IoError(error) => error.into(),
            other => Self::refused(other),
        }
    }
}
