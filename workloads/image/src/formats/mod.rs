//! Image files. An input's format is known by its content, and an output's by its name.

mod bands;
mod jpeg;
mod orientation;
mod png;
mod pnm;
mod profile;
mod sink;
mod source;
mod tiff_input;
mod tiff_output;
mod webp;

use std::{fmt, path::Path, str::FromStr};

use serde::{Deserialize, Serialize};

pub(crate) use self::{
    bands::{BandEncoder, Bands},
    sink::{Encoding, Sink},
    source::{Feed, Source},
};
use crate::{Channels, Depth, Fault, MAX_SIDE, Shape};

const IO_BYTES: usize = 128 << 10;

/// The format of an output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Format {
    /// PNG.
    Png,
    /// Baseline JPEG: 8 bits, and no alpha.
    Jpeg,
    /// Uncompressed TIFF, or BigTIFF past 4 GB.
    Tiff,
    /// Lossless WebP: 8 bits.
    WebP,
    /// Whichever of PGM, PPM and PAM holds the image.
    Pnm,
    /// PAM.
    Pam,
    /// PPM: RGB.
    Ppm,
    /// PGM: grey.
    Pgm,
    /// PBM: black and white.
    Pbm,
}

/// A format's first extension is its usual one.
const EXTENSIONS: [(&str, Format); 12] = [
    ("png", Format::Png),
    ("jpg", Format::Jpeg),
    ("jpeg", Format::Jpeg),
    ("jfif", Format::Jpeg),
    ("tif", Format::Tiff),
    ("tiff", Format::Tiff),
    ("webp", Format::WebP),
    ("pnm", Format::Pnm),
    ("pam", Format::Pam),
    ("ppm", Format::Ppm),
    ("pgm", Format::Pgm),
    ("pbm", Format::Pbm),
];

impl Format {
    /// The format that a file's extension names.
    pub fn of(path: &Path) -> Result<Self, Fault> {
        path.extension().unwrap_or_default().to_string_lossy().parse()
    }

    /// As much of `shape` as this format can hold.
    pub(crate) fn nearest(self, shape: Shape) -> Result<Shape, Fault> {
        let Shape { width, height, channels, depth } = shape;
        let (channels, depth, side) = match self {
            Self::Png | Self::Tiff | Self::Pnm | Self::Pam => (channels, depth, MAX_SIDE),
            Self::Jpeg => {
                (Channels::new(channels.has_colour(), false), Depth::Eight, jpeg::MAX_SIDE)
            }
            Self::WebP => (channels, Depth::Eight, webp::MAX_SIDE),
            Self::Ppm => (Channels::Rgb, depth, MAX_SIDE),
            Self::Pgm => (Channels::Grey, depth, MAX_SIDE),
            Self::Pbm => (Channels::Grey, Depth::Eight, MAX_SIDE),
        };
        if width.max(height) > side {
            let reason =
                format!("{width}x{height} is over this format's limit of {side} pixels a side");
            return Err(Fault::Refused(reason));
        }
        Ok(Shape { width, height, channels, depth })
    }
}

impl FromStr for Format {
    type Err = Fault;

    fn from_str(extension: &str) -> Result<Self, Fault> {
        let known = EXTENSIONS.iter().find(|(name, _)| name.eq_ignore_ascii_case(extension));
        known.map(|(_, format)| *format).ok_or_else(|| {
            let names = EXTENSIONS.map(|(name, _)| name).join(", ");
            Fault::Refused(format!(
                "the extension {extension:?} names no format; there are {names}"
            ))
        })
    }
}

/// The usual extension.
impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(EXTENSIONS.iter().find(|(_, format)| format == self).map_or("", |(name, _)| name))
    }
}

#[cfg(test)]
mod tests {
    use std::fs::{self, File};

    use super::{profile::Profile, *};

    /// Hosts encode bands of one file. The checksums were taken on x86-64 with AVX2.
    #[test]
    fn every_machine_encodes_these_bytes() {
        let shape = Shape { width: 61, height: 47, channels: Channels::Rgb, depth: Depth::Eight };
        let pixels = Vec::from_iter((0..shape.bytes()).map(|it| (it * it / 999) as u8));
        let checksum = |(format, quality)| {
            let file = tempfile::tempfile().unwrap();
            let encoding = Encoding { format, shape, profile: Profile::default(), quality };
            encoding.write(&pixels, 1, &file).unwrap();
            zlib_rs::adler32::adler32(1, &crate::unnamed::content(&file).unwrap())
        };
        let kinds = [(Format::Png, 0), (Format::Jpeg, 90), (Format::Jpeg, 50)];
        assert_eq!(kinds.map(checksum), [2_850_529_061, 3_028_187_829, 4_022_606_113]);
    }

    #[test]
    fn a_mangled_file_is_decoded_or_refused() {
        let scratch = tempfile::tempdir().unwrap();
        let (folder, path) = (scratch.path(), scratch.path().join("image"));
        let encode = |format: Format| {
            let shape =
                Shape { width: 9, height: 5, channels: Channels::Rgb, depth: Depth::Sixteen };
            let encoding = Encoding {
                format,
                shape: format.nearest(shape).unwrap(),
                profile: Profile::default(),
                quality: 80,
            };
            let mut options = File::options();
            let file = options.read(true).write(true).create(true).truncate(true).open(&path);
            encoding.write(&vec![0; encoding.shape.bytes()], 1, &file.unwrap()).unwrap();
            fs::read(&path).unwrap()
        };
        let formats =
            [Format::Png, Format::Jpeg, Format::Tiff, Format::WebP, Format::Pam, Format::Pbm];
        let text = b"P2 # grey\n2 2 300\n0 100 200 300\n".to_vec();
        for sample in formats.map(encode).into_iter().chain([text]) {
            // The TIFF library reads the first tags before it can be given a lower limit than this.
            jinni_mangle::bytes_within(256 << 20, &[sample], 400, |bytes| {
                fs::write(&path, bytes).unwrap();
                // A large picture is within its rights to take time and memory.
                Source::open(File::open(&path).unwrap()).is_ok_and(|it| {
                    it.upright_shape().bytes() > 1 << 20 || it.into_memory(folder).is_ok()
                })
            });
        }
    }
}
