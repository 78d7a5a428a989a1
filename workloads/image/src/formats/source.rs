//! An input: its header, and the ways to its pixels.

use std::{
    fs::File,
    io::{BufRead, BufReader, Seek},
    path::Path,
};

use super::{
    IO_BYTES, jpeg, orientation::Orientation, png, pnm, profile::Profile, tiff_input, webp,
};
use crate::{
    Channels, Depth, Fault, Rect, Shape,
    buffer::Buffer,
    raster::{Raster, Spool},
};

/// Rows are decoded about this many bytes at a time, which stay in the cache until they are stored.
const BAND_BYTES: usize = 384 << 10;

pub(super) type Reader = BufReader<File>;

/// Fills a slice with whole rows, in this machine's byte order.
pub(super) type Decode = Box<dyn FnMut(&mut [u8]) -> Result<(), Fault> + Send>;

/// An input whose header has been read.
pub(crate) struct Source {
    pub(super) orientation: Orientation,
    pub(super) profile: Profile,
    /// Whether there are further pages or frames.
    pub(crate) has_more: bool,
    pub(super) pixels: Pixels,
}

/// As they are stored.
pub(super) enum Pixels {
    /// Tiles can be read straight from the file.
    Raw(Raster),
    /// Each call gives the next rows, however many.
    InOrder(Shape, Decode),
    /// One call gives all the rows.
    AtOnce(Shape, Decode),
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

    pub(super) fn new(pixels: Pixels) -> Self {
        let (orientation, profile) = <_>::default();
        Self { orientation, profile, has_more: false, pixels }
    }

    pub(crate) fn upright_shape(&self) -> Shape {
        self.orientation.upright(self.pixels.shape())
    }

    pub(crate) fn upright_profile(&self) -> Profile {
        let dpi = self.profile.dpi.map(|dpi| self.orientation.axes(dpi));
        Profile { dpi, ..self.profile.clone() }
    }

    /// The upright pixels. Large scratch files go in `folder`.
    pub(crate) fn into_memory(self, folder: &Path) -> Result<Buffer, Fault> {
        let mut pixels = Buffer::new(self.upright_shape().bytes());
        self.paint(&mut pixels, folder).map(|()| pixels)
    }

    /// A raster of the upright pixels. If there is a feed, that has still to set them.
    pub(crate) fn into_raster(self, folder: &Path) -> Result<(Raster, Option<Feed>), Fault> {
        let (shape, is_upright) = (self.upright_shape(), self.orientation.is_upright());
        match self.pixels {
            Pixels::Raw(raster) if is_upright => Ok((raster, None)),
            Pixels::InOrder(_, decode) if is_upright => {
                Ok((Spool::new(shape, folder)?.into_raster(), Some(Feed(decode))))
            }
            _ => {
                let mut spool = Spool::new(shape, folder)?;
                spool.with_pixels(|pixels| self.paint(pixels, folder))??;
                Ok((spool.into_raster(), None))
            }
        }
    }

    fn paint(self, upright: &mut [u8], folder: &Path) -> Result<(), Fault> {
        let (stored, is_upright) = (self.pixels.shape(), self.orientation.is_upright());
        let mut next_rows = match self.pixels {
            Pixels::Raw(raster) => in_order(raster),
            Pixels::InOrder(_, decode) => decode,
            Pixels::AtOnce(_, decode) if is_upright => decode,
            Pixels::AtOnce(_, decode) => {
                let mut spool = Spool::new(stored, folder)?;
                spool.with_pixels(decode)??;
                in_order(spool.into_raster())
            }
        };
        match is_upright {
            true => next_rows(upright),
            false => self.orientation.turn(stored, next_rows, upright),
        }
    }
}

impl Pixels {
    fn shape(&self) -> Shape {
        match self {
            Self::Raw(raster) => raster.rows.shape,
            Self::InOrder(shape, _) | Self::AtOnce(shape, _) => *shape,
        }
    }
}

fn in_order(raster: Raster) -> Decode {
    let (shape, mut top) = (raster.rows.shape, 0);
    Box::new(move |rows| {
        let band =
            Rect { top, bottom: top + (rows.len() / shape.row_bytes()) as i64, ..shape.area() };
        top = band.bottom;
        Ok(raster.read_into(band, rows)?)
    })
}

/// A decoder that sets a raster from the top down, so that tiles can start before it ends.
pub(crate) struct Feed(Decode);

impl Feed {
    /// Each step sets some more rows, and gives how many are set.
    pub(crate) fn fill(mut self, raster: &Raster) -> impl Iterator<Item = Result<i64, Fault>> {
        let shape = raster.rows.shape;
        let rows = BAND_BYTES.div_ceil(shape.row_bytes()).next_power_of_two();
        shape.area().bands(rows).map(move |band| {
            let mut pixels = Buffer::new(shape.bytes_of(band));
            (self.0)(&mut pixels)?;
            raster.write(band, &pixels)?;
            Ok(band.bottom)
        })
    }
}

/// The shape that a header gives, if it is within the limits.
pub(super) fn declared(
    width: u32,
    height: u32,
    channels: Channels,
    depth: Depth,
) -> Result<Shape, Fault> {
    Shape { width, height, channels, depth }.within_limits().map_err(Fault::Refused)
}

/// Sets sample `index` of pixels in this machine's byte order.
pub(super) fn put(pixels: &mut [u8], depth: Depth, index: usize, value: u32) {
    match depth {
        Depth::Eight => pixels[index] = value as u8,
        Depth::Sixteen => pixels[2 * index..][..2].copy_from_slice(&(value as u16).to_ne_bytes()),
    }
}

/// The level out of the depth's white that is nearest to `value` out of `white`.
pub(super) fn rescale(value: u32, white: u32, depth: Depth) -> u32 {
    (value.min(white) * u32::from(depth.white()) + white / 2) / white
}
