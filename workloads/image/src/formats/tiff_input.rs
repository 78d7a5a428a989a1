//! Reads TIFF. Plain uncompressed strips are read in place, and anything else is decoded first.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    os::unix::fs::FileExt,
};

use tiff::{
    TiffError,
    decoder::{ChunkType, Decoder, Limits, ifd::Value},
    tags::{ByteOrder, Tag},
};

use super::{
    orientation::Orientation,
    profile::{CENTIMETRES_PER_INCH, Profile},
    source::{Pixels, Reader, Source, declared, put, rescale},
};
use crate::{
    Channels, Depth, Fault, Sample, Shape,
    raster::{Raster, Rows},
};

/// Values of the photometric interpretation.
const WHITE_IS_ZERO: u32 = 0;
const BLACK_IS_ZERO: u32 = 1;
const RGB: u32 = 2;
const PALETTE: u32 = 3;
const YCBCR: u32 = 6;
/// Values of other tags.
const UNCOMPRESSED: u32 = 1;
const JPEG: u32 = 7;
const PREMULTIPLIED_ALPHA: u32 = 1;
const STRAIGHT_ALPHA: u32 = 2;
const INCHES: u32 = 2;
const CENTIMETRES: u32 = 3;
const LOWEST_BIT_FIRST: u32 = 2;
const REDUCED_IMAGE: u32 = 1;

/// How the decoder leaves the samples.
struct Storage {
    shape: Shape,
    colours: u32,
    bits: u32,
    /// In a pixel.
    samples: usize,
    is_planar: bool,
    /// Faxes store each byte backwards.
    has_reversed_bits: bool,
    is_premultiplied: bool,
    /// All the reds, then the greens, then the blues.
    palette: Vec<u16>,
}

pub(super) fn open(mut reader: Reader) -> Result<Source, Fault> {
    reader.rewind()?;
    let file = reader.get_ref().try_clone()?;
    // No tag is larger than the file. The decoder holds several bytes for each byte of one.
    let mut limits = Limits::unlimited();
    limits.ifd_value_size = file.metadata()?.len() as usize;
    limits.decoding_buffer_size = limits.ifd_value_size.saturating_mul(64).max(1 << 20);
    let mut decoder =
        Decoder::new(Patched { reader, patch: None, reverses_bits: false })?.with_limits(limits);
    let storage = Storage::read(&mut decoder)?;
    let start = start_of_plain_strips(&mut decoder, &storage, &file)?;
    let orientation = Orientation::from_tag(value(&mut decoder, Tag::Orientation, 1).unwrap_or(1));
    let icc = decoder.get_tag_u8_vec(Tag::IccProfile).ok();
    let profile = Profile { dpi: dpi(&mut decoder), ..Profile::icc(icc) };
    let is_big_endian = decoder.byte_order() == ByteOrder::BigEndian;
    let has_more = has_second_page(&mut decoder);

    let shape = storage.shape;
    let pixels = match start {
        Some(offset) => Pixels::Raw(Raster::within(file, Rows { shape, offset, is_big_endian })?),
        None => {
            if storage.colours == PALETTE {
                decoder.inner().patch = Some(palette_patch(&file, is_big_endian)?);
            }
            let decode = move |pixels: &mut [u8]| {
                decoder.seek_to_image(0)?;
                decoder.inner().reverses_bits = storage.has_reversed_bits;
                storage.decode(&mut decoder, pixels)
            };
            Pixels::AtOnce(shape, Box::new(decode))
        }
    };
    Ok(Source { orientation, profile, has_more, pixels })
}

/// A tag's first value.
fn value(decoder: &mut Decoder<Patched>, tag: Tag, default: u32) -> Result<u32, Fault> {
    let values = decoder.find_tag_unsigned_vec(tag)?;
    Ok(values.and_then(|values| values.first().copied()).unwrap_or(default))
}

