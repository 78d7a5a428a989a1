//! Resizing, by a three-lobed Lanczos filter.

use std::{f64::consts::PI, ops::Range, sync::LazyLock};

use fearless_simd::{f32x16, prelude::*};
use serde::{Deserialize, Serialize};

use super::{
    floats::{self, Rows, Window},
    sums::{Tap, sum},
};
use crate::{Channels, Operation, Rect, Shape, Tile, TileMut};

const LOBES: f64 = 3.0;
/// A larger reduction starts by averaging areas, so that no pixel has a halo of thousands. That
/// stops at `AREA_MARGIN` times the final size, from where the difference cannot be seen.
const MAX_LANCZOS_RATIO: u32 = 8;
const AREA_MARGIN: u32 = 4;
const MAX_AREA_RATIO: u32 = 16;
/// The rows that are filtered across together, one in each lane.
const BAND: usize = 16;

/// A change of size. Sides are rounded to the nearest pixel, and are at least 1.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Resize {
    /// Both sides times this.
    Scale(f64),
    /// This width, in proportion.
    Width(u32),
    /// This height, in proportion.
    Height(u32),
    /// This width and height.
    Exact(u32, u32),
}

impl Resize {
    pub(crate) fn passes(self, input: Shape) -> Result<Vec<Pass>, String> {
        let scaled = |side: u32, scale: f64| (f64::from(side) * scale).round().max(1.0) as u32;
        let ratio = |new: u32, old: u32| f64::from(new) / f64::from(old);
        let (width, height) = match self {
            Self::Scale(scale) if scale > 0.0 => {
                (scaled(input.width, scale), scaled(input.height, scale))
            }
            Self::Scale(_) => return Err("the scale must be above 0".into()),
            Self::Width(width) => (width, scaled(input.height, ratio(width, input.width))),
            Self::Height(height) => (scaled(input.width, ratio(height, input.height)), height),
            Self::Exact(width, height) => (width, height),
        };
        Shape { width, height, ..input }.within_limits()?;
        let nearer = |side: u32, goal: u32| match side > MAX_LANCZOS_RATIO * goal {
            true => side.div_ceil(MAX_AREA_RATIO).max(AREA_MARGIN * goal),
            false => side,
        };
        let (mut passes, mut size) = (Vec::new(), (input.width, input.height));
        while size != (width, height) {
            let next = (nearer(size.0, width), nearer(size.1, height));
            let filter = if next == size { Filter::Lanczos } else { Filter::Area };
            size = if next == size { (width, height) } else { next };
            passes.push(Pass { width: size.0, height: size.1, filter });
        }
        Ok(passes)
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Filter {
    Area,
    Lanczos,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Pass {
    width: u32,
    height: u32,
    filter: Filter,
}

impl Pass {
    fn axes(&self, input: Shape) -> [Axis; 2] {
        [(input.width, self.width), (input.height, self.height)].map(|(from, to)| Axis {
            ratio: f64::from(from) / f64::from(to),
            filter: if from == to { Filter::Area } else { self.filter },
        })
    }
}

impl Operation for Pass {
    fn needs(&self, input: Shape, area: Rect) -> Rect {
        let [across, down] = self.axes(input);
        let columns = across.span(area.left).start..across.span(area.right - 1).end;
        Rect::new(columns, down.span(area.top).start..down.span(area.bottom - 1).end)
    }

    fn shape(&self, input: Shape) -> Result<Shape, String> {
        Ok(Shape { width: self.width, height: self.height, ..input })
    }

    fn apply(&self, input: &Tile, output: &mut TileMut) {
        let (area, channels) = (output.area(), input.image().channels);
        let len = area.width() * channels.count();
        let [across, down] = self.axes(input.image());
        let mut weights = Vec::new();
        let columns = Vec::from_iter(area.columns().map(|x| {
            let start = weights.len();
            let first = across.weights(x, &mut weights);
            ((first - input.area().left) as usize, start..weights.len())
        }));

        let mut window = Window::new(input, down.longest_span());
        let (mut wide, mut narrow) = (Rows::new(BAND, window.len), Rows::new(BAND, len));
        let mut wide_turned = Rows::new(1, BAND * window.len.next_multiple_of(BAND));
        let mut narrow_turned = Rows::new(1, BAND * len.next_multiple_of(BAND));
        narrow_turned[BAND * len..].fill(0.0);
        let (mut row_weights, mut taps) = (Vec::new(), Vec::new());
        for top in area.rows().step_by(BAND) {
            let band = top..area.bottom.min(top + BAND as i64);
            for (index, y) in band.clone().enumerate() {
                row_weights.clear();
                let first = down.weights(y, &mut row_weights);
                window.advance(first + row_weights.len() as i64);
                taps.clear();
                taps.extend(
                    (first..).zip(&row_weights).map(|(y, &it)| Tap(window.start_of(y), it)),
                );
                sum(&window.rows, &taps, wide.row(index), window.len);
            }
            (band.clone().count()..BAND).for_each(|unused| wide.row(unused).fill(0.0));
            vectorised!(simd => {
                for x in (0..window.len).step_by(BAND) {
                    turn(simd, &wide[x..], wide.stride, &mut wide_turned[x * BAND..], BAND);
                }
                let (from, to) = (&*wide_turned, &mut *narrow_turned);
                match channels {
                    Channels::Grey => sum_columns::<_, 1>(simd, from, &columns, &weights, to),
                    Channels::GreyAlpha => sum_columns::<_, 2>(simd, from, &columns, &weights, to),
                    Channels::Rgb => sum_columns::<_, 3>(simd, from, &columns, &weights, to),
                    Channels::Rgba => sum_columns::<_, 4>(simd, from, &columns, &weights, to),
                }
                let stride = narrow.stride;
                for x in (0..len).step_by(BAND) {
                    turn(simd, &narrow_turned[x * BAND..], BAND, &mut narrow[x..], stride);
                }
            });
            for (index, y) in band.enumerate() {
                floats::store(narrow.row(index), output, y);
            }
        }
    }
}

/// How positions in one direction of the output map to the input's.
struct Axis {
    /// Input pixels to an output pixel.
    ratio: f64,
    filter: Filter,
}

impl Axis {
    fn reach(&self) -> f64 {
        LOBES * self.ratio.max(1.0)
    }

    fn centre(&self, position: i64) -> f64 {
        (position as f64 + 0.5) * self.ratio - 0.5
    }

    fn span(&self, position: i64) -> Range<i64> {
        let (start, end) = match self.filter {
            Filter::Area => (position as f64 * self.ratio, (position + 1) as f64 * self.ratio),
            Filter::Lanczos => {
                let centre = self.centre(position);
                (centre - self.reach() + 1.0, centre + self.reach())
            }
        };
        start.floor() as i64..end.ceil() as i64
    }

    fn longest_span(&self) -> usize {
        let length = match self.filter {
            Filter::Area => self.ratio,
            Filter::Lanczos => 2.0 * self.reach(),
        };
        length.ceil() as usize + 2
    }

    /// Appends the weights of the input pixels for one output pixel, and returns the first of them.
    fn weights(&self, position: i64, weights: &mut Vec<f32>) -> i64 {
        let (span, start) = (self.span(position), weights.len());
        let pixels = span.clone().map(|pixel| pixel as f64);
        match self.filter {
            Filter::Area => {
                let (from, to) = (position as f64 * self.ratio, (position + 1) as f64 * self.ratio);
                weights.extend(pixels.map(|pixel| (to.min(pixel + 1.0) - from.max(pixel)) as f32));
            }
            Filter::Lanczos => {
                let (centre, table) = (self.centre(position), &**LANCZOS);
                let steps = LOBES * STEPS_PER_LOBE / self.reach();
                weights.extend(pixels.map(|pixel| {
                    let place = (pixel - centre).abs() * steps;
                    let step = place as u32;
                    let (low, high) = (table[step as usize], table[step as usize + 1]);
                    low + (high - low) * (place - f64::from(step)) as f32
                }));
            }
        }
        let scale = 1.0 / weights[start..].iter().sum::<f32>();
        weights[start..].iter_mut().for_each(|weight| *weight *= scale);
        span.start
    }
}

/// Between these steps a straight line is within 0.000002 of the filter, and far quicker to find.
const STEPS_PER_LOBE: f64 = 512.0;

static LANCZOS: LazyLock<Vec<f32>> = LazyLock::new(|| {
    let sinc = |x: f64| if x == 0.0 { 1.0 } else { libm::sin(PI * x) / (PI * x) };
    let places = (0..(LOBES * STEPS_PER_LOBE) as u32).map(|step| f64::from(step) / STEPS_PER_LOBE);
    places.map(|x| (sinc(x) * sinc(x / LOBES)) as f32).chain([0.0; 2]).collect()
});

/// Filters across a band that has been turned, so that a vector is one sample of all its rows.
#[inline(always)]
fn sum_columns<S: Simd, const CHANNELS: usize>(
    simd: S,
    input: &[f32],
    columns: &[(usize, Range<usize>)],
    weights: &[f32],
    output: &mut [f32],
) {
    let input = input.as_chunks::<BAND>().0.as_chunks::<CHANNELS>().0;
    let output = output.as_chunks_mut::<BAND>().0.as_chunks_mut::<CHANNELS>().0;
    for ((first, range), output) in columns.iter().zip(output) {
        let mut sums = [f32x16::splat(simd, 0.0); CHANNELS];
        for (pixel, &weight) in input[*first..].iter().zip(&weights[range.clone()]) {
            for channel in 0..CHANNELS {
                sums[channel] += f32x16::load_array_ref(simd, &pixel[channel]) * weight;
            }
        }
        for channel in 0..CHANNELS {
            sums[channel].store_array(&mut output[channel]);
        }
    }
}

/// Transposes a square of `BAND` rows, in squares of the instruction set's own width.
#[inline(always)]
fn turn<S: Simd>(simd: S, from: &[f32], from_stride: usize, to: &mut [f32], to_stride: usize) {
    let lanes = S::f32s::LEN;
    for top in (0..BAND).step_by(lanes) {
        for left in (0..BAND).step_by(lanes) {
            let mut rows = [S::f32s::splat(simd, 0.0); BAND];
            for (y, row) in rows[..lanes].iter_mut().enumerate() {
                *row = S::f32s::from_slice(simd, &from[(top + y) * from_stride + left..][..lanes]);
            }
            for _ in 0..lanes.ilog2() {
                let before = rows;
                for y in 0..lanes / 2 {
                    (rows[2 * y], rows[2 * y + 1]) = before[y].interleave(before[y + lanes / 2]);
                }
            }
            for (y, row) in rows[..lanes].iter().enumerate() {
                row.store_slice(&mut to[(left + y) * to_stride + top..][..lanes]);
            }
        }
    }
}
