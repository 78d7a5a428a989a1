//! The eight ways in which EXIF and TIFF let an image be stored.

use super::source::Decode;
use crate::{Fault, Rect, Shape, buffer::Buffer};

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

    pub(super) fn is_upright(self) -> bool {
        self == Self::default()
    }

    /// What is said of the stored columns and rows, as it holds for the upright ones.
    pub(super) fn axes<T>(self, [across, down]: [T; 2]) -> [T; 2] {
        if self.transposes { [down, across] } else { [across, down] }
    }

    pub(super) fn upright(self, stored: Shape) -> Shape {
        let [width, height] = self.axes([stored.width, stored.height]);
        Shape { width, height, ..stored }
    }

    pub(super) fn turn(
        self,
        stored: Shape,
        mut next_rows: Decode,
        upright: &mut [u8],
    ) -> Result<(), Fault> {
        let place = match stored.pixel_bytes() {
            1 => Self::place::<1>,
            2 => Self::place::<2>,
            3 => Self::place::<3>,
            4 => Self::place::<4>,
            6 => Self::place::<6>,
            _ => Self::place::<8>,
        };
        for band in stored.area().bands(BAND) {
            let mut pixels = Buffer::new(stored.bytes_of(band));
            next_rows(&mut pixels)?;
            place(self, &pixels, band, self.upright(stored), upright);
        }
        Ok(())
    }

    /// Each of the band's rows, or else each of its columns, is one run of an upright row.
    fn place<const PIXEL: usize>(self, from: &[u8], band: Rect, upright: Shape, to: &mut [u8]) {
        let (from, to) = (from.as_chunks::<PIXEL>().0, to.as_chunks_mut::<PIXEL>().0);
        let (width, height) = (upright.width as usize, upright.height as usize);
        let [left, top] = self.axes([0, band.top as usize]);
        let [len, runs] = self.axes([band.width(), band.height()]);
        let [pixel_step, run_step] = self.axes([1, band.width()]);
        let left = if self.mirrors_columns { width - left - len } else { left };
        for index in 0..runs {
            let y = if self.mirrors_rows { height - 1 - top - index } else { top + index };
            let (from, run) = (&from[index * run_step..], to[y * width + left..][..len].iter_mut());
            let copy = |(place, pixel): (usize, &mut _)| *pixel = from[place * pixel_step];
            match self.mirrors_columns {
                true => run.rev().enumerate().for_each(copy),
                false => run.enumerate().for_each(copy),
            }
        }
    }
}

/// Cameras write flawed EXIF, so whatever can be read of it counts.
pub(super) fn read_exif(exif: &[u8]) -> Option<exif::Exif> {
    let exif = exif.strip_prefix(b"Exif\0\0").unwrap_or(exif).to_vec();
    let fields = exif::Reader::new().continue_on_error(true).read_raw(exif);
    fields.or_else(|error| error.distill_partial_result(drop)).ok()
}
