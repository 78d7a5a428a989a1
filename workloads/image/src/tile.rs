//! Views of a rectangle of pixels, as operations read and write them.

use std::ops::Range;

use bytemuck::Pod;

use crate::{Depth, Rect, Shape};

/// The type of a sample: `u8` for [`Depth::Eight`], and `u16` for [`Depth::Sixteen`].
pub trait Sample: Pod + Ord + Into<u32> {
    /// The depth that this type holds.
    const DEPTH: Depth;
    /// White, and full opacity.
    const WHITE: u32 = (1 << (8 * size_of::<Self>())) - 1;

    /// The low bits of `value`.
    fn truncate(value: u32) -> Self;

    /// The sample nearest to `value`, with ties to even. NaN is 0.
    #[inline(always)]
    fn nearest(value: f32) -> Self {
        // Above 2^23 a float has no fraction, so the addition rounds. Unlike `as`, it vectorises.
        const ROUND: f32 = (1 << 23) as f32;
        let white = Self::WHITE as f32;
        let value = if value > 0.0 { value } else { 0.0 };
        let value = if value < white { value } else { white };
        Self::truncate((value + ROUND).to_bits())
    }
}

impl Sample for u8 {
    const DEPTH: Depth = Depth::Eight;

    #[inline(always)]
    fn truncate(value: u32) -> Self {
        value as u8
    }
}

impl Sample for u16 {
    const DEPTH: Depth = Depth::Sixteen;

    #[inline(always)]
    fn truncate(value: u32) -> Self {
        value as u16
    }
}

/// Where the pixels of a rectangle lie in a slice of bytes.
#[derive(Clone, Copy)]
struct Layout {
    image: Shape,
    area: Rect,
    stride: usize,
}

impl Layout {
    fn dense(image: Shape, area: Rect) -> Self {
        Self { image, area, stride: area.width() * image.pixel_bytes() }
    }

    #[inline]
    fn span(&self, columns: Range<i64>, y: i64) -> Range<usize> {
        let wanted = Rect::new(columns, y..y + 1);
        assert!(self.area.contains(wanted), "{wanted:?} is outside the tile, {:?}", self.area);
        let pixel = self.image.pixel_bytes();
        let start = (y - self.area.top) as usize * self.stride
            + (wanted.left - self.area.left) as usize * pixel;
        start..start + wanted.width() * pixel
    }

    #[inline]
    fn row<T: Sample>(&self, y: i64) -> Range<usize> {
        assert_eq!(T::DEPTH, self.image.depth, "the sample type is not the image's");
        self.span(self.area.columns(), y)
    }

    /// The layout of a part, and where that starts.
    fn part(&self, area: Rect) -> (Self, usize) {
        assert!(self.area.contains(area));
        (Self { area, ..*self }, self.span(area.columns(), area.top).start)
    }
}

/// Pixels to read. Coordinates are those of the whole image.
///
/// Reading outside [`area`](Self::area) panics, so a halo that is too small cannot go unnoticed.
#[derive(Clone, Copy)]
pub struct Tile<'a> {
    layout: Layout,
    bytes: &'a [u8],
}

impl<'a> Tile<'a> {
    pub(crate) fn new(image: Shape, area: Rect, bytes: &'a [u8]) -> Self {
        Self { layout: Layout::dense(image, area), bytes }
    }

    /// The whole image, of which this is a part.
    pub fn image(&self) -> Shape {
        self.layout.image
    }

    /// The pixels that can be read. Past the image's edges, the nearest pixel is repeated.
    pub fn area(&self) -> Rect {
        self.layout.area
    }

