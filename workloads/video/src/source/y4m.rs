//! YUV4MPEG2: a line of text, and then raw frames, each after a line of its own.

use std::io::{self, BufRead, BufReader, Read, Seek};

use crate::{Format, JobError, Ratio, ffmpeg::probe::ratio, job::SALVAGE_HINT};

pub const SIGNATURE: &[u8] = b"YUV4MPEG2";
const BARE_MARKER: &[u8] = b"FRAME\n";
const MOST_LINE_BYTES: u64 = 4096;
/// No codec here holds more, and a header must not be able to ask for any amount of memory.
const MOST_SIDE: u32 = 16_384;
/// A frame's size is believed up to this. Past it, memory grows only as samples come.
const RESERVED_BYTES: usize = 32 << 20;
/// Only the lines pass through the buffer, so frames are read straight to where they stay.
const BUFFER_BYTES: usize = 256;

#[derive(Clone, Debug, PartialEq)]
pub struct Header {
    /// The whole line, with its end.
    pub line: Vec<u8>,
    pub format: Format,
    /// The value of the `C` tag, such as `420jpeg` or `444p10`.
    pub sampling: String,
    pub is_interlaced: bool,
    pub is_full_range: bool,
    pub frame_bytes: usize,
}

impl Header {
    fn parse(line: Vec<u8>) -> Result<Self, String> {
        let text = String::from_utf8_lossy(&line).into_owned();
        let tags = || text.split_ascii_whitespace().skip(1);
        let tag = |letter: char| tags().find_map(|tag| tag.strip_prefix(letter));
        let side = |letter, what| {
            let side = tag(letter).and_then(|it| it.parse().ok());
            side.filter(|side| (1..=MOST_SIDE).contains(side))
                .ok_or(format!("its header has no {what} from 1 to {MOST_SIDE}"))
        };
        let rate = match tag('F') {
            // The format's way to say "unknown", for which ffmpeg takes 25 too.
            None | Some("0:0") => Ratio::new(25, 1),
            Some(rate) => ratio(rate).ok_or(format!("its header has the frame rate {rate:?}"))?,
        };
        let mut format = Format::new(side('W', "width")?, side('H', "height")?, rate);
        format.pixel_aspect = tag('A').and_then(ratio).unwrap_or(format.pixel_aspect);
        let sampling = tag('C').unwrap_or("420jpeg").to_owned();
        let frame_bytes = frame_bytes(&format, &sampling)
            .ok_or(format!("its header has the unknown pixel format {sampling:?}"))?;
        let is_interlaced = matches!(tag('I'), Some("t" | "b" | "m"));
        let is_full_range = tags().any(|tag| tag == "XCOLORRANGE=FULL");
        Ok(Self { line, format, sampling, is_interlaced, is_full_range, frame_bytes })
    }

    /// Whether it is 8-bit 4:2:0.
    pub fn is_plain(&self) -> bool {
        matches!(&*self.sampling, "420" | "420jpeg" | "420mpeg2" | "420paldv")
    }
}

fn frame_bytes(format: &Format, sampling: &str) -> Option<usize> {
    let (width, height) = (format.width as usize, format.height as usize);
    let layouts = [
        ("420", 2 * width.div_ceil(2) * height.div_ceil(2)),
        ("411", 2 * width.div_ceil(4) * height),
        ("422", 2 * width.div_ceil(2) * height),
        ("444alpha", 3 * width * height),
        ("444", 2 * width * height),
        ("mono", 0),
    ];
    let (rest, others) =
        layouts.iter().find_map(|(name, size)| Some((sampling.strip_prefix(name)?, size)))?;
    let sample_bytes = match rest.trim_start_matches('p') {
        "" | "jpeg" | "mpeg2" | "aldv" => 1,
        "9" | "10" | "12" | "14" | "16" => 2,
        _ => return None,
    };
    Some((width * height + others) * sample_bytes)
}

