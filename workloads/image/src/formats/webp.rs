//! WebP: any is read, and lossless is written.

use std::io::{BufRead, Write};

use image_webp::{ColorType, DecodingError, EncodingError, WebPDecoder, WebPEncoder};

use super::{
    Encoding,
    orientation::Orientation,
    profile::Profile,
    source::{Pixels, Reader, Source, declared},
};
use crate::{Channels, Depth, Fault};

pub(super) const MAX_SIDE: u32 = 16_383;

pub(super) fn open(mut reader: Reader) -> Result<Source, Fault> {
    // The decoder makes up what a lossy image lacks, so the container's own length is checked.
    let len = reader.fill_buf()?[4..].first_chunk().map_or(0, |len| u32::from_le_bytes(*len));
    if reader.get_ref().metadata()?.len() < 8 + u64::from(len) {
        return Err(Fault::Truncated);
    }
    let mut decoder = WebPDecoder::new(reader)?;
    decoder.set_memory_limit(len as usize);
    let (width, height) = decoder.dimensions();
    let shape = declared(width, height, Channels::new(true, decoder.has_alpha()), Depth::Eight)?;
    let orientation = Orientation::from_exif(decoder.exif_metadata()?.as_deref());
    let (profile, has_more) = (Profile::icc(decoder.icc_profile()?), decoder.num_frames() > 1);
    let decode = Box::new(move |pixels: &mut [u8]| Ok(decoder.read_image(pixels)?));
    Ok(Source { orientation, profile, has_more, pixels: Pixels::AtOnce(shape, decode) })
}

pub(super) fn encode(
    encoding: &Encoding,
    pixels: &[u8],
    output: &mut dyn Write,
) -> Result<(), Fault> {
    let Encoding { shape, profile, .. } = encoding;
    let mut encoder = WebPEncoder::new(output);
    encoder.set_icc_profile(profile.icc.clone().unwrap_or_default());
    let colours = [ColorType::L8, ColorType::La8, ColorType::Rgb8, ColorType::Rgba8];
    let colour = colours[shape.channels.count() - 1];
    encoder.encode(pixels, shape.width, shape.height, colour).map_err(|error| match error {
        EncodingError::IoError(error) => error.into(),
        other => Fault::refused(other),
    })
}

impl From<DecodingError> for Fault {
    fn from(error: DecodingError) -> Self {
        match error {
            DecodingError::IoError(error) => error.into(),
            other => Self::damaged(other),
        }
    }
}
