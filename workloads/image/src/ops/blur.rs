//! The Gaussian filter, and the unsharp mask that is built on it.

use serde::{Deserialize, Serialize};

use super::{
    alpha,
    floats::{self, Rows, Window},
    sums::{Pair, sum, sum_rows},
};
use crate::{Operation, Shape, Tile, TileMut};

const MAX_SIGMA: f64 = 250.0;
const MAX_AMOUNT: f64 = 100.0;
/// The kernel ends this many standard deviations out, where 0.3% of its weight is left.
const REACH: f64 = 3.0;
/// The rows whose columns are summed together.
const BATCH: usize = 8;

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

    fn shape(&self, input: Shape) -> Result<Shape, String> {
        let is_valid = self.sigma > 0.0 && self.sigma <= MAX_SIGMA;
        is_valid.then_some(input).ok_or(format!("sigma must be above 0, and at most {MAX_SIGMA}"))
    }

    fn apply(&self, input: &Tile, output: &mut TileMut) {
        self.rows(input, output, |output, y, blurred, _| floats::store(blurred, output, y));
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

    /// Gives `finish` each blurred row of the output's area, and the same row of the input.
    fn rows(
        &self,
        input: &Tile,
        output: &mut TileMut,
        finish: impl Fn(&mut TileMut, i64, &mut [f32], &[f32]),
    ) {
        let (area, radius) = (output.area(), i64::from(self.halo()));
        let channels = input.image().channels.count();
        let len = area.width() * channels;
        let weights = self.weights();
        let column = |x: i64| (radius + x) as usize * channels;
        let across = weights.iter().map(|&(x, weight)| Pair(column(-x), column(x), weight));
        let across = Vec::from_iter(across);

        let mut window = Window::new(input, 2 * radius as usize + BATCH);
        let (mut columns, mut blurred) = (Rows::new(BATCH, window.len), Rows::new(1, len));
        let (mut down, stride) = (Vec::new(), columns.stride);
        for top in area.rows().step_by(BATCH) {
            let batch = top..area.bottom.min(top + BATCH as i64);
            window.advance(batch.end + radius);
            let starts = (top - radius..batch.end + radius).map(|y| window.start_of(y));
            let starts = Vec::from_iter(starts);
            let row = |y: i64| starts[(y - top + radius) as usize];
            down.clear();
            for y in batch.clone() {
                down.extend(
                    weights.iter().map(|&(d, weight)| Pair(row(y - d), row(y + d), weight)),
                );
            }
            sum_rows(&window.rows, &down, weights.len(), &mut columns, stride, window.len);
            for (index, y) in batch.enumerate() {
                sum(columns.row(index), &across, &mut blurred, len);
                finish(output, y, &mut blurred, &window.rows[window.place(area.left, y)..]);
            }
        }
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

    fn shape(&self, input: Shape) -> Result<Shape, String> {
        if !(0.0..=MAX_AMOUNT).contains(&self.amount) {
            return Err(format!("the amount must be from 0 to {MAX_AMOUNT}"));
        }
        self.blur().shape(input)
    }

    fn apply(&self, input: &Tile, output: &mut TileMut) {
        let amount = self.amount as f32;
        let len = output.area().width() * output.image().channels.count();
        self.blur().rows(input, output, |output, y, row, original| {
            vectorised!(_ => for (sample, &original) in row[..len].iter_mut().zip(original) {
                *sample = original + amount * (original - *sample);
            });
            alpha::keep(row, original, 1.0, len, input.image());
            floats::store_straight(row, output, y);
        });
    }
}
