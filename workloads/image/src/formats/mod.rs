//! Image files. An input's format is known by its content, and an output's by its name.

mod bands;
mod jpeg;
mod orientation;
mod png;
mod pnm;
mod profile;
mod tiff_input;
mod tiff_output;
mod webp;

use std::{
    fmt,
    fs::File,
    io::{BufRead, BufReader, BufWriter, Seek, Write},
    path::Path,
    str::FromStr,
};

use serde::{Deserialize, Serialize};

use self::orientation::Orientation;
pub(crate) use self::profile::Profile;
use crate::{
    Channels, Depth, Fault, MAX_SIDE, Shape,
    raster::{Raster, Rows, Spool},
};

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

type Reader = BufReader<File>;

/// An input whose header has been read.
pub(crate) struct Source {
    /// As it is stored.
    shape: Shape,
    orientation: Orientation,
    profile: Profile,
    /// Whether there are further pages or frames.
    pub(crate) has_more: bool,
    pixels: Pixels,
}

type Decode = Box<dyn FnOnce(&mut [u8]) -> Result<(), Fault>>;

enum Pixels {
    /// Tiles can be read straight from the file.
    Raw(Raster),
    /// A function that sets every pixel, and the layout in which it leaves them.
    Coded(Rows, Decode),
}

impl Source {
    pub(crate) fn open(file: File) -> Result<Self, Fault> {
        let mut reader = Reader::with_capacity(IO_BYTES, file);
        reader.rewind()?;
        match reader.fill_buf()? {
            [] => Err(Fault::refused("the file is empty")),
            [0x89, b'P', b'N', b'G', ..] => png::open(reader),
            [0xff, 0xd8, ..] => jpeg::open(reader),
            [b'I', b'I', 42 | 43, 0, ..] | [b'M', b'M', 0, 42 | 43, ..] => tiff_input::open(reader),
            [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => webp::open(reader),
            [b'P', b'1'..=b'7', b'\t'..=b'\r' | b' ' | b'#', ..] => pnm::open(reader),
            _ => Err(Fault::refused("it is not a PNG, JPEG, TIFF, WebP or PNM image")),
        }
    }

    fn new(pixels: Pixels) -> Self {
        let (Pixels::Raw(Raster { rows, .. }) | Pixels::Coded(rows, _)) = &pixels;
        let (orientation, profile) = <_>::default();
        Self { shape: rows.shape, orientation, profile, has_more: false, pixels }
    }

    pub(crate) fn upright_shape(&self) -> Shape {
        self.orientation.upright(self.shape)
    }

    pub(crate) fn upright_profile(&self) -> Profile {
        let dpi = self.profile.dpi.map(|dpi| self.orientation.axes(dpi));
        Profile { dpi, ..self.profile.clone() }
    }

    /// Decodes the pixels and turns them upright, if they need either.
    pub(crate) fn into_raster(self, folder: &Path) -> Result<Raster, Fault> {
        let stored = match self.pixels {
            Pixels::Raw(raster) => raster,
            Pixels::Coded(rows, decode) => {
                let mut spool = Spool::new(rows, folder)?;
                spool.with_pixels(decode)??;
                spool.into_raster()
            }
        };
        if self.orientation == Orientation::default() {
            return Ok(stored);
        }
        let mut upright = Spool::new(Rows::native(self.orientation.upright(self.shape)), folder)?;
        upright.with_pixels(|pixels| self.orientation.turn(&stored, pixels))??;
        Ok(upright.into_raster())
    }
}

/// The shape that a header gives, if it is within the limits.
fn declared(width: u32, height: u32, channels: Channels, depth: Depth) -> Result<Shape, Fault> {
    Shape { width, height, channels, depth }.within_limits().map_err(Fault::Refused)
}

/// Sets sample `index` of pixels in this machine's byte order.
fn put(pixels: &mut [u8], depth: Depth, index: usize, value: u32) {
    match depth {
        Depth::Eight => pixels[index] = value as u8,
        Depth::Sixteen => pixels[2 * index..][..2].copy_from_slice(&(value as u16).to_ne_bytes()),
    }
}

/// The level out of the depth's white that is nearest to `value` out of `white`.
fn rescale(value: u32, white: u32, depth: Depth) -> u32 {
    (value.min(white) * u32::from(depth.white()) + white / 2) / white
}

/// An output file, but for its pixels.
pub(crate) struct Encoding {
    pub(crate) format: Format,
    pub(crate) shape: Shape,
    pub(crate) profile: Profile,
    /// For JPEG.
    pub(crate) quality: u8,
}

/// An output whose pixels are still to be set.
pub(crate) enum Sink {
    /// Tiles are written straight to the file.
    Raw(Raster),
    Coded(Spool, Encode, Encoding, File),
}

/// Writes these pixels, with at most this many threads.
type Encode = fn(&Encoding, &[u8], usize, &mut dyn Write) -> Result<(), Fault>;

impl Sink {
    pub(crate) fn new(file: &File, encoding: Encoding, folder: &Path) -> Result<Self, Fault> {
        let Encoding { format, shape, .. } = encoding;
        let encode: Encode = match format {
            Format::Tiff => {
                return Ok(Self::Raw(tiff_output::begin(file, shape, &encoding.profile)?));
            }
            Format::Pnm | Format::Pam | Format::Ppm | Format::Pgm => {
                return Ok(Self::Raw(pnm::begin(file, shape, format == Format::Pam)?));
            }
            Format::Pbm => |it, pixels, _, output| pnm::encode_bitmap(pixels, it.shape, output),
            Format::WebP => |it, pixels, _, output| webp::encode(it, pixels, output),
            Format::Png => png::encode,
            Format::Jpeg => jpeg::encode,
        };
        // Of these, only PNG has 16 bits.
        let rows = Rows { shape, offset: 0, is_big_endian: true };
        Ok(Self::Coded(Spool::new(rows, folder)?, encode, encoding, file.try_clone()?))
    }

    pub(crate) fn raster(&self) -> &Raster {
        match self {
            Self::Raw(raster) => raster,
            Self::Coded(spool, ..) => spool.raster(),
        }
    }

    pub(crate) fn finish(self, threads: usize) -> Result<(), Fault> {
        if let Self::Coded(mut spool, encode, encoding, file) = self {
            let mut writer = BufWriter::with_capacity(IO_BYTES, file);
            spool.with_pixels(|pixels| encode(&encoding, pixels, threads, &mut writer))??;
            writer.flush()?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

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
            Sink::new(&file.unwrap(), encoding, folder).unwrap().finish(1).unwrap();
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
                Source::open(File::open(&path).unwrap())
                    .is_ok_and(|it| it.shape.bytes() > 1 << 20 || it.into_raster(folder).is_ok())
            });
        }
    }
}
