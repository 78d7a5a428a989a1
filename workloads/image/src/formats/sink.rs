//! An output, and the ways in which its pixels reach the file.

use std::{
    fs::File,
    io::{BufWriter, Write},
    path::Path,
};

use super::{
    BandEncoder, Format, IO_BYTES,
    bands::{Codec, Joiner},
    pnm,
    profile::Profile,
    tiff_output, webp,
};
use crate::{
    Fault, Shape,
    raster::{Raster, Spool},
};

/// An output file, but for its pixels.
pub(crate) struct Encoding {
    pub(crate) format: Format,
    pub(crate) shape: Shape,
    pub(crate) profile: Profile,
    /// For JPEG.
    pub(crate) quality: u8,
}

impl Encoding {
    /// `None` unless the format can be encoded in bands.
    pub(crate) fn band_encoder(&self) -> Option<BandEncoder> {
        let codec = match self.format {
            Format::Png => Codec::Png,
            Format::Jpeg => Codec::Jpeg { quality: self.quality },
            _ => return None,
        };
        Some(BandEncoder { shape: self.shape, codec })
    }

    /// Writes the header of a format whose tiles go straight to the file. `None` for any other.
    fn begin_raw(&self, file: &File) -> Result<Option<Raster>, Fault> {
        Ok(match self.format {
            Format::Tiff => Some(tiff_output::begin(file, self.shape, &self.profile)?),
            Format::Pnm | Format::Pam | Format::Ppm | Format::Pgm => {
                Some(pnm::begin(file, self.shape, self.format == Format::Pam)?)
            }
            Format::Png | Format::Jpeg | Format::WebP | Format::Pbm => None,
        })
    }

    /// Writes the whole file, with at most this many threads.
    pub(crate) fn write(&self, pixels: &[u8], threads: usize, file: &File) -> Result<(), Fault> {
        if let Some(raster) = self.begin_raw(file)? {
            return Ok(raster.write(self.shape.area(), pixels)?);
        }
        let mut writer = BufWriter::with_capacity(IO_BYTES, file);
        match (self.band_encoder(), self.format) {
            (Some(encoder), _) => {
                Joiner::new(encoder, &self.profile, &mut writer)?.encode_all(pixels, threads)?;
            }
            (None, Format::WebP) => webp::encode(self, pixels, &mut writer)?,
            (None, _) => pnm::encode_bitmap(pixels, self.shape, &mut writer)?,
        }
        Ok(writer.flush()?)
    }
}

/// An output whose tiles are still to come.
pub(crate) enum Sink<'a> {
    /// They are written straight to the file.
    Raw(Raster),
    /// They are gathered, and encoded at the end.
    Spooled(Spool, Encoding, &'a File),
    /// They come encoded.
    Joined(Joiner<&'a File>),
}

impl<'a> Sink<'a> {
    /// `encoder` is what the tiles come encoded by. Large scratch files go in `folder`.
    pub(crate) fn new(
        file: &'a File,
        encoding: Encoding,
        encoder: Option<BandEncoder>,
        folder: &Path,
    ) -> Result<Self, Fault> {
        Ok(match (encoder, encoding.begin_raw(file)?) {
            (_, Some(raster)) => Self::Raw(raster),
            (Some(encoder), _) => Self::Joined(Joiner::new(encoder, &encoding.profile, file)?),
            (None, None) => Self::Spooled(Spool::new(encoding.shape, folder)?, encoding, file),
        })
    }

    /// Where tiles go, unless they come encoded.
    pub(crate) fn raster(&self) -> Option<&Raster> {
        match self {
            Self::Raw(raster) => Some(raster),
            Self::Spooled(spool, ..) => Some(spool.raster()),
            Self::Joined(_) => None,
        }
    }

    pub(crate) fn finish(self, threads: usize) -> Result<(), Fault> {
        match self {
            Self::Raw(_) => Ok(()),
            Self::Spooled(mut spool, encoding, file) => {
                spool.with_pixels(|pixels| encoding.write(pixels, threads, file))?
            }
            Self::Joined(joiner) => joiner.finish(),
        }
    }
}
