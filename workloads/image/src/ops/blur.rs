//! The Gaussian filter, and the unsharp mask that is built on it.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{
    alpha,
    floats::{self, Rows, Window},
    sums::{Pair, RUN, sum, sum_rows},
};
use crate::{Operation, Rect, Shape, Tile, TileMut};

const MAX_SIGMA: f64 = 250.0;
const MAX_AMOUNT: f64 = 100.0;
/// The kernel ends this many standard deviations out, where 0.3% of its weight is left.
const REACH: f64 = 3.0;
/// The rows whose columns are summed together.
const BATCH: usize = 8;
/// A window of whole rows may take this much. Past it, one of `STRIP` pixels moves across each
/// batch, and batches are larger, since each loads its rows anew.
const WINDOW_BYTES: usize = 2 << 20;
const STRIP: usize = 2 * RUN;
const STRIP_BATCH: usize = 32;

/// Gaussian blur.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Blur {
    /// The standard deviation in pixels: above 0, and up to 250.
    pub sigma: f64,
}

impl Operation for Blur {
    fn halo(&self) -> u32 {
        (REACH * self.sigma).ceil() as u32
    }

    /// It repeats the image's edges itself, since a wide margin would take much memory.
    fn needs(&self, input: Shape, area: Rect) -> Rect {
        area.grown(self.halo(), self.halo()).clamped(input)
    }

    fn shape(&self, input: Shape) -> Result<Shape, String> {
        let is_valid = self.sigma > 0.0 && self.sigma <= MAX_SIGMA;
        is_valid.then_some(input).ok_or(format!("sigma must be above 0, and at most {MAX_SIGMA}"))
    }

    fn apply(&self, input: &Tile, output: &mut TileMut) {
        self.rows(input, output, |output, y, blurred| floats::store(blurred, output, y));
    }
}

impl Blur {
    /// The weights from the outside in, so that small terms are added first. The centre's is
    /// halved, and it pairs with itself.
    fn weights(&self) -> Vec<(i64, f32)> {
        let distances = (0..=i64::from(self.halo())).rev();
        let height = |distance: i64| match distance as f64 / self.sigma {
            _ if distance == 0 => 0.5,
            deviations => libm::exp(-0.5 * deviations * deviations),
        };
        let total = 2.0 * distances.clone().map(height).sum::<f64>();
        distances.map(|distance| (distance, (height(distance) / total) as f32)).collect()
    }

    /// Gives `finish` each blurred row of the output's area.
    fn rows(
        &self,
        input: &Tile,
        output: &mut TileMut,
        mut finish: impl FnMut(&mut TileMut, i64, &mut [f32]),
    ) {
        let (area, given, radius) = (output.area(), input.area(), i64::from(self.halo()));
        let channels = input.image().channels.count();
        // Where a column lies in a row of `columns`. Those of the input start on a whole run.
        let margin = (radius as usize * channels).next_multiple_of(RUN);
        let place = |x: i64| (margin as i64 + (x - given.left) * channels as i64) as usize;
        let weights = self.weights();
        let pair = |&(d, weight): &_| Pair(place(area.left - d), place(area.left + d), weight);
        let across = Vec::from_iter(weights.iter().map(pair));

        let height = 2 * radius as usize + BATCH;
        let is_narrow = height * given.width() * channels * size_of::<f32>() <= WINDOW_BYTES;
        let mut whole_rows = is_narrow.then(|| Window::new(input, height));
        let batch_rows = if is_narrow { BATCH } else { STRIP_BATCH };
        let mut columns = Rows::new(batch_rows, place(area.right + radius));
        let (len, stride) = (area.width() * channels, columns.stride);
        let (mut blurred, mut down) = (Rows::new(1, len), Down { weights, terms: Vec::new() });
        for top in area.rows().step_by(batch_rows) {
            let batch = top..area.bottom.min(top + batch_rows as i64);
            if let Some(window) = &mut whole_rows {
                down.sum(window, batch.clone(), &mut columns[margin..], stride);
            } else {
                let rows = given.top.max(top - radius)..given.bottom.min(batch.end + radius);
                for left in given.columns().step_by(STRIP) {
                    let strip = Rect::new(left..given.right.min(left + STRIP as i64), rows.clone());
                    let mut window = Window::new(&input.part(strip), strip.height());
                    down.sum(&mut window, batch.clone(), &mut columns[place(left)..], stride);
                }
            }
            for (index, y) in batch.enumerate() {
                let row = columns.row(index);
                for x in (area.left - radius..given.left).chain(given.right..area.right + radius) {
                    let edge = place(x.clamp(given.left, given.right - 1));
                    row.copy_within(edge..edge + channels, place(x));
                }
                sum(row, &across, &mut blurred, len);
                finish(output, y, &mut blurred);
            }
        }
    }
}

/// The pass down the columns.
struct Down {
    weights: Vec<(i64, f32)>,
    terms: Vec<Pair>,
}

impl Down {
    /// Sets a row of `output` for each of `rows`. The window's first and last rows repeat outwards.
    fn sum(&mut self, window: &mut Window, rows: Range<i64>, output: &mut [f32], stride: usize) {
        let (radius, area) = (self.weights.len() as i64 - 1, window.area());
        window.advance(area.bottom.min(rows.end + radius));
        let start_of = |y: i64| window.start_of(y.clamp(area.top, area.bottom - 1));
        let starts = Vec::from_iter((rows.start - radius..rows.end + radius).map(start_of));
        self.terms.clear();
        for y in rows.clone() {
            let row = |distance: i64| starts[(y + distance - rows.start + radius) as usize];
            self.terms
                .extend(self.weights.iter().map(|&(d, weight)| Pair(row(-d), row(d), weight)));
        }
        sum_rows(&window.rows, &self.terms, self.weights.len(), output, stride, window.len);
    }
}

/// An unsharp mask: it adds the difference between the image and its blur. Alpha is kept.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Sharpen {
    /// How many times the difference is added: 0 to 100.
    pub amount: f64,
    /// The blur's standard deviation, in pixels.
    pub sigma: f64,
}

impl Sharpen {
    fn blur(&self) -> Blur {
        Blur { sigma: self.sigma }
    }
}

impl Operation for Sharpen {
    fn halo(&self) -> u32 {
        self.blur().halo()
    }

    fn needs(&self, input: Shape, area: Rect) -> Rect {
        self.blur().needs(input, area)
    }

    fn shape(&self, input: Shape) -> Result<Shape, String> {
        if !(0.0..=MAX_AMOUNT).contains(&self.amount) {
            return Err(format!("the amount must be from 0 to {MAX_AMOUNT}"));
        }
        self.blur().shape(input)
    }

    fn apply(&self, input: &Tile, output: &mut TileMut) {
        let amount = self.amount as f32;
        let len = output.area().width() * output.image().channels.count();
        let mut originals = Window::new(&input.part(output.area()), 1);
        self.blur().rows(input, output, |output, y, row| {
            originals.advance(y + 1);
            let original = &*originals.rows;
            vectorised!(_ => for (sample, &original) in row[..len].iter_mut().zip(original) {
                *sample = original + amount * (original - *sample);
            });
            alpha::keep(row, original, 1.0, len, input.image());
            floats::store_straight(row, output, y);
        });
    }
}
