//! Where the macroblock encoder's stream goes: straight to the output, or picture by picture into
//! a container.

use std::{fs::File, io::Write};

use jinni::Bytes;
use memchr::memmem;

use super::{IdleMuxer, Muxer, Output, Tracks};
use crate::{
    Codec, Format, JobError, Ratio,
    ffmpeg::nut::{Packet, Stream},
};

const PICTURE: u8 = 0x00;
const SEQUENCE: u8 = 0xb3;
const GROUP: u8 = 0xb8;

pub enum Sink {
    Bare { file: File, name: String },
    Contained { muxer: Muxer, splitter: Splitter },
}

impl Codec {
    pub(crate) fn name_in_ffprobe(self) -> &'static str {
        match self {
            Self::H261 => "h261",
            Self::Mpeg1 => "mpeg1video",
            Self::Mpeg2 => "mpeg2video",
        }
    }
}

impl Sink {
    /// With `tracks`, the output is a container.
    pub fn open(
        output: &Output,
        tracks: Option<&Tracks>,
        codec: Codec,
        format: &Format,
    ) -> Result<Self, JobError> {
        let Some(tracks) = tracks else {
            return Ok(Self::Bare { file: output.open()?, name: output.name.clone() });
        };
        let stream = Stream {
            fourcc: match codec {
                Codec::H261 => b"H261".into(),
                Codec::Mpeg1 => b"mpg1".into(),
                Codec::Mpeg2 => b"mpg2".into(),
            },
            time_base: Ratio::new(format.frame_rate.den, format.frame_rate.num),
            decode_delay: (codec != Codec::H261).into(),
            extradata: Vec::new(),
            width: format.width.into(),
            height: format.height.into(),
            pixel_aspect: format.pixel_aspect,
        };
        let muxer = IdleMuxer::start(output, tracks, codec.name_in_ffprobe())?
            .begin(&stream, format.frame_rate)?;
        Ok(Self::Contained { muxer, splitter: Splitter { codec, pictures: 0, group_start: 0 } })
    }

    /// `bytes` are whole pictures.
    pub fn write(&mut self, bytes: &Bytes) -> Result<(), JobError> {
        match self {
            Self::Bare { file, name } => file.write_all(bytes).map_err(JobError::writing(name)),
            Self::Contained { muxer, splitter } => {
                splitter.split(bytes).into_iter().try_for_each(|packet| muxer.write(packet))
            }
        }
    }

    pub fn finish(self) -> Result<(), JobError> {
        match self {
            Self::Bare { .. } => Ok(()),
            Self::Contained { muxer, .. } => muxer.finish(),
        }
    }
}

/// Finds the pictures in an elementary stream, and when each is shown, counted in frames.
pub struct Splitter {
    codec: Codec,
    pictures: i64,
    group_start: i64,
}

impl Splitter {
    fn split(&mut self, bytes: &Bytes) -> Vec<Packet> {
        let found = match self.codec {
            Codec::H261 => self.h261_pictures(bytes),
            Codec::Mpeg1 | Codec::Mpeg2 => self.mpeg_pictures(bytes),
        };
        let ends = found.iter().skip(1).map(|(start, ..)| *start).chain([bytes.len()]);
        let packet =
            |(&(start, pts, is_key), end)| Packet { pts, is_key, data: bytes.slice(start..end) };
        found.iter().zip(ends).map(packet).collect()
    }

    /// Each picture begins on a byte, with 15 zeros, a one and 4 zeros. An intra picture releases
    /// any frozen one.
    fn h261_pictures(&mut self, bytes: &[u8]) -> Vec<(usize, i64, bool)> {
        let mut found = Vec::new();
        for start in memmem::find_iter(bytes, &[0, 1]) {
            if let [_, _, ..0x10, kind, ..] = bytes[start..] {
                found.push((start, self.pictures, kind & 0x10 != 0));
                self.pictures += 1;
            }
        }
        found
    }

    /// A picture takes with it the headers that come before it.
    fn mpeg_pictures(&mut self, bytes: &[u8]) -> Vec<(usize, i64, bool)> {
        let (mut found, mut headers) = (Vec::new(), None);
        for start in memmem::find_iter(bytes, &[0, 0, 1]) {
            match bytes[start + 3..] {
                [SEQUENCE | GROUP, ..] => {
                    headers.get_or_insert(start);
                    self.group_start = self.pictures;
                }
                [PICTURE, high, low, ..] => {
                    let place = i64::from(u16::from_be_bytes([high, low]) >> 6);
                    let is_intra = low >> 3 & 7 == 1;
                    found.push((
                        headers.take().unwrap_or(start),
                        self.group_start + place,
                        is_intra,
                    ));
                    self.pictures += 1;
                }
                _ => {}
            }
        }
        found
    }
}
