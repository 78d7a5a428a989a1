//! Uncompressed rows in a file, of which any rectangle can be read or written by position.

use std::{
    fs::File,
    io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use memmap2::MmapMut;
use serde::{Deserialize, Serialize};

use crate::{Depth, Fault, Rect, Shape, buffer::Buffer, unnamed};

/// How the rows lie in the file.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Rows {
    pub(crate) shape: Shape,
    pub(crate) offset: u64,
    pub(crate) is_big_endian: bool,
}

impl Rows {
    /// From the start of a file, in this machine's byte order.
    pub(crate) fn native(shape: Shape) -> Self {
        Self { shape, offset: 0, is_big_endian: cfg!(target_endian = "big") }
    }

    fn end(self) -> u64 {
        self.offset.saturating_add(self.shape.bytes() as u64)
    }
}

pub(crate) struct Raster {
    file: File,
    pub(crate) rows: Rows,
}

/// A raster as another process on this machine can open it.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Address {
    path: PathBuf,
    rows: Rows,
}

impl Address {
    pub(crate) fn open(&self, for_writing: bool) -> io::Result<Raster> {
        let file = File::options().read(true).write(for_writing).open(&self.path)?;
        Ok(Raster { file, rows: self.rows })
    }
}

impl Raster {
    /// The rows of an input.
    pub(crate) fn within(file: File, rows: Rows) -> Result<Self, Fault> {
        let is_whole = file.metadata()?.len() >= rows.end();
        is_whole.then_some(Self { file, rows }).ok_or(Fault::Truncated)
    }

    /// Room for rows, at the end of an output.
    pub(crate) fn reserve(file: &File, rows: Rows) -> io::Result<Self> {
        unnamed::reserve(file, rows.end())?;
        Ok(Self { file: file.try_clone()?, rows })
    }

    pub(crate) fn address(&self) -> Option<Address> {
        Some(Address { path: unnamed::alias(&self.file)?, rows: self.rows })
    }

    /// The pixels of `area`, in this machine's byte order.
    pub(crate) fn read(&self, area: Rect) -> io::Result<Buffer> {
        let mut pixels = Buffer::new(self.rows.shape.bytes_of(area));
        self.read_into(area, &mut pixels).map(|()| pixels)
    }

    pub(crate) fn read_into(&self, area: Rect, pixels: &mut [u8]) -> io::Result<()> {
        let (len, offsets) = self.pieces(area);
        for (piece, offset) in pixels.chunks_mut(len).zip(offsets) {
            self.file.read_exact_at(piece, offset)?;
        }
        if self.is_swapped() {
            swap_pairs(pixels);
        }
        Ok(())
    }

    pub(crate) fn write(&self, area: Rect, pixels: &[u8]) -> io::Result<()> {
        if pixels.len() != self.rows.shape.bytes_of(area) {
            return Err(io::Error::other("a host returned a tile of the wrong size"));
        }
        let swapped = self.is_swapped().then(|| {
            let mut copy = Buffer::copy_of(pixels);
            swap_pairs(&mut copy);
            copy
        });
        let (len, offsets) = self.pieces(area);
        let mut pieces = swapped.as_deref().unwrap_or(pixels).chunks(len).zip(offsets);
        pieces.try_for_each(|(piece, offset)| self.file.write_all_at(piece, offset))
    }

    fn is_swapped(&self) -> bool {
        let Rows { shape, is_big_endian, .. } = self.rows;
        shape.depth == Depth::Sixteen && is_big_endian != cfg!(target_endian = "big")
    }

    /// The length of each unbroken piece of `area`, and where the pieces start.
    fn pieces(&self, area: Rect) -> (usize, impl Iterator<Item = u64>) {
        let Rows { shape, offset, .. } = self.rows;
        let rows = if area.width() == shape.width as usize { area.height() } else { 1 };
        let pixel = shape.pixel_bytes() as u64;
        let start = move |y: i64| offset + (y * i64::from(shape.width) + area.left) as u64 * pixel;
        (rows * area.width() * shape.pixel_bytes(), area.rows().map(start))
    }
}

pub(crate) fn swap_pairs(bytes: &mut [u8]) {
    for sample in bytes.as_chunks_mut().0 {
        *sample = u16::from_ne_bytes(*sample).swap_bytes().to_ne_bytes();
    }
}

/// A scratch raster, which holds a whole image between a codec and the tiles.
pub(crate) struct Spool(Raster);

impl Spool {
    pub(crate) fn new(shape: Shape, folder: &Path) -> io::Result<Self> {
        let file = unnamed::scratch(shape.bytes(), folder)?;
        Ok(Self(Raster { file, rows: Rows::native(shape) }))
    }

    pub(crate) fn raster(&self) -> &Raster {
        &self.0
    }

    pub(crate) fn into_raster(self) -> Raster {
        self.0
    }

    /// Lends all the pixels.
    #[allow(unsafe_code)]
    pub(crate) fn with_pixels<R>(&mut self, work: impl FnOnce(&mut [u8]) -> R) -> io::Result<R> {
        // SAFETY: the file has no name, so only tasks that were given its address can change it.
        // They run only while `raster` is borrowed, which it cannot be now.
        let mut map = unsafe { MmapMut::map_mut(&self.0.file) }?;
        Ok(work(&mut map))
    }
}
