//! The eight ways in which EXIF and TIFF let an image be stored.

use std::io;

use crate::{Rect, Shape, raster::Raster};

/// The rows that are turned together, so that a column of them is written as one run.
const BAND: usize = 64;

/// What makes a stored image upright: first a swap of rows with columns, then mirrors.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Orientation {
    transposes: bool,
    mirrors_columns: bool,
    mirrors_rows: bool,
}

impl Orientation {
    /// Viewers take an unknown value as upright.
    pub(super) fn from_tag(value: u32) -> Self {
        Self {
            transposes: matches!(value, 5..=8),
            mirrors_columns: matches!(value, 2 | 3 | 6 | 7),
            mirrors_rows: matches!(value, 3 | 4 | 7 | 8),
        }
    }

    pub(super) fn from_exif(exif: Option<&[u8]>) -> Self {
        let read = |exif: exif::Exif| {
            exif.get_field(exif::Tag::Orientation, exif::In::PRIMARY)?.value.get_uint(0)
        };
        exif.and_then(read_exif).and_then(read).map(Self::from_tag).unwrap_or_default()
    }

    /// What is said of the stored columns and rows, as it holds for the upright ones.
    pub(super) fn axes<T>(self, [across, down]: [T; 2]) -> [T; 2] {
        if self.transposes { [down, across] } else { [across, down] }
    }

    pub(super) fn upright(self, stored: Shape) -> Shape {
        let [width, height] = self.axes([stored.width, stored.height]);
        Shape { width, height, ..stored }
    }

    pub(super) fn turn(self, stored: &Raster, upright: &mut [u8]) -> io::Result<()> {
        let shape = stored.rows.shape;
        let place = match shape.pixel_bytes() {
            1 => Self::place::<1>,
            2 => Self::place::<2>,
            3 => Self::place::<3>,
            4 => Self::place::<4>,
            6 => Self::place::<6>,
            _ => Self::place::<8>,
        };
        for top in shape.area().rows().step_by(BAND) {
            let bottom = shape.area().bottom.min(top + BAND as i64);
            let band = Rect { top, bottom, ..shape.area() };
            place(self, &stored.read(band)?, band, self.upright(shape), upright);
        }
        Ok(())
    }

    fn place<const PIXEL: usize>(self, from: &[u8], band: Rect, upright: Shape, to: &mut [u8]) {
        let (from, to) = (from.as_chunks::<PIXEL>().0, to.as_chunks_mut::<PIXEL>().0);
        let (width, height) = (upright.width as usize, upright.height as usize);
        let mut copy = |column: usize, row: usize| {
            let stored = (column, band.top as usize + row);
            let (x, y) = if self.transposes { (stored.1, stored.0) } else { stored };
            let x = if self.mirrors_columns { width - 1 - x } else { x };
            let y = if self.mirrors_rows { height - 1 - y } else { y };
            to[y * width + x] = from[row * band.width() + column];
        };
        if self.transposes {
            (0..band.width()).for_each(|x| (0..band.height()).for_each(|y| copy(x, y)));
        } else {
            (0..band.height()).for_each(|y| (0..band.width()).for_each(|x| copy(x, y)));
        }
    }
}

/// Cameras write flawed EXIF, so whatever can be read of it counts.
pub(super) fn read_exif(exif: &[u8]) -> Option<exif::Exif> {
    let exif = exif.strip_prefix(b"Exif\0\0").unwrap_or(exif).to_vec();
    let fields = exif::Reader::new().continue_on_error(true).read_raw(exif);
    fields.or_else(|error| error.distill_partial_result(drop)).ok()
}
