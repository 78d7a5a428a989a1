//! A picture as decoders have it, for others to be predicted from.

use bytemuck::Zeroable;

use crate::{
    Format, Frame,
    block::{Luma, Pair, Pixels, Samples, diagonal_average, load_luma},
    layout::Layout,
    motion::Motion,
    simd::{Cpu, Vector, Windows, write_rows},
};

/// A decoded I or P picture, from [`Encoder::reference`](crate::Encoder::reference).
#[derive(Clone)]
pub struct Reference {
    pub(crate) stride: u16,
    pub(crate) luma: Vec<u8>,
    /// Cb and Cr take turns, so that one load fetches a row of both.
    chroma: Vec<u8>,
    /// One for each macroblock.
    pub(crate) traces: Vec<Trace>,
}

/// What a macroblock tells the searches of later pictures.
#[derive(Clone, Copy, Zeroable)]
pub(crate) struct Trace {
    /// How far it would move in 16 frames.
    pub drift: Motion,
    /// Its distance from its source. No prediction from here is likely to come much closer.
    pub noise: u32,
}

impl Reference {
    pub(crate) fn new(layout: Layout) -> Self {
        // An odd number of cache lines, so that a column of samples uses all of the cache's sets.
        let stride = (16 * layout.columns).next_multiple_of(64) | 64;
        Self {
            stride: stride as u16,
            luma: vec![0; 16 * layout.rows * stride],
            chroma: vec![0; 8 * layout.rows * stride],
            traces: vec![Trace::zeroed(); layout.rows * layout.columns],
        }
    }

    /// The picture, which must have this format.
    pub fn frame(&self, format: &Format) -> Frame {
        let planes = [(&self.luma[..], 1), (&self.chroma, 2), (&self.chroma[1..], 2)];
        let mut bytes = Vec::with_capacity(format.frame_bytes());
        for ((plane, step), (width, height)) in planes.into_iter().zip(format.plane_sizes()) {
            for row in plane.chunks(self.stride.into()).take(height) {
                bytes.extend(row.iter().step_by(step).take(width));
            }
        }
        Frame::new(format, bytes).expect("a format of the reference's size")
    }

    #[inline(always)]
    pub(crate) fn write<V: Vector>(&mut self, column: usize, row: usize, pixels: &Pixels<V>) {
        let (top, left) = (row * usize::from(self.stride), 16 * column);
        write_rows(&mut self.luma, 16 * top + left, self.stride, pixels.luma_rows());
        write_rows(&mut self.chroma, 8 * top + left, self.stride, pixels.chroma_rows());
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
    /// there if it lies between them. A sample is `STEP` bytes from the next.
    #[inline(always)]
    fn locate<const STEP: isize>(&self, origin: usize, motion: Motion) -> (usize, usize, usize) {
        let (x, y, stride) = (isize::from(motion.x), isize::from(motion.y), self.stride as isize);
        let start = origin.wrapping_add_signed((y >> 1) * stride + (x >> 1) * STEP);
        (start, ((x & 1) * STEP) as usize, ((y & 1) * stride) as usize)
    }

    #[inline(always)]
    pub(crate) fn luma_windows(&self) -> Windows<'_, 16, 16> {
        Windows::new(&self.luma, self.stride)
    }

    /// The luma prediction for the macroblock whose first sample is at `origin`.
    #[inline(always)]
    pub(crate) fn predict_luma<C: Cpu>(
        &self,
        cpu: C,
        origin: usize,
        motion: Motion,
    ) -> Luma<C::Vector> {
        let (start, right, down) = self.locate::<1>(origin, motion);
        let windows = self.luma_windows();
        let mut luma = load_luma(cpu, windows.at(start));
        if right != 0 && down != 0 {
            let b = load_luma(cpu, windows.at(start + 1));
            // The blocks a row further down share all but their last vector with these.
            let last = Windows::<17, 9>::new(&self.luma, self.stride).at(start + 8 * down);
            let (top, bottom) = (last[0], last[8]);
            let c = cpu.halves(
                top.first_chunk().expect("16 of 17"),
                bottom.first_chunk().expect("16 of 17"),
            );
            let d = cpu.halves(
                top.last_chunk().expect("16 of 17"),
                bottom.last_chunk().expect("16 of 17"),
            );
            for r in 0..8 {
                let (c, d) = if r < 7 { (luma[r + 1], b[r + 1]) } else { (c, d) };
                luma[r] = diagonal_average(cpu, [luma[r], b[r], c, d]);
            }
        } else if right + down != 0 {
            luma = luma.average(&load_luma(cpu, windows.at(start + right + down)));
        }
        luma
    }

    /// `motion` is in half samples of chroma.
    #[inline(always)]
    pub(crate) fn predict_chroma<C: Cpu>(
        &self,
        cpu: C,
        column: usize,
        row: usize,
        motion: Motion,
    ) -> Pair<C::Vector> {
        let (start, right, down) =
            self.locate::<2>(8 * row * usize::from(self.stride) + 16 * column, motion);
        let mut rows = self.chroma_at(cpu, start);
        if right != 0 && down != 0 {
            let (b, c) = (self.chroma_at(cpu, start + right), self.chroma_at(cpu, start + down));
            let d = self.chroma_at(cpu, start + right + down);
            for k in 0..4 {
                rows[k] = diagonal_average(cpu, [rows[k], b[k], c[k], d[k]]);
            }
        } else if right + down != 0 {
            rows = rows.average(&self.chroma_at(cpu, start + right + down));
        }
        for vector in &mut rows {
            *vector = vector.separate_bytes();
        }
        rows
    }

    #[inline(always)]
    fn chroma_at<C: Cpu>(&self, cpu: C, start: usize) -> [C::Vector; 4] {
        let rows = Windows::<16, 8>::new(&self.chroma, self.stride).at(start);
        let mut vectors = [cpu.splat(0); 4];
        for (k, vector) in vectors.iter_mut().enumerate() {
            *vector = cpu.halves(rows[2 * k], rows[2 * k + 1]);
        }
        vectors
    }
}
