//! Reads macroblocks from a source picture, where it lies.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::{
    Format, Frame,
    block::{Luma, Pair, Pixels, load_luma, load_pair},
    simd::{Cpu, Vector, Windows},
};

/// The source rows of some bands, as a small frame.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Strip {
    /// Which bands.
    pub bands: Range<usize>,
    /// The video's format, with the height of these rows.
    pub format: Format,
    /// The rows.
    pub frame: Frame,
}

impl Strip {
    /// `rows` are those of the bands, in macroblocks.
    pub(crate) fn cut(
        whole: &Format,
        frame: &Frame,
        bands: Range<usize>,
        rows: Range<usize>,
    ) -> Self {
        let height = (16 * rows.end as u32).min(whole.height) - 16 * rows.start as u32;
        let format = Format { height, ..*whole };
        if format == *whole {
            return Self { bands, format, frame: frame.clone() };
        }
        let (planes, sizes) = (frame.planes(whole), format.plane_sizes());
        let parts = [0, 1, 2].map(|plane| {
            let ((width, height), top) = (sizes[plane], SIDES[plane] * rows.start);
            &planes[plane][top * width..][..height * width]
        });
        let frame = Frame::new(&format, parts.concat()).expect("the planes have those sizes");
        Self { bands, format, frame }
    }
}

/// A macroblock's side in each plane.
const SIDES: [usize; 3] = [16, 8, 8];

/// A macroblock's planes. Chroma fills a quarter of its own.
type Tile = [[[u8; 16]; 16]; 3];

pub(crate) struct Planes<'a> {
    planes: [&'a [u8]; 3],
    sizes: [(usize, usize); 3],
    /// The first row of macroblocks.
    top: usize,
}

impl<'a> Planes<'a> {
    pub(crate) fn new(strip: &'a Strip, top: usize) -> Self {
        Self { planes: strip.frame.planes(&strip.format), sizes: strip.format.plane_sizes(), top }
    }

    /// Whether no part of the macroblock lies beyond the picture's edge.
    #[inline(always)]
    pub(crate) fn is_whole(&self, column: usize, row: usize) -> bool {
        16 * (column + 1) <= self.sizes[0].0 && 16 * (row - self.top + 1) <= self.sizes[0].1
    }

    /// Fetches a macroblock's worth of samples, in the order of memory.
    #[inline(always)]
    pub(crate) fn prefetch<C: Cpu>(&self, cpu: C, index: usize) {
        for line in 0..4 {
            cpu.prefetch(self.planes[0], 256 * index + 64 * line);
        }
        cpu.prefetch(self.planes[1], 64 * index);
        cpu.prefetch(self.planes[2], 64 * index);
    }

    #[inline(always)]
    pub(crate) fn read<C: Cpu>(
        &self,
        cpu: C,
        column: usize,
        row: usize,
    ) -> (Luma<C::Vector>, Pair<C::Vector>) {
        let tile;
        let [(luma_width, _), (chroma_width, _), _] = self.sizes;
        let ([y, cb, cr], strides, starts) = if self.is_whole(column, row) {
            let row = row - self.top;
            let starts = [16 * (row * luma_width + column), 8 * (row * chroma_width + column)];
            (self.planes, [luma_width as u16, chroma_width as u16], starts)
        } else {
            tile = self.extended(column, row);
            (tile.each_ref().map(|plane| plane.as_flattened()), [16, 16], [0, 0])
        };
        let (cb, cr) = (Windows::new(cb, strides[1]), Windows::new(cr, strides[1]));
        let luma = load_luma(cpu, Windows::new(y, strides[0]).at(starts[0]));
        (luma, load_pair(cpu, cb.at(starts[1]), cr.at(starts[1])))
    }

    /// The squared error over the part of a macroblock that is in the picture.
    #[inline(always)]
    pub(crate) fn visible_error<V: Vector>(
        &self,
        column: usize,
        row: usize,
        pixels: &Pixels<V>,
    ) -> u32 {
        let mut tile = [pixels.luma_rows(), [[0; 16]; 16], [[0; 16]; 16]];
        for (k, vector) in pixels.0[2].iter().enumerate() {
            let quarters: [[u8; 8]; 4] = bytemuck::cast(vector.bytes());
            for (index, quarter) in quarters.iter().enumerate() {
                tile[1 + index / 2][2 * k + index % 2][..8].copy_from_slice(quarter);
            }
        }
        self.error_of(column, row, &tile)
    }

    fn error_of(&self, column: usize, row: usize, tile: &Tile) -> u32 {
        let mut error = 0;
        for (plane, samples) in tile.iter().enumerate() {
            for (source, ours) in self.visible(plane, column, row).zip(samples) {
                let squares =
                    source.iter().zip(ours).map(|(a, b)| u32::from(a.abs_diff(*b)).pow(2));
                error += squares.sum::<u32>();
            }
        }
        error
    }

    /// Repeats the samples at the edge, which costs the fewest bits.
    fn extended(&self, column: usize, row: usize) -> Tile {
        let mut tile = [[[0; 16]; 16]; 3];
        for (plane, samples) in tile.iter_mut().enumerate() {
            let (mut visible, mut line) = (self.visible(plane, column, row), [0; 16]);
            for out in &mut samples[..SIDES[plane]] {
                if let Some(source) = visible.next() {
                    line = [source[source.len() - 1]; 16];
                    line[..source.len()].copy_from_slice(source);
                }
                *out = line;
            }
        }
        tile
    }

    fn visible(&self, plane: usize, column: usize, row: usize) -> impl Iterator<Item = &'a [u8]> {
        let ((width, height), side, samples) =
            (self.sizes[plane], SIDES[plane], self.planes[plane]);
        let (left, top) = (side * column, side * (row - self.top));
        let len = side.min(width - left);
        (top..height.min(top + side)).map(move |y| &samples[y * width + left..][..len])
    }
}