    /// The interleaved samples of row `y`, from the left of the area. `T` must match the depth.
    #[inline]
    pub fn row<T: Sample>(&self, y: i64) -> &'a [T] {
        bytemuck::cast_slice(&self.bytes[self.layout.row::<T>(y)])
    }

    /// One sample at either depth, from 0 to 1.
    #[inline]
    pub fn get(&self, x: i64, y: i64, channel: usize) -> f32 {
        let pixel = &self.bytes[self.layout.span(x..x + 1, y)];
        match self.image().depth {
            Depth::Eight => f32::from(pixel[channel]) / 255.0,
            Depth::Sixteen => f32::from(bytemuck::cast_slice::<u8, u16>(pixel)[channel]) / 65535.0,
        }
    }

    pub(crate) fn part(&self, area: Rect) -> Self {
        let (layout, start) = self.layout.part(area);
        Self { layout, bytes: &self.bytes[start..] }
    }
}

/// Pixels to write, every one of which must be set. Coordinates are those of the whole image.
pub struct TileMut<'a> {
    layout: Layout,
    bytes: &'a mut [u8],
}

impl<'a> TileMut<'a> {
    pub(crate) fn new(image: Shape, area: Rect, bytes: &'a mut [u8]) -> Self {
        Self { layout: Layout::dense(image, area), bytes }
    }

    /// The whole image, of which this is a part.
    pub fn image(&self) -> Shape {
        self.layout.image
    }

    /// The pixels to set.
    pub fn area(&self) -> Rect {
        self.layout.area
    }

    /// The interleaved samples of row `y`, from the left of the area. `T` must match the depth.
    #[inline]
    pub fn row<T: Sample>(&mut self, y: i64) -> &mut [T] {
        bytemuck::cast_slice_mut(&mut self.bytes[self.layout.row::<T>(y)])
    }

    /// Row `top`, and those below it.
    pub(crate) fn rows_from<T: Sample>(&mut self, top: i64) -> impl Iterator<Item = &mut [T]> {
        let (first, count) = (self.layout.row::<T>(top), (self.area().bottom - top) as usize);
        let rows = self.bytes[first.start..].chunks_mut(self.layout.stride).take(count);
        rows.map(move |row| bytemuck::cast_slice_mut(&mut row[..first.len()]))
    }

    /// Sets one sample at either depth. Values are clipped to lie from 0 to 1.
    #[inline]
    pub fn set(&mut self, x: i64, y: i64, channel: usize, value: f32) {
        let pixel = &mut self.bytes[self.layout.span(x..x + 1, y)];
        match self.layout.image.depth {
            Depth::Eight => pixel[channel] = u8::nearest(value * 255.0),
            Depth::Sixteen => {
                bytemuck::cast_slice_mut(pixel)[channel] = u16::nearest(value * 65535.0);
            }
        }
    }

    pub(crate) fn part(&mut self, area: Rect) -> TileMut<'_> {
        let (layout, start) = self.layout.part(area);
        TileMut { layout, bytes: &mut self.bytes[start..] }
    }

    pub(crate) fn as_tile(&self) -> Tile<'_> {
        Tile { layout: self.layout, bytes: self.bytes }
    }

    pub(crate) fn copy_from(&mut self, source: &Tile) {
        let area = self.area();
        for y in area.rows() {
            let row = &source.bytes[source.layout.span(area.columns(), y)];
            self.bytes[self.layout.span(area.columns(), y)].copy_from_slice(row);
        }
    }

    /// Sets every pixel outside `inner` to the nearest one inside it.
    pub(crate) fn repeat_edges(&mut self, inner: Rect) {
        let (layout, outer) = (self.layout, self.area());
        let sides =
            [(inner.left, outer.left..inner.left), (inner.right - 1, inner.right..outer.right)];
        for (edge, margin) in sides.into_iter().filter(|(_, margin)| !margin.is_empty()) {
            for y in inner.rows() {
                let pixel = layout.span(edge..edge + 1, y);
                for start in layout.span(margin.clone(), y).step_by(pixel.len()) {
                    self.bytes.copy_within(pixel.clone(), start);
                }
            }
        }
        for y in (outer.top..inner.top).chain(inner.bottom..outer.bottom) {
            let edge = layout.span(outer.columns(), y.clamp(inner.top, inner.bottom - 1));
            self.bytes.copy_within(edge, layout.span(outer.columns(), y).start);
        }
    }
}