fn dpi(decoder: &mut Decoder<Patched>) -> Option<[f64; 2]> {
    let scale = match value(decoder, Tag::ResolutionUnit, INCHES).ok()? {
        INCHES => 1.0,
        CENTIMETRES => CENTIMETRES_PER_INCH,
        _ => return None,
    };
    let [across, down] =
        [Tag::XResolution, Tag::YResolution].map(|tag| match decoder.get_tag(tag) {
            Ok(Value::Rational(above, below @ 1..)) => {
                Some(scale * f64::from(above) / f64::from(below))
            }
            _ => None,
        });
    Some([across?, down?])
}

/// A thumbnail, or a level of a pyramid, is not a page. It moves the decoder on.
fn has_second_page(decoder: &mut Decoder<Patched>) -> bool {
    decoder.more_images()
        && decoder.next_image().is_ok()
        && value(decoder, Tag::NewSubfileType, 0).is_ok_and(|kind| kind & REDUCED_IMAGE == 0)
}

/// Where the pixels start, if they lie in the file just as a raster's do. Refuses a file that ends
/// before any strip or tile does.
fn start_of_plain_strips(
    decoder: &mut Decoder<Patched>,
    storage: &Storage,
    file: &File,
) -> Result<Option<u64>, Fault> {
    let has_strips = decoder.get_chunk_type() == ChunkType::Strip;
    let (starts, lens) = match has_strips {
        true => (Tag::StripOffsets, Tag::StripByteCounts),
        false => (Tag::TileOffsets, Tag::TileByteCounts),
    };
    let (starts, lens) = (decoder.get_tag_u64_vec(starts)?, decoder.get_tag_u64_vec(lens)?);
    let strip = u64::from(decoder.chunk_dimensions().1) * storage.shape.row_bytes() as u64;
    if has_strips
        && storage.is_direct()
        && !storage.has_reversed_bits
        && storage.colours != WHITE_IS_ZERO
        && value(decoder, Tag::Compression, UNCOMPRESSED)? == UNCOMPRESSED
        && value(decoder, Tag::Predictor, 1)? == 1
        && starts.windows(2).all(|pair| pair[1].checked_sub(pair[0]) == Some(strip))
    {
        return Ok(starts.first().copied());
    }
    let end = starts.iter().zip(lens).map(|(start, len)| start.saturating_add(len)).max();
    if end > Some(file.metadata()?.len()) { Err(Fault::Truncated) } else { Ok(None) }
}

impl Storage {
    fn read(decoder: &mut Decoder<Patched>) -> Result<Self, Fault> {
        let (width, height) = decoder.dimensions()?;
        let colours = value(decoder, Tag::PhotometricInterpretation, BLACK_IS_ZERO)?;
        let bits = value(decoder, Tag::BitsPerSample, 1)?;
        let stored = value(decoder, Tag::SamplesPerPixel, 1)? as usize;
        // Some programs write a fourth sample, and do not say what it is.
        let extra = value(decoder, Tag::ExtraSamples, STRAIGHT_ALPHA)?;
        let is_alpha = matches!(extra, PREMULTIPLIED_ALPHA | STRAIGHT_ALPHA);
        let is_jpeg = value(decoder, Tag::Compression, UNCOMPRESSED)? == JPEG;
        let (channels, samples) = match (colours, stored) {
            (WHITE_IS_ZERO | BLACK_IS_ZERO, 1) => (Channels::Grey, 1),
            (BLACK_IS_ZERO, 2) if is_alpha => (Channels::GreyAlpha, 2),
            (PALETTE, 1) => (Channels::Rgb, 1),
            (RGB, 3) => (Channels::Rgb, 3),
            (RGB, 4) if is_alpha => (Channels::Rgba, 4),
            (YCBCR, 3) if is_jpeg && bits == 8 => (Channels::Rgb, 3),
            _ => {
                let reason = "only grey, RGB and palette images are supported, with or without \
                              alpha, and not CMYK, Lab or further channels";
                return Err(Fault::refused(reason));
            }
        };
        let is_whole_bytes = matches!(bits, 8 | 16);
        if value(decoder, Tag::SampleFormat, 1)? != 1
            || !(is_whole_bytes || samples == 1 && matches!(bits, 1 | 2 | 4))
        {
            return Err(Fault::refused(
                "only unsigned samples of 1, 2, 4, 8 or 16 bits are supported",
            ));
        }
        let palette = decoder.find_tag_unsigned_vec(Tag::ColorMap)?.unwrap_or_default();
        if colours == PALETTE && palette.len() != 3 << bits {
            return Err(Fault::damaged("its palette is of the wrong size"));
        }
        Ok(Self {
            shape: declared(width, height, channels, Depth::holding(bits))?,
            is_planar: samples > 1 && value(decoder, Tag::PlanarConfiguration, 1)? != 1,
            has_reversed_bits: !is_jpeg && value(decoder, Tag::FillOrder, 1)? == LOWEST_BIT_FIRST,
            is_premultiplied: channels.has_alpha() && extra == PREMULTIPLIED_ALPHA,
            colours,
            bits,
            samples,
            palette,
        })
    }

