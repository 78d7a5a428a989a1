//! PNG and JPEG in bands of rows, each encoded alone, so that any thread or host can take any.
//!
//! A file is a header, the bands, and a trailer. The image alone decides where bands start, so the
//! bytes do not depend on who encodes them.

use std::{collections::BTreeMap, io::Write, sync::mpsc, thread};

use jinni::Bytes;
use serde::{Deserialize, Serialize};
use zlib_rs::adler32::adler32_combine;

use super::{jpeg, png, profile::Profile};
use crate::{Fault, Shape};

/// The least pixels of a band: large beside the 32 KiB that deflate looks back.
const BAND_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Codec {
    Png,
    Jpeg { quality: u8 },
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct BandEncoder {
    pub(super) shape: Shape,
    pub(super) codec: Codec,
}

/// Some neighbouring bands, as they lie in the file.
#[derive(Serialize, Deserialize)]
pub(crate) struct Bands {
    top: usize,
    rows: usize,
    bytes: Bytes,
    checksum: Checksum,
}

/// The Adler-32 of some bytes, with which PNG ends. For JPEG it is that of none.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Checksum {
    pub(super) value: u32,
    pub(super) len: u64,
}

impl Checksum {
    pub(super) const EMPTY: Self = Self { value: 1, len: 0 };

    fn append(&mut self, next: Self) {
        self.value = adler32_combine(self.value, next.value, next.len);
        self.len += next.len;
    }
}

impl BandEncoder {
    /// The rows in a band: a power of two.
    pub(crate) fn rows(self) -> usize {
        let least = match self.codec {
            Codec::Png => 1,
            Codec::Jpeg { .. } => jpeg::TALLEST_BLOCK,
        };
        BAND_BYTES.div_ceil(self.shape.row_bytes()).next_power_of_two().max(least)
    }

    /// `pixels` are whole bands, from row `top` down.
    pub(crate) fn encode(self, top: usize, pixels: &[u8]) -> Result<Bands, Fault> {
        let (shape, mut bytes, mut checksum) = (self.shape, Vec::new(), Checksum::EMPTY);
        let bands = pixels.chunks(self.rows() * shape.row_bytes());
        for (number, band) in (top / self.rows()..).zip(bands) {
            match self.codec {
                Codec::Png => checksum.append(png::encode_band(shape, number, band, &mut bytes)?),
                Codec::Jpeg { quality } => {
                    jpeg::encode_band(shape, quality, number, band, &mut bytes)?;
                }
            }
        }
        Ok(Bands { top, rows: pixels.len() / shape.row_bytes(), bytes: bytes.into(), checksum })
    }
}

/// Writes a file from bands that come in any order.
pub(crate) struct Joiner<W> {
    encoder: BandEncoder,
    output: W,
    /// How many rows are written, and their checksum.
    rows: usize,
    checksum: Checksum,
    /// By their first rows.
    early: BTreeMap<usize, Bands>,
}

impl<W: Write> Joiner<W> {
    pub(super) fn new(
        encoder: BandEncoder,
        profile: &Profile,
        mut output: W,
    ) -> Result<Self, Fault> {
        let BandEncoder { shape, codec } = encoder;
        output.write_all(&match codec {
            Codec::Png => png::header(shape, profile)?,
            Codec::Jpeg { quality } => jpeg::header(shape, quality, encoder.rows(), profile)?,
        })?;
        Ok(Self { encoder, output, rows: 0, checksum: Checksum::EMPTY, early: BTreeMap::new() })
    }

    pub(crate) fn add(&mut self, bands: Bands) -> Result<(), Fault> {
        self.early.insert(bands.top, bands);
        while let Some(next) = self.early.remove(&self.rows) {
            self.output.write_all(&next.bytes)?;
            self.rows += next.rows;
            self.checksum.append(next.checksum);
        }
        Ok(())
    }

    pub(super) fn finish(mut self) -> Result<(), Fault> {
        if self.rows != self.encoder.shape.height as usize {
            return Err(Fault::System("a host returned the wrong rows".into()));
        }
        Ok(self.output.write_all(&match self.encoder.codec {
            Codec::Png => png::trailer(self.checksum),
            Codec::Jpeg { .. } => jpeg::END_OF_IMAGE.to_vec(),
        })?)
    }

    /// Encodes and writes the whole image, with at most this many threads.
    pub(super) fn encode_all(mut self, pixels: &[u8], threads: usize) -> Result<(), Fault> {
        let (encoder, rows) = (self.encoder, self.encoder.rows());
        let bands = pixels.chunks(rows * encoder.shape.row_bytes()).enumerate();
        let encode = move |(number, band)| encoder.encode(number * rows, band);
        let (count, threads) = (bands.len(), threads.min(bands.len()));
        if threads <= 1 {
            bands.map(encode).try_for_each(|band| self.add(band?))?;
            return self.finish();
        }
        thread::scope(|scope| {
            let queues = Vec::from_iter((0..threads).map(|first| {
                let (sender, queue) = mpsc::sync_channel(2);
                let mut own = bands.clone().skip(first).step_by(threads);
                scope.spawn(move || own.all(|band| sender.send(encode(band)).is_ok()));
                queue
            }));
            // A queue ends early only if its thread panicked, and then so does the scope.
            let mut encoded = queues.iter().cycle().take(count).map_while(|it| it.recv().ok());
            encoded.try_for_each(|band| self.add(band?))
        })?;
        self.finish()
    }
}
