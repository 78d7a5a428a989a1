//! The input as the macroblock encoder needs it: 8-bit 4:2:0 frames at a constant rate.

use std::{
    fs::File,
    io::{BufRead, BufReader, Read},
    path::Path,
    sync::{Arc, mpsc},
};

use jinni::Bytes;

use super::{Kind, Media, Source, y4m};
use crate::{
    Format, Frame, Input, JobError,
    ffmpeg::{self, Process, probe::UNSPECIFIED},
};

/// How many buffers may wait to be filled again.
const SPARE_BUFFERS: usize = 64;

/// The frames of a video file or pipe, in order.
pub struct Frames {
    /// Their size and timing.
    pub format: Format,
    /// How many there are: exactly for a Y4M file, and about so for what ffmpeg reads.
    pub total: Option<u64>,
    /// What is changed on the way, each as a sentence for the user.
    pub notes: Vec<String>,
    name: String,
    supply: Supply,
}

enum Supply {
    Located { reader: y4m::Reader<File>, path: Arc<Path>, length: u64 },
    Read { reader: y4m::Reader<Box<dyn Read + Send>>, decoder: Option<Process>, pool: Pool },
}

impl Frames {
    /// Opens Y4M in a file or a pipe, or any file that ffmpeg reads. `-` is stdin.
    pub fn open(path: &Path) -> Result<Self, JobError> {
        Self::new(Source::open(path, None, false)?, true)
    }

    /// Unless `may_stay`, every frame is an [`Input::Frame`].
    pub(crate) fn new(Source { name, kind }: Source, may_stay: bool) -> Result<Self, JobError> {
        let read = |reader, decoder| Supply::Read { reader, decoder, pool: Pool::new() };
        let (mut notes, mut colour) = (Vec::new(), None);
        let (supply, total) = match kind {
            Kind::Y4mFile { reader, path, length, frames } => {
                match may_stay && !reader.header.is_full_range {
                    true => (Supply::Located { reader, path: path.into(), length }, Some(frames)),
                    false => (read(reader.boxed(), None), Some(frames)),
                }
            }
            Kind::Y4mPipe(reader) => (read(reader.boxed(), None), None),
            Kind::Media(media) => {
                let (reader, decoder) = decode(&media, &name, &mut notes)?;
                let total = media.probe.frames_at(reader.header.format.frame_rate);
                colour = Some(media.probe.video.colour())
                    .filter(|it| [it.primaries, it.transfer, it.matrix] != [UNSPECIFIED; 3]);
                (read(reader, Some(decoder)), total)
            }
        };
        let header = match &supply {
            Supply::Located { reader, .. } => &reader.header,
            Supply::Read { reader, .. } => &reader.header,
        };
        if !header.is_plain() {
            let detail = format!(
                "has the pixel format C{}, and these codecs take only 8-bit 4:2:0; \
                 convert it with ffmpeg's `-pix_fmt yuv420p`",
                header.sampling
            );
            return Err(JobError::Unsupported { name, detail });
        }
        if header.is_interlaced {
            notes.push(format!("{name} is interlaced, and is coded as progressive frames"));
        }
        if header.is_full_range {
            notes.push(format!("{name} has full-range samples, which are scaled to video range"));
        }
        Ok(Self { format: Format { colour, ..header.format }, total, notes, name, supply })
    }

    fn read(&mut self) -> Result<Option<Input>, JobError> {
        let (reader, decoder, pool) = match &mut self.supply {
            Supply::Located { reader, path, length } => {
                let offset = reader.locate(*length)?;
                return Ok(offset.map(|offset| Input::Stored { path: path.clone(), offset }));
            }
            Supply::Read { reader, decoder, pool } => (reader, decoder, pool),
        };
        let mut buffer = pool.take();
        let has_frame = reader.read(&mut buffer.bytes);
        // If the decoder has failed, that is the cause of any other error.
        if !matches!(has_frame, Ok(true))
            && let Some(mut decoder) = decoder.take()
        {
            reader.drain();
            decoder.finish()?.check_whole(&self.name)?;
        }
        if !has_frame? {
            return Ok(None);
        }
        if reader.header.is_full_range {
            narrow(&mut buffer.bytes, &self.format);
        }
        Ok(Some(Frame::new(&self.format, Bytes::from_owner(buffer))?.into()))
    }
}

impl Iterator for Frames {
    type Item = Result<Input, JobError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().transpose()
    }
}

/// Time starts at the first frame. Frames are repeated or dropped where their rate varies.
fn decode(
    Media { path, probe, salvage, .. }: &Media,
    name: &str,
    notes: &mut Vec<String>,
) -> Result<(y4m::Reader<Box<dyn Read + Send>>, Process), JobError> {
    let (video, rate) = (&probe.video, probe.video.frame_rate());
    if video.pix_fmt != "yuv420p" {
        notes.push(format!("{name} is converted from {} to 8-bit 4:2:0", video.pix_fmt));
    }
    if video.is_hdr() {
        notes.push(format!("{name} is HDR: it is not tone-mapped, and any HDR metadata is lost"));
    }
    if video.has_uneven_rate() {
        notes.push(format!("{name} has a varying frame rate, which is made a steady {rate}"));
    }
    let mut command = ffmpeg::ffmpeg();
    command.arg("-i").arg(ffmpeg::url(path)).args(["-map", "0:V:0", "-vf", "setpts=PTS-STARTPTS"]);
    command.args(["-fps_mode", "cfr", "-r", &rate.to_string(), "-pix_fmt", "yuv420p"]);
    command.args(["-f", "yuv4mpegpipe", "pipe:"]);
    let mut decoder = Process::start(&mut command, format!("decoding {name}"))?;
    decoder.salvage = *salvage;
    let mut pipe = BufReader::with_capacity(1, decoder.stdout());
    if pipe.fill_buf().map_err(JobError::reading(name))?.is_empty() {
        decoder.finish()?.check_whole(name)?;
        return Err(crate::Error::NoFrames.into());
    }
    Ok((y4m::Reader::new(Box::new(pipe) as _, name)?, decoder))
}

/// From 0..=255 to 16..=235 for luma, and to 16..=240 for chroma.
fn narrow(frame: &mut [u8], format: &Format) {
    let (luma, chroma) = frame.split_at_mut(format.width as usize * format.height as usize);
    for (plane, span) in [(luma, 219), (chroma, 224)] {
        plane.iter_mut().for_each(|it| *it = (16 + (u16::from(*it) * span + 127) / 255) as u8);
    }
}

/// A new buffer costs a page fault for each 4 KiB, which is more than filling it does.
struct Pool {
    spare: mpsc::Receiver<Vec<u8>>,
    back: mpsc::SyncSender<Vec<u8>>,
}

struct Buffer {
    bytes: Vec<u8>,
    back: mpsc::SyncSender<Vec<u8>>,
}

impl Pool {
    fn new() -> Self {
        let (back, spare) = mpsc::sync_channel(SPARE_BUFFERS);
        Self { spare, back }
    }

    fn take(&self) -> Buffer {
        Buffer { bytes: self.spare.try_recv().unwrap_or_default(), back: self.back.clone() }
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let _ = self.back.try_send(std::mem::take(&mut self.bytes));
    }
}
