//! How a picture is cut into macroblocks, slices and bands.

use std::ops::Range;

use crate::{Codec, Format};

/// MPEG-1 has start codes for slices that begin above this row.
const MPEG1_SLICE_ROWS: usize = 175;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Layout {
    codec: Codec,
    /// In macroblocks.
    pub columns: usize,
    pub rows: usize,
    pub bands: usize,
    band_rows: usize,
}

impl Layout {
    pub(crate) fn new(codec: Codec, format: &Format) -> Self {
        let [columns, rows] = [format.width, format.height].map(|side| side.div_ceil(16) as usize);
        // A search starts from the vectors above it in its band, so taller bands code better.
        let band_rows = if codec == Codec::H261 { 3 } else { (rows / 8).clamp(1, 4) };
        let starts = if codec == Codec::Mpeg1 { rows.min(MPEG1_SLICE_ROWS) } else { rows };
        Self { codec, columns, rows, bands: starts.div_ceil(band_rows), band_rows }
    }

    pub(crate) fn rows_of(&self, bands: &Range<usize>) -> Range<usize> {
        let start = |band| if band < self.bands { band * self.band_rows } else { self.rows };
        start(bands.start)..start(bands.end)
    }

    /// These rows, and so many pixels above and below them.
    pub(crate) fn rows_near(&self, rows: &Range<usize>, pixels: u16) -> Range<usize> {
        let margin = usize::from(pixels).div_ceil(16);
        rows.start.saturating_sub(margin)..(rows.end + margin).min(self.rows)
    }

    /// The columns and rows of each slice or group of blocks in a band, in the stream's order.
    pub(crate) fn slices(&self, band: usize) -> impl Iterator<Item = [Range<usize>; 2]> + use<> {
        let (columns, rows) = (self.columns, self.rows_of(&(band..band + 1)));
        let (width, height) = match self.codec {
            Codec::H261 => (11, rows.len()),
            Codec::Mpeg1 => (columns, rows.len()),
            Codec::Mpeg2 => (columns, 1),
        };
        rows.step_by(height).flat_map(move |row| {
            (0..columns).step_by(width).map(move |left| [left..left + width, row..row + height])
        })
    }
}