    /// Whether the decoder's output is the image.
    fn is_direct(&self) -> bool {
        self.bits >= 8 && self.colours <= RGB && !self.is_planar && !self.is_premultiplied
    }

    fn decode(&self, decoder: &mut Decoder<Patched>, pixels: &mut [u8]) -> Result<(), Fault> {
        if self.is_direct() {
            return Ok(decoder.read_image_bytes(pixels)?);
        }
        let Shape { width, height, channels, depth } = self.shape;
        let (width, height, bits) = (width as usize, height as usize, self.bits as usize);
        let (planes, step) = if self.is_planar { (self.samples, 1) } else { (1, self.samples) };
        let stride = (width * step * bits).div_ceil(8);
        let mut stored = vec![0; planes * height * stride];
        if self.is_planar && decoder.get_chunk_type() == ChunkType::Tile {
            self.read_tiled_planes(decoder, &mut stored)?;
        } else {
            decoder.read_image_bytes(&mut stored)?;
        }
        for y in 0..height {
            for x in 0..width {
                let mut samples = [0; 4];
                for (channel, sample) in samples[..self.samples].iter_mut().enumerate() {
                    let (plane, within) = if self.is_planar { (channel, 0) } else { (0, channel) };
                    let bit = (x * step + within) * bits;
                    let bytes = &stored[(plane * height + y) * stride + bit / 8..];
                    *sample = match bits {
                        16 => u16::from_ne_bytes([bytes[0], bytes[1]]).into(),
                        _ => (bytes[0] << (bit % 8) >> (8 - bits)).into(),
                    };
                }
                let first = (y * width + x) * channels.count();
                for (index, value) in (first..).zip(&self.pixel(samples)[..channels.count()]) {
                    put(pixels, depth, index, *value);
                }
            }
        }
        Ok(())
    }

    /// Left to itself, the decoder lets the last tiles of a plane run over into the next.
    fn read_tiled_planes(
        &self,
        decoder: &mut Decoder<Patched>,
        planes: &mut [u8],
    ) -> Result<(), Fault> {
        let Shape { width, height, channels, depth } = self.shape;
        let (tile_width, tile_height) = decoder.chunk_dimensions();
        let mut tile = vec![0; declared(tile_width, tile_height, channels, depth)?.bytes()];
        let bytes = |samples: u32| samples as usize * depth as usize;
        let planes = planes.chunks_mut(bytes(width) * height as usize);
        let mut index = 0;
        for band in planes.flat_map(|plane| plane.chunks_mut(bytes(width) * tile_height as usize)) {
            for left in (0..width).step_by(tile_width as usize) {
                decoder.read_chunk_bytes(index, &mut tile)?;
                index += 1;
                let len = bytes(tile_width.min(width - left));
                for (row, piece) in band.chunks_mut(bytes(width)).zip(tile.chunks(len)) {
                    row[bytes(left)..][..len].copy_from_slice(piece);
                }
            }
        }
        Ok(())
    }

