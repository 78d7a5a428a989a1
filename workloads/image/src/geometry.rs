//! The size and layout of an image, and rectangles on it.

use std::{fmt, ops::Range};

use serde::{Deserialize, Serialize};

/// The most pixels that an image may have, before or after any operation.
pub const MAX_PIXELS: u64 = 4_000_000_000;

/// The most pixels that either side of an image may have.
pub const MAX_SIDE: u32 = 1 << 24;

/// The samples of a pixel, in order. Colours are not premultiplied by alpha.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Channels {
    /// Grey.
    Grey = 1,
    /// Grey and alpha.
    GreyAlpha,
    /// Red, green and blue.
    Rgb,
    /// Red, green, blue and alpha.
    Rgba,
}

impl Channels {
    /// The channels of a pixel that has or lacks colour, and alpha.
    pub fn new(has_colour: bool, has_alpha: bool) -> Self {
        match (has_colour, has_alpha) {
            (false, false) => Self::Grey,
            (false, true) => Self::GreyAlpha,
            (true, false) => Self::Rgb,
            (true, true) => Self::Rgba,
        }
    }

    pub(crate) fn counted(count: usize) -> Option<Self> {
        (1..=4).contains(&count).then(|| Self::new(count > 2, count.is_multiple_of(2)))
    }

    /// The samples in a pixel, alpha included.
    pub fn count(self) -> usize {
        self as usize
    }

    /// The samples in a pixel, without alpha.
    pub fn colours(self) -> usize {
        self.count() - usize::from(self.has_alpha())
    }

    /// Whether there are red, green and blue, rather than grey.
    pub fn has_colour(self) -> bool {
        matches!(self, Self::Rgb | Self::Rgba)
    }

    /// Whether the last sample is alpha.
    pub fn has_alpha(self) -> bool {
        matches!(self, Self::GreyAlpha | Self::Rgba)
    }
}

/// The size of a sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Depth {
    /// A `u8`.
    Eight = 1,
    /// A `u16`.
    Sixteen,
}

impl Depth {
    /// The smallest depth that holds this many bits.
    pub(crate) fn holding(bits: u32) -> Self {
        if bits > 8 { Self::Sixteen } else { Self::Eight }
    }

    /// 8 or 16.
    pub fn bits(self) -> u32 {
        8 * self as u32
    }

    /// The value of white, and of full opacity.
    pub fn white(self) -> u16 {
        u16::MAX >> (u16::BITS - self.bits())
    }
}

/// The size of a whole image, and the layout of its pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    /// In pixels.
    pub width: u32,
    /// In pixels.
    pub height: u32,
    /// The samples of a pixel.
    pub channels: Channels,
    /// The size of a sample.
    pub depth: Depth,
}

impl Shape {
    /// All of the image.
    pub fn area(self) -> Rect {
        Rect::new(0..self.width.into(), 0..self.height.into())
    }

    /// The bytes in a pixel.
    pub fn pixel_bytes(self) -> usize {
        self.channels.count() * self.depth as usize
    }

    /// The bytes in the decoded image.
    pub fn bytes(self) -> usize {
        self.bytes_of(self.area())
    }

    pub(crate) fn row_bytes(self) -> usize {
        self.width as usize * self.pixel_bytes()
    }

    pub(crate) fn bytes_of(self, area: Rect) -> usize {
        area.width() * area.height() * self.pixel_bytes()
    }

    pub(crate) fn within_limits(self) -> Result<Self, String> {
        let Self { width, height, .. } = self;
        if width == 0 || height == 0 {
            Err(format!("{width}x{height} is an image with no pixels"))
        } else if u64::from(width) * u64::from(height) > MAX_PIXELS {
            let gigapixels = MAX_PIXELS as f64 / 1e9;
            Err(format!("{width}x{height} is over the limit of {gigapixels} gigapixels"))
        } else if width.max(height) > MAX_SIDE {
            Err(format!("{width}x{height} is over the limit of {MAX_SIDE} pixels a side"))
        } else {
            Ok(self)
        }
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let channels = ["grey", "grey and alpha", "RGB", "RGBA"][self.channels.count() - 1];
        write!(f, "{}x{}, {}-bit {channels}", self.width, self.height, self.depth.bits())
    }
}

/// A rectangle in the coordinates of a whole image. It may reach past the image's edges.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rect {
    /// The first column.
    pub left: i64,
    /// The first row.
    pub top: i64,
    /// One past the last column.
    pub right: i64,
    /// One past the last row.
    pub bottom: i64,
}

impl Rect {
    /// The pixels in these columns and rows.
    pub fn new(columns: Range<i64>, rows: Range<i64>) -> Self {
        Self { left: columns.start, top: rows.start, right: columns.end, bottom: rows.end }
    }

    /// From left to right.
    pub fn columns(self) -> Range<i64> {
        self.left..self.right
    }

    /// From top to bottom.
    pub fn rows(self) -> Range<i64> {
        self.top..self.bottom
    }

    /// The number of columns.
    pub fn width(self) -> usize {
        (self.right - self.left) as usize
    }

    /// The number of rows.
    pub fn height(self) -> usize {
        (self.bottom - self.top) as usize
    }

    /// With `x` more columns on each side, and `y` more rows above and below.
    pub fn grown(self, x: u32, y: u32) -> Self {
        let (x, y) = (i64::from(x), i64::from(y));
        Self::new(self.left - x..self.right + x, self.top - y..self.bottom + y)
    }

    /// The pixels of an image that stand for this rectangle, when its edges repeat outwards.
    pub(crate) fn clamped(self, image: Shape) -> Self {
        let clamp = |range: Range<i64>, size: u32| {
            let size = i64::from(size);
            range.start.clamp(0, size - 1)..range.end.clamp(1, size)
        };
        Self::new(clamp(self.columns(), image.width), clamp(self.rows(), image.height))
    }

    /// From the top down, each of `rows` rows but for the last.
    pub(crate) fn bands(self, rows: usize) -> impl Iterator<Item = Self> {
        let band = move |top: i64| Self { top, bottom: self.bottom.min(top + rows as i64), ..self };
        self.rows().step_by(rows).map(band)
    }

    #[inline]
    pub(crate) fn contains(self, other: Self) -> bool {
        (self.left <= other.left && other.right <= self.right)
            && (self.top <= other.top && other.bottom <= self.bottom)
    }

    pub(crate) fn union(self, other: Self) -> Self {
        let columns = self.left.min(other.left)..self.right.max(other.right);
        Self::new(columns, self.top.min(other.top)..self.bottom.max(other.bottom))
    }

    pub(crate) fn pixels(self) -> f64 {
        self.width() as f64 * self.height() as f64
    }
}