pub struct Reader<R> {
    pub header: Header,
    /// Whether a frame that is cut short only ends the video.
    pub salvage: bool,
    input: BufReader<R>,
    name: String,
    /// How many frames have begun.
    frames: u64,
}

impl<R: Read> Reader<R> {
    pub fn new(input: R, name: &str) -> Result<Self, JobError> {
        let mut input = BufReader::with_capacity(BUFFER_BYTES, input);
        let line = read_line(&mut input, name)?;
        let header = match line.last() {
            Some(b'\n') => Header::parse(line),
            _ => Err("its header has no end".into()),
        };
        let header = header.map_err(|detail| JobError::Damaged { name: name.into(), detail })?;
        Ok(Self { header, salvage: false, input, name: name.into(), frames: 0 })
    }

    /// Replaces `frame` with the next, if there is one.
    pub fn read(&mut self, frame: &mut Vec<u8>) -> Result<bool, JobError> {
        if !self.begin_frame()? {
            return Ok(false);
        }
        let (whole, mut filled) = (self.header.frame_bytes, 0);
        while filled < whole {
            frame.resize(whole.min((filled + RESERVED_BYTES).max(frame.len())), 0);
            match self.input.read(&mut frame[filled..]) {
                Ok(0) => return self.cut_short(filled as u64),
                Ok(count) => filled += count,
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                Err(cause) => return Err(JobError::reading(&self.name)(cause)),
            }
        }
        Ok(true)
    }

    /// Discards the rest, so that the writer can end.
    pub fn drain(&mut self) {
        let _ = io::copy(&mut self.input, &mut io::sink());
    }

    /// Forgets the input's type.
    pub fn boxed(self) -> Reader<Box<dyn Read + Send>>
    where
        R: Send + 'static,
    {
        let Self { header, salvage, input, name, frames } = self;
        Reader {
            header,
            salvage,
            input: BufReader::with_capacity(1, Box::new(input)),
            name,
            frames,
        }
    }

    fn begin_frame(&mut self) -> Result<bool, JobError> {
        let line = read_line(&mut self.input, &self.name)?;
        self.frames += 1;
        match &line[..] {
            [] => Ok(false),
            [b'F', b'R', b'A', b'M', b'E', .., b'\n'] => Ok(true),
            cut if BARE_MARKER.starts_with(cut) => self.cut_short(0),
            _ => Err(self.damaged(format!("frame {} does not begin with FRAME", self.frames))),
        }
    }

    fn cut_short(&self, bytes: u64) -> Result<bool, JobError> {
        let (frame, whole) = (self.frames, self.header.frame_bytes);
        let detail =
            format!("frame {frame} ends after {bytes} of its {whole} bytes; {SALVAGE_HINT}");
        if self.salvage { Ok(false) } else { Err(self.damaged(detail)) }
    }

    fn damaged(&self, detail: String) -> JobError {
        JobError::Damaged { name: self.name.clone(), detail }
    }
}

impl<R: Read + Seek> Reader<R> {
    /// Passes over the next frame of a file of `length` bytes, and returns where its samples are.
    pub fn locate(&mut self, length: u64) -> Result<Option<u64>, JobError> {
        if !self.begin_frame()? {
            return Ok(None);
        }
        let offset = self.input.stream_position().map_err(JobError::reading(&self.name))?;
        let (left, size) = (length.saturating_sub(offset), self.header.frame_bytes as u64);
        if left < size {
            return self.cut_short(left).map(|_| None);
        }
        self.input.seek_relative(size as i64).map_err(JobError::reading(&self.name))?;
        Ok(Some(offset))
    }

    /// Counts the frames, so that a file that is cut short is refused before any work.
    pub fn count(&mut self, length: u64) -> Result<u64, JobError> {
        let start = self.header.line.len() as u64;
        let body = length.saturating_sub(start);
        let stride = (BARE_MARKER.len() + self.header.frame_bytes) as u64;
        if body.is_multiple_of(stride) {
            return Ok(body / stride);
        }
        while self.locate(length)?.is_some() {}
        self.input.seek(io::SeekFrom::Start(start)).map_err(JobError::reading(&self.name))?;
        Ok(std::mem::take(&mut self.frames) - 1)
    }
}