    fn pixel(&self, samples: [u32; 4]) -> [u32; 4] {
        let Shape { channels, depth, .. } = self.shape;
        match self.colours {
            PALETTE => [0, 1, 2, 0].map(|channel| {
                let level = self.palette[(channel << self.bits) + samples[0] as usize];
                u32::from(level) >> (16 - depth.bits())
            }),
            YCBCR => {
                let [luma, blue, red, _] = samples.map(|it| it as f32);
                let (blue, red) = (blue - 128.0, red - 128.0);
                let shifts = [1.402 * red, -0.344_136 * blue - 0.714_136 * red, 1.772 * blue, 0.0];
                shifts.map(|shift| u8::nearest(luma + shift).into())
            }
            _ if self.is_premultiplied => {
                let alpha = samples[channels.colours()];
                let mut straight = samples.map(|level| rescale(level, alpha.max(1), depth));
                straight[channels.colours()] = alpha;
                straight
            }
            _ if self.bits < 8 => [rescale(samples[0], (1 << self.bits) - 1, depth); 4],
            _ => samples,
        }
    }
}

/// The decoder refuses palettes, so it is shown a file that calls the indices grey. This gives
/// the place of the byte that says so, and its new value.
fn palette_patch(file: &File, is_big_endian: bool) -> Result<(u64, u8), Fault> {
    let number = |offset: u64, len: u64| {
        let mut bytes = vec![0; len as usize];
        file.read_exact_at(&mut bytes, offset)?;
        if !is_big_endian {
            bytes.reverse();
        }
        io::Result::Ok(bytes.iter().fold(0, |number, byte| number << 8 | u64::from(*byte)))
    };
    // The bytes in an offset, and in the count of a directory's entries.
    let (word, count) = if number(2, 2)? == 42 { (4, 2) } else { (8, 8) };
    let directory = number(word, word)?;
    for entry in (0..number(directory, count)?).map(|it| directory + count + it * (4 + 2 * word)) {
        if number(entry, 2)? == u64::from(Tag::PhotometricInterpretation.to_u16()) {
            return Ok((entry + 4 + word + u64::from(is_big_endian), BLACK_IS_ZERO as u8));
        }
    }
    Err(Fault::damaged("it does not say what its samples mean"))
}

/// A file, of which one byte may be read as another, or all of them backwards.
struct Patched {
    reader: Reader,
    patch: Option<(u64, u8)>,
    reverses_bits: bool,
}

impl Read for Patched {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.reverses_bits {
            let len = self.reader.read(buffer)?;
            buffer[..len].iter_mut().for_each(|byte| *byte = byte.reverse_bits());
            return Ok(len);
        }
        let Some((place, value)) = self.patch else { return self.reader.read(buffer) };
        let start = self.reader.stream_position()?;
        let len = self.reader.read(buffer)?;
        if (start..start + len as u64).contains(&place) {
            buffer[(place - start) as usize] = value;
            self.patch = None;
        }
        Ok(len)
    }
}

impl Seek for Patched {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        // A plain seek would drop the buffer, before every strip.
        let SeekFrom::Start(to) = to else { return self.reader.seek(to) };
        let from = self.reader.stream_position()?;
        self.reader.seek_relative(to.wrapping_sub(from) as i64).map(|()| to)
    }
}

impl From<TiffError> for Fault {
    fn from(error: TiffError) -> Self {
        match error {
            TiffError::IoError(error) => error.into(),
            TiffError::UnsupportedError(feature) => Self::refused(feature),
            other => Self::damaged(other),
        }
    }
}
