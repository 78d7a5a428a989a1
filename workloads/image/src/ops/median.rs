//! The median filter.

use std::sync::OnceLock;

use fearless_simd::{prelude::*, u8x64, u16x32};
use serde::{Deserialize, Serialize};

use super::{
    histogram,
    network::{Network, Step},
    unrolled,
};
use crate::{Depth, Operation, Sample, Shape, Tile, TileMut, buffer::Buffer, pipeline::ROW_GROUP};

const MAX_SIZE: usize = 127;
/// From this size, histograms are quicker than a network. They serve only 8 bits.
const HISTOGRAM_SIZE: usize = 11;

/// The median of a square window, in each channel.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Median {
    /// The window's side: odd, and up to 127.
    pub size: u32,
}

impl Operation for Median {
    fn halo(&self) -> u32 {
        self.size / 2
    }

    fn shape(&self, input: Shape) -> Result<Shape, String> {
        let is_valid = self.size % 2 == 1 && self.size as usize <= MAX_SIZE;
        is_valid.then_some(input).ok_or(format!("the size must be odd, and at most {MAX_SIZE}"))
    }

    fn apply(&self, input: &Tile, output: &mut TileMut) {
        let size = self.size as usize;
        match (input.image().channels.has_alpha(), input.image().depth) {
            (true, Depth::Eight) => premultiplied::<u8>(size, input, output),
            (true, Depth::Sixteen) => premultiplied::<u16>(size, input, output),
            (false, Depth::Eight) if size >= HISTOGRAM_SIZE => {
                histogram::median(size, input, output)
            }
            (false, _) => by_network(size, input, output),
        }
    }
}

/// Ranks colours as they are seen, at 16 bits, so that those of clear pixels count for nothing.
fn premultiplied<T: Sample>(size: usize, input: &Tile, output: &mut TileMut) {
    let deep = Shape { depth: Depth::Sixteen, ..input.image() };
    let [mut before, mut after] =
        [input.area(), output.area()].map(|it| Buffer::new(deep.bytes_of(it)));
    let mut before = TileMut::new(deep, input.area(), &mut before);
    let mut after = TileMut::new(deep, output.area(), &mut after);
    let has_colour = deep.channels.has_colour();
    for y in input.area().rows() {
        match has_colour {
            true => vectorised!(_ => multiply::<T, 4>(input.row(y), before.row(y))),
            false => vectorised!(_ => multiply::<T, 2>(input.row(y), before.row(y))),
        }
    }
    by_network(size, &before.as_tile(), &mut after);
    for y in output.area().rows() {
        match has_colour {
            true => vectorised!(_ => divide::<T, 4>(after.row(y), output.row(y))),
            false => vectorised!(_ => divide::<T, 2>(after.row(y), output.row(y))),
        }
    }
}

/// What a product of two samples is divided by, to fit 16 bits.
fn divisor<T: Sample>() -> u32 {
    if T::DEPTH == Depth::Eight { 1 } else { T::WHITE }
}

#[inline(always)]
fn multiply<T: Sample, const N: usize>(from: &[T], to: &mut [u16]) {
    for (from, to) in from.as_chunks::<N>().0.iter().zip(to.as_chunks_mut::<N>().0) {
        let alpha: u32 = from[N - 1].into();
        for channel in 0..N - 1 {
            to[channel] =
                ((from[channel].into() * alpha + divisor::<T>() / 2) / divisor::<T>()) as u16;
        }
        to[N - 1] = alpha as u16;
    }
}

#[inline(always)]
fn divide<T: Sample, const N: usize>(from: &[u16], to: &mut [T]) {
    for (from, to) in from.as_chunks::<N>().0.iter().zip(to.as_chunks_mut::<N>().0) {
        let gain = divisor::<T>() as f32 / f32::from(from[N - 1].max(1));
        for channel in 0..N - 1 {
            to[channel] = T::nearest(f32::from(from[channel]) * gain);
        }
        to[N - 1] = T::truncate(from[N - 1].into());
    }
}

fn by_network(size: usize, input: &Tile, output: &mut TileMut) {
    static NETWORKS: [OnceLock<Network>; MAX_SIZE / 2 + 1] = [const { OnceLock::new() }; _];
    let depth = input.image().depth;
    let unrolled = match depth {
        Depth::Eight => unrolled::median::<u8>(size),
        Depth::Sixteen => unrolled::median::<u16>(size),
    };
    let len = output.area().width() * input.image().channels.count();
    if let Some(median) = unrolled.filter(|_| len >= unrolled::LANES) {
        return median(input, output);
    }
    let network = NETWORKS[size / 2].get_or_init(|| Network::new(size, ROW_GROUP));
    match depth {
        Depth::Eight => vectorised!(simd => run::<_, u8x64<_>>(simd, network, input, output)),
        Depth::Sixteen => vectorised!(simd => run::<_, u16x32<_>>(simd, network, input, output)),
    }
}

/// Runs the network with a strip of neighbouring samples in each slot.
#[inline(always)]
fn run<S: Simd, V: SimdBase<S, Element: Sample>>(
    simd: S,
    network: &Network,
    input: &Tile,
    output: &mut TileMut,
) {
    let (area, step) = (output.area(), input.image().channels.count());
    let (len, strip) = (area.width() * step, 2 * V::LEN);
    let zero = V::splat(simd, Sample::truncate(0));
    let mut slots = vec![[zero; 2]; network.slots];
    let mut partial = vec![Sample::truncate(0); strip];
    let mut rows: Vec<&[V::Element]> = input.area().rows().map(|y| input.row(y)).collect();
    // The windows of a last, short group read any row, and are not stored.
    rows.resize(rows.len() + network.windows, rows[0]);
    for top in (0..area.height()).step_by(network.windows) {
        for start in (0..len).step_by(strip) {
            // The last strip overlaps the one before it, if there is one.
            let start = start.min(len.saturating_sub(strip));
            for instruction in &network.steps {
                match *instruction {
                    Step::Load { row, column, slot } => {
                        let mut samples = &rows[top + row][start + column * step..];
                        if len < strip {
                            partial[..len].copy_from_slice(&samples[..len]);
                            samples = &partial;
                        }
                        let (a, b) = samples[..strip].split_at(V::LEN);
                        slots[slot as usize] = [V::from_slice(simd, a), V::from_slice(simd, b)];
                    }
                    Step::Order(ref run) => {
                        for &[a, b, low, high] in run {
                            let ([a0, a1], [b0, b1]) = (slots[a as usize], slots[b as usize]);
                            slots[low as usize] = [a0.min(b0), a1.min(b1)];
                            slots[high as usize] = [a0.max(b0), a1.max(b1)];
                        }
                    }
                    Step::Store { slot, window } if top + window < area.height() => {
                        let row = &mut output.row(area.top + (top + window) as i64)[start..];
                        let samples = if len < strip { &mut partial[..] } else { &mut *row };
                        let (a, b) = samples[..strip].split_at_mut(V::LEN);
                        slots[slot as usize][0].store_slice(a);
                        slots[slot as usize][1].store_slice(b);
                        if len < strip {
                            row.copy_from_slice(&partial[..len]);
                        }
                    }
                    Step::Store { .. } => {}
                }
            }
        }
    }
}
