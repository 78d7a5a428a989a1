//! Kernels that a user gives, and Sobel's.

use serde::{Deserialize, Serialize};

use super::{
    alpha,
    floats::{self, Rows, Window},
    sums::{Tap, sum},
};
use crate::{Operation, Rect, Shape, Tile, TileMut};

const MAX_SIDE: usize = 101;
const MAX_WEIGHT: f64 = 1e9;

/// A weighted sum of each pixel's neighbours.
///
/// The kernel lies on the image as it is written, unflipped, and is divided by its sum unless that
/// is 0. A kernel with a negative weight keeps alpha as it is; any other filters it too.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Convolve {
    /// An odd number of rows, each of the same odd length, up to 101.
    pub rows: Vec<Vec<f64>>,
}

impl Convolve {
    fn reach(&self) -> (u32, u32) {
        (self.rows[0].len() as u32 / 2, self.rows.len() as u32 / 2)
    }

    /// `None` if the weights cancel, as 0.1, 0.2 and -0.3 do, though not as floats.
    fn total(&self) -> Option<f64> {
        let weights = || self.rows.iter().flatten();
        let total: f64 = weights().sum();
        (total.abs() > 1e-9 * weights().map(|it| it.abs()).sum::<f64>()).then_some(total)
    }
}

impl Operation for Convolve {
    fn needs(&self, _: Shape, area: Rect) -> Rect {
        let (x, y) = self.reach();
        area.grown(x, y)
    }

    fn shape(&self, input: Shape) -> Result<Shape, String> {
        let width = self.rows.first().map_or(0, Vec::len);
        if self.rows.iter().any(|row| row.len() != width) {
            Err("every row of the kernel must have the same length".into())
        } else if [width, self.rows.len()].iter().any(|side| side % 2 == 0 || *side > MAX_SIDE) {
            Err(format!("the kernel's sides must be odd, and at most {MAX_SIDE}"))
        } else if !self.rows.iter().flatten().all(|weight| weight.abs() <= MAX_WEIGHT) {
            Err(format!("the weights must lie within {MAX_WEIGHT:e} of 0"))
        } else {
            Ok(input)
        }
    }

    fn apply(&self, input: &Tile, output: &mut TileMut) {
        let (area, image, total) = (output.area(), input.image(), self.total());
        let len = area.width() * image.channels.count();
        let is_mean = total.is_some() && self.rows.iter().flatten().all(|weight| *weight >= 0.0);
        let mut kernel = Kernel::new(&self.rows, total.unwrap_or(1.0));
        let (mut window, mut row) = (Window::new(input, self.rows.len()), Rows::new(1, len));
        for y in area.rows() {
            kernel.sum(&mut window, area.left, y, &mut row, len);
            if is_mean {
                floats::store(&mut row, output, y);
            } else {
                let centres = &window.rows[window.place(area.left, y)..];
                alpha::keep(&mut row, centres, total.map_or(0.0, |_| 1.0), len, image);
                floats::store_straight(&row, output, y);
            }
        }
    }
}

/// The magnitude of the gradient, in each channel, by Sobel's 3x3 kernels. Alpha is kept.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Sobel;

impl Operation for Sobel {
    fn halo(&self) -> u32 {
        1
    }

    fn apply(&self, input: &Tile, output: &mut TileMut) {
        let (area, image) = (output.area(), input.image());
        let step = image.channels.count();
        let len = area.width() * step;
        let mut window = Window::new(input, 3);
        let (mut across, mut down) = (Rows::new(1, len), Rows::new(1, len));
        let (across, down) = (&mut *across, &mut *down);
        for y in area.rows() {
            window.advance(y + 2);
            let at = |x, y| &window.rows[window.place(area.left + x, y)..];
            let [a, b, c] = [-1, 0, 1].map(|x| at(x, y - 1));
            let [d, centres, f] = [-1, 0, 1].map(|x| at(x, y));
            let [g, h, i] = [-1, 0, 1].map(|x| at(x, y + 1));
            vectorised!(_ => gradients([a, b, c, d, f, g, h, i], &mut across[..len], down));
            alpha::keep(across, centres, 0.0, len, image);
            alpha::keep(down, centres, 0.0, len, image);
            vectorised!(_ => for (across, &down) in across[..len].iter_mut().zip(&*down) {
                *across = (*across * *across + down * down).sqrt();
            });
            alpha::copy(across, centres, len, image);
            floats::store_straight(across, output, y);
        }
    }
}

/// The neighbours are in reading order.
#[inline(always)]
fn gradients(neighbours: [&[f32]; 8], across: &mut [f32], down: &mut [f32]) {
    let len = across.len();
    let [a, b, c, d, f, g, h, i] = neighbours;
    let (a, b, c, d, f) = (&a[..len], &b[..len], &c[..len], &d[..len], &f[..len]);
    let (g, h, i, down) = (&g[..len], &h[..len], &i[..len], &mut down[..len]);
    for x in 0..len {
        let (falling, rising) = (i[x] - a[x], c[x] - g[x]);
        across[x] = falling + rising + 2.0 * (f[x] - d[x]);
        down[x] = falling - rising + 2.0 * (h[x] - b[x]);
    }
}

/// The weights that are not 0, each with its place relative to the centre.
struct Kernel {
    weights: Vec<(i64, i64, f32)>,
    below: i64,
    taps: Vec<Tap>,
}

impl Kernel {
    fn new(rows: &[Vec<f64>], divisor: f64) -> Self {
        let (beside, below) = (rows[0].len() as i64 / 2, rows.len() as i64 / 2);
        let mut weights = Vec::new();
        for (y, row) in (-below..).zip(rows) {
            let row = (-beside..).zip(row).filter(|(_, weight)| **weight != 0.0);
            weights.extend(row.map(|(x, weight)| (x, y, (weight / divisor) as f32)));
        }
        if weights.is_empty() {
            weights.push((0, 0, 0.0));
        }
        Self { weights, below, taps: Vec::new() }
    }

    fn sum(&mut self, window: &mut Window, left: i64, y: i64, output: &mut [f32], len: usize) {
        window.advance(y + self.below + 1);
        let tap = |&(dx, dy, weight)| Tap(window.place(left + dx, y + dy), weight);
        self.taps.clear();
        self.taps.extend(self.weights.iter().map(tap));
        sum(&window.rows, &self.taps, output, len);
    }
}
