//! Operations that look at one pixel at a time.

use std::{cell::RefCell, ops::RangeInclusive, rc::Rc};

use fearless_simd::{prelude::*, u8x64};
use serde::{Deserialize, Serialize};

use crate::{Channels, Depth, Operation, Sample, Shape, Tile, TileMut};

const GAMMAS: RangeInclusive<f64> = 0.01..=100.0;

/// Rec. 709's weights for red, green and blue, out of 2^16.
const LUMA: [u32; 3] = [13_933, 46_871, 4732];

/// Rec. 709 luma. Alpha is kept.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Greyscale;

impl Operation for Greyscale {
    fn shape(&self, input: Shape) -> Result<Shape, String> {
        Ok(Shape { channels: Channels::new(false, input.channels.has_alpha()), ..input })
    }

    fn apply(&self, input: &Tile, output: &mut TileMut) {
        match input.image().depth {
            Depth::Eight => to_grey::<u8>(input, output),
            Depth::Sixteen => to_grey::<u16>(input, output),
        }
    }
}

fn to_grey<T: Sample>(input: &Tile, output: &mut TileMut) {
    #[inline(always)]
    fn row<T: Sample, const FROM: usize, const TO: usize>(from: &[T], to: &mut [T]) {
        for (from, to) in from.as_chunks::<FROM>().0.iter().zip(to.as_chunks_mut::<TO>().0) {
            to[TO - 1] = from[FROM - 1];
            to[0] = T::truncate(luma([from[0].into(), from[1].into(), from[2].into()]));
        }
    }
    if !input.image().channels.has_colour() {
        return output.copy_from(input);
    }
    for y in output.area().rows() {
        match input.image().channels.has_alpha() {
            true => vectorised!(_ => row::<T, 4, 2>(input.row(y), output.row(y))),
            false => vectorised!(_ => row::<T, 3, 1>(input.row(y), output.row(y))),
        }
    }
}

#[inline(always)]
fn luma([red, green, blue]: [u32; 3]) -> u32 {
    (LUMA[0] * red + LUMA[1] * green + LUMA[2] * blue + (1 << 15)) >> 16
}

/// Raises each colour to the power 1 / `gamma`. Alpha is kept.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Gamma {
    /// From 0.01 to 100. Above 1 brightens.
    pub gamma: f64,
}

impl Operation for Gamma {
    fn shape(&self, input: Shape) -> Result<Shape, String> {
        GAMMAS.contains(&self.gamma).then_some(input).ok_or("gamma must be from 0.01 to 100".into())
    }

    fn apply(&self, input: &Tile, output: &mut TileMut) {
        let table = self.table(input.image().depth);
        match input.image().depth {
            Depth::Eight => {
                let table: [u8; 256] = std::array::from_fn(|level| table[level] as u8);
                map_rows(
                    input,
                    output,
                    |from, to| vectorised!(simd => look_up(simd, &table, from, to)),
                );
            }
            Depth::Sixteen => {
                let table = &table[..1 << 16];
                map_colours(input, output, |level: u16| table[usize::from(level)]);
            }
        }
    }
}

impl Gamma {
    /// The result for each level. A 16-bit table costs more than a block, so recent ones are kept.
    fn table(self, depth: Depth) -> Rc<[u16]> {
        const KEPT: usize = 8;
        type Tables = Vec<((f64, Depth), Rc<[u16]>)>;
        thread_local!(static TABLES: RefCell<Tables> = RefCell::default());
        TABLES.with_borrow_mut(|tables| {
            if let Some((_, table)) = tables.iter().find(|(key, _)| *key == (self.gamma, depth)) {
                return table.clone();
            }
            let white = f64::from(depth.white());
            let curve = |level| white * libm::pow(f64::from(level) / white, 1.0 / self.gamma);
            let table = Rc::from_iter((0..=depth.white()).map(|level| curve(level).round() as u16));
            tables.truncate(KEPT - 1);
            tables.insert(0, ((self.gamma, depth), table.clone()));
            table
        })
    }
}

/// Makes each colour white if it is above a level, and otherwise black. Alpha is kept.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Threshold {
    /// From 0, which is black, to 1, which is white.
    pub level: f64,
}

impl Operation for Threshold {
    fn shape(&self, input: Shape) -> Result<Shape, String> {
        let is_valid = (0.0..=1.0).contains(&self.level);
        is_valid.then_some(input).ok_or("the level must be from black to white: 0 to 255".into())
    }

    fn apply(&self, input: &Tile, output: &mut TileMut) {
        // A level such as 128/255 may come back a hair under its whole number.
        let level = self.level * f64::from(input.image().depth.white()) + 1e-6;
        let (byte, word) = (level as u8, level as u16);
        match input.image().depth {
            Depth::Eight => map_colours(input, output, |it| if byte < it { u8::MAX } else { 0 }),
            Depth::Sixteen => map_colours(input, output, |it| if word < it { u16::MAX } else { 0 }),
        }
    }
}

