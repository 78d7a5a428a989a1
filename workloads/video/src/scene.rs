//! Finds scene cuts, from a few thousand samples of each frame.

use crate::{Format, Frame};

const COLUMNS: usize = 32;
const ROWS: usize = 18;
const CELLS: u32 = (COLUMNS * ROWS) as u32;

/// A cut changes each cell by this many levels, beyond three times what the frame before changed.
const LEAST_CHANGE: u32 = 3;
/// What that is taken to have been where it is not known.
const PRESUMED_CHANGE: u32 = 3;

/// The mean luma of each cell.
type Thumbnail = [[u8; COLUMNS]; ROWS];

pub(crate) struct Scenes {
    format: Format,
    last: Option<Thumbnail>,
    last_change: u32,
}

impl Scenes {
    pub(crate) fn new(format: Format) -> Self {
        Self { format, last: None, last_change: PRESUMED_CHANGE * CELLS }
    }

    pub(crate) fn forget(&mut self) {
        *self = Self::new(self.format);
    }

    /// Whether this frame is far more unlike the last than that was unlike the one before.
    pub(crate) fn is_cut(&mut self, frame: &Frame) -> bool {
        if self.format.width < 8 {
            return false;
        }
        let thumbnail = self.thumbnail(frame);
        let Some(last) = self.last.replace(thumbnail) else { return false };
        let change = novelty(&last, &thumbnail) + novelty(&thumbnail, &last);
        let usual = std::mem::replace(&mut self.last_change, change);
        change > LEAST_CHANGE * CELLS + 3 * usual
    }

    /// Each cell is sampled in four runs of eight, on two rows.
    fn thumbnail(&self, frame: &Frame) -> Thumbnail {
        let (width, height) = (self.format.width as usize, self.format.height as usize);
        let luma = frame.planes(&self.format)[0];
        std::array::from_fn(|row| {
            let mut sums = [0; COLUMNS];
            for quarter in 0..4 {
                let y = (4 * row + quarter % 2 * 2 + 1) * height / (4 * ROWS);
                let line = &luma[y * width..][..width];
                for (column, sum) in sums.iter_mut().enumerate() {
                    let x = (4 * column + quarter) * (width - 8) / (4 * COLUMNS);
                    *sum += line[x..x + 8].iter().map(|sample| u32::from(*sample)).sum::<u32>();
                }
            }
            sums.map(|sum| (sum / 32) as u8)
        })
    }
}

/// How far each cell lies outside the range of the other picture's cells around it. Motion of up
/// to a cell adds nothing.
fn novelty(old: &Thumbnail, new: &Thumbnail) -> u32 {
    let mut total = 0;
    for (row, cells) in new.iter().enumerate() {
        let (mut low, mut high) = ([u8::MAX; COLUMNS + 2], [0; COLUMNS + 2]);
        for line in &old[row.saturating_sub(1)..ROWS.min(row + 2)] {
            for (column, cell) in line.iter().enumerate() {
                low[column + 1] = low[column + 1].min(*cell);
                high[column + 1] = high[column + 1].max(*cell);
            }
        }
        for (x, cell) in cells.iter().enumerate() {
            let low = low[x].min(low[x + 1]).min(low[x + 2]);
            let high = high[x].max(high[x + 1]).max(high[x + 2]);
            total += u32::from(low.saturating_sub(*cell) | cell.saturating_sub(high));
        }
    }
    total
}
