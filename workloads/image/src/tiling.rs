//! Cuts the output into tiles, large enough that their halos cost little.

use crate::{
    Rect,
    pipeline::{COLUMN_GROUP, Pipeline, ROW_GROUP},
};

/// The input and output of a tile, together: from a millisecond's work, to what a cache holds.
const LEAST_BYTES: usize = 512 << 10;
const USUAL_BYTES: usize = 4 << 20;
/// Whole rows are one piece of a file, so a tile keeps them up to this size.
const ROWS_BYTES: usize = 16 << 20;
/// Enough that fast hosts can take more than slow ones, and all finish together.
const PER_SLOT: usize = 8;
/// The share of work that halos may add in each direction, while there are tiles to spare.
const HALO_WASTE: [f64; 3] = [0.12, 0.25, 0.5];

#[derive(Clone, Copy, Debug)]
pub(crate) struct Tiling {
    image: Rect,
    width: usize,
    height: usize,
}

impl Tiling {
    pub(crate) fn fixed(image: Rect, width: usize, height: usize) -> Self {
        Self {
            image,
            width: width.clamp(1, image.width()),
            height: height.clamp(1, image.height()),
        }
    }

    /// If that costs little, tiles are whole bands of `band_rows`, which is a power of two.
    pub(crate) fn suited(pipeline: &Pipeline, slots: usize, band_rows: Option<usize>) -> Self {
        let total = pipeline.input().bytes() + pipeline.output().bytes();
        let wanted = (PER_SLOT * slots).clamp(1, total.div_ceil(LEAST_BYTES));
        let tilings = HALO_WASTE.map(|waste| Self::wasting(pipeline, total, wanted, waste));
        let most = tilings.iter().map(Self::count).max().unwrap_or(1);
        let enough = most.min(wanted).min(if slots > 1 { 2 * slots } else { 1 });
        let banded = tilings[..2].iter().filter_map(|it| {
            Some(Self::fixed(it.image, usize::MAX, it.height.next_multiple_of(band_rows?)))
        });
        let mut choices = banded.filter(|it| total / it.count() <= ROWS_BYTES).chain(tilings);
        choices.find(|it| it.count() >= enough).unwrap_or(tilings[0])
    }

    fn wasting(pipeline: &Pipeline, total: usize, wanted: usize, waste: f64) -> Self {
        let image = pipeline.output().area();
        let sized = |width, height| Self::fixed(image, width, height);
        let is_frugal = |tiling: Self| {
            let tile = tiling.middle();
            let share = pipeline.needs(tile).pixels() / pipeline.needs(image).pixels();
            share <= (1.0 + waste) * tile.pixels() / image.pixels()
        };
        let bands = wanted.max(total / USUAL_BYTES);
        let height = side(image.height(), bands, ROW_GROUP, |it| is_frugal(sized(usize::MAX, it)));
        let bands = image.height().div_ceil(height);
        // Once rows are cut, small tiles cost no more, and hosts start sooner and finish together.
        let by_size = if total / bands > ROWS_BYTES { total / USUAL_BYTES } else { 1 };
        let across = wanted.max(by_size).div_ceil(bands);
        let width =
            side(image.width(), across, COLUMN_GROUP, |it| is_frugal(sized(it, usize::MAX)));
        sized(width, height)
    }

    pub(crate) fn count(&self) -> usize {
        self.across() * self.image.height().div_ceil(self.height)
    }

    /// In reading order.
    pub(crate) fn tiles(self) -> impl Iterator<Item = Rect> {
        let tile = move |index| {
            self.at(index % self.across() * self.width, index / self.across() * self.height)
        };
        (0..self.count()).map(tile)
    }

    /// Whether every tile is whole bands of this many rows.
    pub(crate) fn has_whole_bands(&self, rows: usize) -> bool {
        self.count() == 1 || self.across() == 1 && self.height.is_multiple_of(rows)
    }

    /// A tile of the full size, as far from the edges as can be.
    fn middle(&self) -> Rect {
        self.at((self.image.width() - self.width) / 2, (self.image.height() - self.height) / 2)
    }

    fn across(&self) -> usize {
        self.image.width().div_ceil(self.width)
    }

    fn at(&self, x: usize, y: usize) -> Rect {
        let right = (x + self.width).min(self.image.width());
        let bottom = (y + self.height).min(self.image.height());
        Rect::new(x as i64..right as i64, y as i64..bottom as i64)
    }
}

/// The length of each of at most `parts` near-equal parts of `len`: the shortest that is frugal.
fn side(len: usize, mut parts: usize, group: usize, is_frugal: impl Fn(usize) -> bool) -> usize {
    while parts > 1 {
        let even = len.div_ceil(parts);
        let side = if even > group / 2 { even.next_multiple_of(group) } else { even };
        if is_frugal(side) {
            return side;
        }
        parts -= parts.div_ceil(16);
    }
    len
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Chain, Channels, Depth, Shape};

    fn tiling(width: u32, height: u32, chain: &str, slots: usize) -> (Pipeline, Tiling) {
        let shape = Shape { width, height, channels: Channels::Rgb, depth: Depth::Eight };
        let operations = Chain::parse(chain.split(' ')).unwrap().planned(shape).unwrap();
        let pipeline = Pipeline::new(shape, &operations).unwrap();
        let tiling = Tiling::suited(&pipeline, slots, None);
        (pipeline, tiling)
    }

    #[test]
    fn tiles_cover_the_image_feed_every_slot_and_waste_little() {
        for (width, height, chain) in [
            (10_000, 7000, "gamma=2"),
            (10_000, 7000, "blur=4 median=5 sobel"),
            (10_000, 7000, "blur=50"),
            (10_000, 7000, "resize=200x"),
            (4_000_000, 5, "blur=2"),
            (5, 4_000_000, "blur=2"),
            (60_000, 60_000, "blur=4"),
        ] {
            let (pipeline, tiling) = tiling(width, height, chain, 4);
            let tiles = || tiling.tiles();
            let read: f64 = tiles().map(|tile| pipeline.needs(tile).pixels()).sum();
            assert!(tiling.count() >= 8, "{chain}: {tiling:?}");
            assert!(read < 1.6 * pipeline.input().area().pixels(), "{chain}: {tiling:?}");
            assert_eq!(tiles().map(Rect::pixels).sum::<f64>(), pipeline.output().area().pixels());
            assert!(pipeline.output().bytes_of(tiling.middle()) < 32 << 20, "{chain}: {tiling:?}");
        }
    }

    #[test]
    fn tiles_are_whole_bands_unless_too_few_would_be() {
        for (chain, is_banded) in [("blur=4", true), ("resize=1600x", true), ("blur=150", false)] {
            let tiling = Tiling::suited(&tiling(4000, 3000, chain, 2).0, 2, Some(64));
            assert_eq!(tiling.has_whole_bands(64), is_banded, "{chain}: {tiling:?}");
            assert!(tiling.count() > 1, "{chain}: {tiling:?}");
        }
    }

    #[test]
    fn a_small_image_is_one_tile() {
        assert_eq!(tiling(200, 200, "blur=1", 64).1.count(), 1);
        assert_eq!(tiling(1, 1, "blur=9", 0).1.count(), 1);
    }
}
