//! A picture as decoders have it, for others to be predicted from.

use std::ops::Range;

use jinni::Bytes;
use serde::{Deserialize, Serialize};

use crate::{
    Format, Frame,
    block::{Luma, Pair, Pixels, Samples, diagonal_average},
    layout::Layout,
    motion::Motion,
    simd::{Cpu, Vector, Window},
};

/// A decoded I or P picture, from [`Encoder::reference`](crate::Encoder::reference).
#[derive(Clone)]
pub struct Reference {
    layout: Layout,
    pub(crate) stride: u16,
    pub(crate) luma: Vec<u8>,
    /// Each row has Cb in its first half and Cr in its second.
    chroma: Vec<u8>,
    /// For each macroblock, how far it moved in 16 frames at this picture's pace. The searches of
    /// later pictures start from these.
    pub(crate) drift: Vec<Motion>,
}

/// Some bands of a [`Reference`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rebuilt {
    bands: Range<usize>,
    bytes: Bytes,
}

impl Rebuilt {
    /// Which bands.
    pub fn bands(&self) -> Range<usize> {
        self.bands.clone()
    }
}

impl Reference {
    pub(crate) fn new(layout: Layout) -> Self {
        // An odd number of cache lines, so that a column of samples uses all of the cache's sets.
        let stride = (16 * layout.columns).next_multiple_of(64) | 64;
        Self {
            layout,
            stride: stride as u16,
            luma: vec![0; 16 * layout.rows * stride],
            chroma: vec![0; 8 * layout.rows * stride],
            drift: vec![Motion::ZERO; layout.rows * layout.columns],
        }
    }

    /// Replaces some bands. Panics if they are of another size of picture.
    pub fn paste(&mut self, rebuilt: &Rebuilt) {
        let mut rest = &rebuilt.bytes[..];
        for part in self.parts(&rebuilt.bands) {
            part.copy_from_slice(rest.split_off(..part.len()).expect("bands of the same size"));
        }
    }

    /// The picture, which must have this format.
    pub fn frame(&self, format: &Format) -> Frame {
        let stride = usize::from(self.stride);
        let planes = [&self.luma, &self.chroma, &self.chroma[stride / 2..]];
        let mut bytes = Vec::with_capacity(format.frame_bytes());
        for (plane, (width, height)) in planes.into_iter().zip(format.plane_sizes()) {
            plane.chunks(stride).take(height).for_each(|row| bytes.extend(&row[..width]));
        }
        Frame::new(format, bytes).expect("a format of the reference's size")
    }

    pub(crate) fn copy(&mut self, bands: Range<usize>) -> Rebuilt {
        Rebuilt { bytes: self.parts(&bands).map(|part| &*part).concat().into(), bands }
    }

    fn parts(&mut self, bands: &Range<usize>) -> [&mut [u8]; 3] {
        let (rows, stride) = (self.layout.rows_of(bands), usize::from(self.stride));
        let span = |per_row: usize| rows.start * per_row..rows.end * per_row;
        [
            &mut self.luma[span(16 * stride)],
            &mut self.chroma[span(8 * stride)],
            bytemuck::cast_slice_mut(&mut self.drift[span(self.layout.columns)]),
        ]
    }

    #[inline(always)]
    pub(crate) fn write<V: Vector>(&mut self, column: usize, row: usize, pixels: &Pixels<V>) {
        let stride = usize::from(self.stride);
        let start = row * stride + column;
        pixels.write_luma(&mut self.luma[16 * start..], stride);
        pixels.write_chroma(0, &mut self.chroma[8 * start..], stride);
        pixels.write_chroma(1, &mut self.chroma[8 * start + stride / 2..], stride);
    }

    /// Fetches a later row of macroblocks in the order of memory, at the pace of one macroblock.
    #[inline(always)]
    pub(crate) fn prefetch<C: Cpu>(&self, cpu: C, column: usize, row: usize) {
        let start = row * usize::from(self.stride) + 16 * column;
        for line in 0..4 {
            cpu.prefetch(&self.luma, 16 * start + 64 * line);
        }
        for line in 0..2 {
            cpu.prefetch(&self.chroma, 8 * start + 64 * line);
        }
    }

    /// Where a vector from `origin` lands, and how far the samples to its right and below are from
    /// there if it lies between them.
    #[inline(always)]
    fn locate(&self, origin: usize, motion: Motion) -> (usize, usize, usize) {
        let (x, y, stride) = (isize::from(motion.x), isize::from(motion.y), self.stride as isize);
        let start = origin.wrapping_add_signed((y >> 1) * stride + (x >> 1));
        (start, (x & 1) as usize, ((y & 1) * stride) as usize)
    }

    /// The luma prediction for the macroblock whose first sample is at `origin`.
    #[inline(always)]
    pub(crate) fn predict_luma<C: Cpu>(
        &self,
        cpu: C,
        origin: usize,
        motion: Motion,
    ) -> Luma<C::Vector> {
        let (start, right, down) = self.locate(origin, motion);
        let window = |offset| Window::new(&self.luma, start + offset, self.stride);
        let mut luma = window(0).luma(cpu);
        if right != 0 && down != 0 {
            let (b, c, d) = (window(right), window(down), window(right + down));
            for (i, a) in luma.iter_mut().enumerate() {
                *a = diagonal_average(
                    cpu,
                    [*a, b.vector(cpu, i), c.vector(cpu, i), d.vector(cpu, i)],
                );
            }
        } else if right + down != 0 {
            luma = luma.average(&window(right + down).luma(cpu));
        }
        luma
    }

    /// `motion` is in half samples of chroma.
    #[inline(always)]
    pub(crate) fn predict_chroma<C: Cpu>(
        &self,
        cpu: C,
        origin: usize,
        motion: Motion,
    ) -> Pair<C::Vector> {
        let (start, right, down) = self.locate(origin / 2, motion);
        let mut pair = self.chroma_at(cpu, start);
        if right != 0 && down != 0 {
            let (b, c) = (self.chroma_at(cpu, start + right), self.chroma_at(cpu, start + down));
            let d = self.chroma_at(cpu, start + right + down);
            for k in 0..4 {
                pair[k] = diagonal_average(cpu, [pair[k], b[k], c[k], d[k]]);
            }
        } else if right + down != 0 {
            pair = pair.average(&self.chroma_at(cpu, start + right + down));
        }
        pair
    }

    #[inline(always)]
    fn chroma_at<C: Cpu>(&self, cpu: C, start: usize) -> Pair<C::Vector> {
        let cr = Window::new(&self.chroma, start + usize::from(self.stride / 2), self.stride);
        Window::new(&self.chroma, start, self.stride).pair_with(cpu, cr)
    }
}