fn read_line(input: &mut impl BufRead, name: &str) -> Result<Vec<u8>, JobError> {
    let mut line = Vec::new();
    input.take(MOST_LINE_BYTES).read_until(b'\n', &mut line).map_err(JobError::reading(name))?;
    Ok(line)
}

#[cfg(test)]
mod tests {
    use std::io::Cursor;

    use super::*;

    fn open(text: &str) -> Result<Reader<Cursor<&str>>, JobError> {
        Reader::new(Cursor::new(text), "it")
    }

    #[test]
    fn frames_are_found_past_their_own_tags_by_reading_and_by_seeking() {
        let text = "YUV4MPEG2 W3 H1 F30000:1001 A4:3 XY=z\nFRAME\n1234567FRAME Ip\nabcdefg";
        let (mut reader, mut frame) = (open(text).unwrap(), Vec::new());
        assert_eq!(reader.header.format.frame_rate, Ratio::new(30_000, 1001));
        assert_eq!(reader.header.format.pixel_aspect, Ratio::new(4, 3));
        assert!(reader.read(&mut frame).unwrap() && reader.read(&mut frame).unwrap());
        assert_eq!(frame, b"abcdefg");
        assert!(!reader.read(&mut frame).unwrap());

        let (mut reader, length) = (open(text).unwrap(), text.len() as u64);
        assert_eq!(reader.count(length).unwrap(), 2);
        let offsets = [(); 3].map(|()| reader.locate(length).unwrap());
        assert_eq!(offsets, [Some(44), Some(length - 7), None]);
    }

    #[test]
    fn each_kind_of_damage_is_named() {
        for (text, cause) in [
            ("YUV4MPEG2 W2 H2", "no end"),
            ("YUV4MPEG2 W0 H2\n", "no width"),
            ("YUV4MPEG2 W2 H99999999999\n", "no height"),
            ("YUV4MPEG2 W2 H2 F1:0\n", "frame rate"),
            ("YUV4MPEG2 W2 H2 Crgb\n", "pixel format \"rgb\""),
            ("YUV4MPEG2 W2 H2\nFRAME\n123456FRAME\n12", "frame 2 ends after 2 of its 6"),
            ("YUV4MPEG2 W2 H2 C444p10\nFRAME\n123456", "ends after 6 of its 24"),
            ("YUV4MPEG2 W2 H2\nFRAME\n123456FRA", "frame 2 ends after 0"),
            ("YUV4MPEG2 W2 H2\nFRAME\n1234567FRAME\n", "frame 2 does not begin"),
        ] {
            let by_reading = open(text).and_then(|mut reader| {
                while reader.read(&mut Vec::new())? {}
                Ok(0)
            });
            let by_seeking = open(text).and_then(|mut reader| reader.count(text.len() as u64));
            for outcome in [by_reading, by_seeking] {
                let message = outcome.unwrap_err().to_string();
                assert!(message.contains(cause), "{message}");
            }
        }
    }

    #[test]
    fn a_mangled_file_is_read_or_refused() {
        let samples = [
            "YUV4MPEG2 W2 H2 F30000:1001 A4:3 Ip\nFRAME\n123456FRAME Ip\nabcdef",
            "YUV4MPEG2 W16384 H16384 C444p16\n",
        ];
        jinni_mangle::bytes(&samples, 5000, |bytes| {
            let open = || Reader::new(Cursor::new(bytes), "it");
            let by_reading = open().and_then(|mut reader| {
                while reader.read(&mut Vec::new())? {}
                Ok(())
            });
            by_reading.is_ok() & open().and_then(|mut it| it.count(bytes.len() as u64)).is_ok()
        });
    }
}