fn map_colours<T: Sample>(input: &Tile, output: &mut TileMut, map: impl Fn(T) -> T + Copy) {
    map_rows(input, output, |from, to| vectorised!(_ => map_row(from, to, map)));
}

#[inline(always)]
fn map_row<T: Sample>(from: &[T], to: &mut [T], map: impl Fn(T) -> T) {
    for (to, &from) in to.iter_mut().zip(from) {
        *to = map(from);
    }
}

#[inline(always)]
fn look_up<S: Simd>(simd: S, table: &[u8; 256], mut from: &[u8], mut to: &mut [u8]) {
    // Only vectors this wide hold enough of the table to beat one load for each sample.
    if S::u8s::LEN == 64 {
        let [a, b, c, d] = [0, 64, 128, 192].map(|at| u8x64::from_slice(simd, &table[at..][..64]));
        let (inputs, outputs);
        ((inputs, from), (outputs, to)) = (from.as_chunks::<64>(), to.as_chunks_mut::<64>());
        for (input, output) in inputs.iter().zip(outputs) {
            let levels = u8x64::load_array_ref(simd, input);
            let (dark, light) =
                (a.concat_swizzle_dyn(b, levels & 127), c.concat_swizzle_dyn(d, levels & 127));
            levels.simd_lt(128).select(dark, light).store_array(output);
        }
    }
    map_row(from, to, |level| table[usize::from(level)]);
}

/// `map` sets every sample of a row, and then alpha is put back.
fn map_rows<T: Sample>(input: &Tile, output: &mut TileMut, map: impl Fn(&[T], &mut [T])) {
    let channels = input.image().channels;
    let alpha_bits: [T; 32] = std::array::from_fn(|place| {
        T::truncate(if place % channels.count() == channels.colours() { T::WHITE } else { 0 })
    });
    for y in output.area().rows() {
        let (from, to) = (input.row::<T>(y), output.row::<T>(y));
        map(from, to);
        if channels.has_alpha() {
            let ((from, last_from), (to, last_to)) =
                (from.as_chunks::<32>(), to.as_chunks_mut::<32>());
            vectorised!(_ => for (from, to) in from.iter().zip(to) {
                copy_bits(from, to, &alpha_bits);
            });
            copy_bits(last_from, last_to, &alpha_bits);
        }
    }
}

#[inline(always)]
fn copy_bits<T: Sample>(from: &[T], to: &mut [T], bits: &[T]) {
    for ((to, &from), &bits) in to.iter_mut().zip(from).zip(bits) {
        *to = T::truncate((*to).into() & !bits.into() | from.into() & bits.into());
    }
}

/// A change of channels or depth. Where alpha is dropped, the image is laid on white.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Convert {
    /// The output's channels.
    pub channels: Channels,
    /// The output's depth.
    pub depth: Depth,
}

impl Operation for Convert {
    fn shape(&self, input: Shape) -> Result<Shape, String> {
        Ok(Shape { channels: self.channels, depth: self.depth, ..input })
    }

    fn apply(&self, input: &Tile, output: &mut TileMut) {
        match (input.image().depth, self.depth) {
            (Depth::Eight, Depth::Eight) => convert::<u8, u8>(input, output),
            (Depth::Eight, Depth::Sixteen) => convert::<u8, u16>(input, output),
            (Depth::Sixteen, Depth::Eight) => convert::<u16, u8>(input, output),
            (Depth::Sixteen, Depth::Sixteen) => convert::<u16, u16>(input, output),
        }
    }
}

fn convert<F: Sample, T: Sample>(input: &Tile, output: &mut TileMut) {
    let (from, to) = (input.image().channels, output.image().channels);
    let rescale = |level: u32| T::truncate((level * T::WHITE + F::WHITE / 2) / F::WHITE);
    for y in output.area().rows() {
        let (old, new) = (input.row::<F>(y), output.row::<T>(y));
        if from == to {
            vectorised!(_ => for (new, &old) in new.iter_mut().zip(old) {
                *new = rescale(old.into());
            });
            continue;
        }
        for (old, new) in old.chunks_exact(from.count()).zip(new.chunks_exact_mut(to.count())) {
            let alpha = if from.has_alpha() { old[from.colours()].into() } else { F::WHITE };
            let mut colours = [0, 1, 2].map(|channel| old[channel.min(from.colours() - 1)].into());
            if to.has_alpha() {
                new[to.colours()] = rescale(alpha);
            } else {
                let shade = |level| ((F::WHITE - level) * alpha + F::WHITE / 2) / F::WHITE;
                colours = colours.map(|level| F::WHITE - shade(level));
            }
            if to.has_colour() {
                new[..3].copy_from_slice(&colours.map(rescale));
            } else {
                new[0] = rescale(luma(colours));
            }
        }
    }
}
