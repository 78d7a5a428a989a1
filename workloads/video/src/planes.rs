//! Reads macroblocks from a source picture, where it lies.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::{
    Format, Frame,
    block::{Luma, Pair, Pixels},
    simd::{Cpu, Window},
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

/// A macroblock's planes, each with a stride of 16.
type Tile = [[u8; 256]; 3];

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
            // The next row of macroblocks is fetched in the order of memory, at this row's pace.
            let ahead = [
                16 * (row + 1) * luma_width + 256 * column,
                8 * (row + 1) * chroma_width + 64 * column,
            ];
            for line in 0..4 {
                cpu.prefetch(self.planes[0], ahead[0] + 64 * line);
            }
            cpu.prefetch(self.planes[1], ahead[1]);
            cpu.prefetch(self.planes[2], ahead[1]);
            (self.planes, [luma_width as u16, chroma_width as u16], starts)
        } else {
            tile = self.extended(column, row);
            ([&tile[0][..], &tile[1], &tile[2]], [16, 16], [0, 0])
        };
        let cb = Window::new(cb, starts[1], strides[1]);
        let chroma = cb.pair_with(cpu, Window::new(cr, starts[1], strides[1]));
        (Window::new(y, starts[0], strides[0]).luma(cpu), chroma)
    }

    /// The squared error over the part of a macroblock that is in the picture.
    #[inline(always)]
    pub(crate) fn visible_error<V: crate::simd::Vector>(
        &self,
        column: usize,
        row: usize,
        pixels: &Pixels<V>,
    ) -> u32 {
        let mut tile = [[0; 256]; 3];
        let [y, cb, cr] = &mut tile;
        pixels.write_luma(y, 16);
        pixels.write_chroma(0, cb, 16);
        pixels.write_chroma(1, cr, 16);
        self.error_of(column, row, &tile)
    }

    fn error_of(&self, column: usize, row: usize, tile: &Tile) -> u32 {
        let mut error = 0;
        for (plane, samples) in tile.iter().enumerate() {
            for (source, ours) in self.visible(plane, column, row).zip(samples.chunks(16)) {
                let squares =
                    source.iter().zip(ours).map(|(a, b)| u32::from(a.abs_diff(*b)).pow(2));
                error += squares.sum::<u32>();
            }
        }
        error
    }

    /// Repeats the samples at the edge, which costs the fewest bits.
    fn extended(&self, column: usize, row: usize) -> Tile {
        let mut tile = [[0; 256]; 3];
        for (plane, samples) in tile.iter_mut().enumerate() {
            let (mut visible, mut line) = (self.visible(plane, column, row), [0; 16]);
            for out in &mut samples.as_chunks_mut::<16>().0[..SIDES[plane]] {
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
