//! Writing NUT in its plainest form: one frame code, and a syncpoint before every frame.

use std::io::{self, Write};

use super::{INFO, MAIN, Packet, SHORT_BYTES, SIGNATURE, STREAM, SYNCPOINT, Stream, flag};
use crate::Ratio;

/// A coded timestamp from `1 << PTS_SHIFT` up is whole, and not relative to the last.
const PTS_SHIFT: u64 = 7;
const MAX_DISTANCE: u64 = 32_767;

pub struct Writer<W>(W);

impl<W: Write> Writer<W> {
    /// Encoders and muxers take `frame_rate` as a hint. The timestamps rule.
    pub fn new(mut out: W, stream: &Stream, frame_rate: Ratio) -> io::Result<Self> {
        let Stream { time_base, pixel_aspect, .. } = stream;
        let mut main = Fields::default();
        // The version, and the counts of streams and of time bases.
        main.numbers([3, 1, MAX_DISTANCE, 1, time_base.num.into(), time_base.den.into()]);
        // One run of frame codes, all with coded flags, and no elided headers.
        main.numbers([flag::CODED, 6, 0, 1, 0, 0, 0, 255, 0]);

        let mut header = Fields::default();
        header.numbers([0, 0]).bytes(&stream.fourcc);
        header.numbers([0, PTS_SHIFT, 1, stream.decode_delay, 0]).bytes(&stream.extradata);
        header.numbers([stream.width, stream.height]);
        header.numbers([pixel_aspect.num.into(), pixel_aspect.den.into(), 0]);

        let mut info = Fields::default();
        // For the first stream and no chapter, one entry, whose type is text.
        info.numbers([1, 0, 0, 0, 1]).bytes(b"r_frame_rate").numbers([2]);
        info.bytes(format!("{}/{}", frame_rate.num, frame_rate.den).as_bytes());

        out.write_all(SIGNATURE)?;
        for (code, fields) in [(MAIN, main), (STREAM, header), (INFO, info)] {
            out.write_all(&fields.section(code))?;
        }
        Ok(Self(out))
    }

    pub fn write(&mut self, packet: &Packet) -> io::Result<()> {
        let pts = u64::try_from(packet.pts).map_err(|_| io::Error::other("a negative time"))?;
        let key = if packet.is_key { flag::KEY } else { 0 };
        let flags = key | flag::CODED_PTS | flag::SIZE_MSB | flag::CHECKSUM;
        let mut head = Fields::default().numbers([pts, 0]).section(SYNCPOINT);
        let mut frame = Fields::default();
        frame.numbers([0, flags, pts + (1 << PTS_SHIFT), packet.data.len() as u64]).seal();
        head.extend(frame.0);
        self.0.write_all(&head)?;
        self.0.write_all(&packet.data)
    }

    pub fn into_inner(self) -> W {
        self.0
    }
}

#[derive(Default)]
struct Fields(Vec<u8>);

impl Fields {
    /// Seven bits to a byte, highest first.
    fn numbers(&mut self, numbers: impl IntoIterator<Item = u64>) -> &mut Self {
        for number in numbers {
            let groups = number.checked_ilog2().unwrap_or(0) / 7;
            self.0.extend((1..=groups).rev().map(|group| (number >> (7 * group)) as u8 | 0x80));
            self.0.push(number as u8 & 0x7f);
        }
        self
    }

    fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.numbers([bytes.len() as u64]).0.extend(bytes);
        self
    }

    /// Appends the CRC of all so far.
    fn seal(&mut self) {
        let shift = |crc: u32, _| (crc << 1) ^ if crc >> 31 == 1 { 0x04c1_1db7 } else { 0 };
        let crc =
            self.0.iter().fold(0, |crc, byte| (0..8).fold(crc ^ u32::from(*byte) << 24, shift));
        self.0.extend(crc.to_be_bytes());
    }

    fn section(&self, start_code: u64) -> Vec<u8> {
        let (mut head, mut body) = (Self(start_code.to_be_bytes().into()), Self(self.0.clone()));
        body.seal();
        head.numbers([body.0.len() as u64]);
        if body.0.len() as u64 > SHORT_BYTES {
            head.seal();
        }
        [head.0, body.0].concat()
    }
}
