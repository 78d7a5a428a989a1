//! Reading NUT with one stream and one time base. It comes from a local ffmpeg, so checksums are
//! skipped.

use std::io::{self, BufRead, Read};

use super::{MAIN, Packet, SHORT_BYTES, SIGNATURE, START, STREAM, SYNCPOINT, Stream, flag};
use crate::Ratio;

/// A length is believed up to this. Past it, memory grows only as bytes come.
const RESERVED_BYTES: u64 = 16 << 20;

/// Yields the packets in the order of decoding.
pub struct Reader<R> {
    pub stream: Stream,
    input: R,
    main: Main,
    pts_shift: u64,
    last_pts: i64,
}

struct Main {
    time_base: Ratio,
    codes: Vec<FrameCode>,
    /// Common beginnings of frames, which the file leaves out.
    elided: Vec<Vec<u8>>,
}

/// What a frame's first byte stands for.
#[derive(Clone, Copy, Default)]
struct FrameCode {
    flags: u64,
    pts_step: i64,
    size_unit: u64,
    size_rest: u64,
    reserved: u64,
    elided: u64,
}

impl<R: BufRead> Reader<R> {
    pub fn new(mut input: R) -> io::Result<Self> {
        if input.exactly(SIGNATURE.len() as u64)? != SIGNATURE {
            return Err(malformed());
        }
        let ((MAIN, main), (STREAM, header)) = (input.section()?, input.section()?) else {
            return Err(malformed());
        };
        let (main, header) = (Main::read(&main)?, &mut &header[..]);
        let [_id, _class] = header.numbers()?;
        let fourcc = header.counted()?;
        let [_time_base, pts_shift @ ..16, _distance, decode_delay, _flags] = header.numbers()?
        else {
            return Err(malformed());
        };
        let (extradata, [width, height]) = (header.counted()?, header.numbers()?);
        let (time_base, pixel_aspect) = (main.time_base, header.ratio()?);
        let stream =
            Stream { fourcc, time_base, decode_delay, extradata, width, height, pixel_aspect };
        Ok(Self { stream, input, main, pts_shift, last_pts: 0 })
    }

    fn packet(&mut self) -> io::Result<Option<Packet>> {
        loop {
            match self.input.fill_buf()?.first() {
                None => return Ok(None),
                Some(&START) => {
                    if let (SYNCPOINT, body) = self.input.section()? {
                        self.last_pts = (&mut &body[..]).number()? as i64;
                    }
                }
                Some(_) => return self.frame().map(Some),
            }
        }
    }

    fn frame(&mut self) -> io::Result<Packet> {
        let input = &mut self.input;
        let code = self.main.codes[usize::from(input.byte()?)];
        let flags = code.flags ^ if code.flags & flag::CODED != 0 { input.number()? } else { 0 };
        let mut field = |flag| (flags & flag != 0).then(|| input.number()).transpose();
        field(flag::STREAM_ID)?;
        let span = 1_i64 << self.pts_shift;
        self.last_pts = match field(flag::CODED_PTS)?.map(|coded| coded as i64) {
            None => self.last_pts.wrapping_add(code.pts_step),
            Some(whole) if whole >= span => whole - span,
            Some(low_bits) => {
                let earliest = self.last_pts.wrapping_sub((span - 1) / 2);
                earliest.wrapping_add(low_bits.wrapping_sub(earliest) & (span - 1))
            }
        };
        let size = code
            .size_unit
            .saturating_mul(field(flag::SIZE_MSB)?.unwrap_or(0))
            .saturating_add(code.size_rest);
        field(flag::MATCH_TIME)?;
        let elided = field(flag::HEADER_INDEX)?.unwrap_or(code.elided);
        for _ in 0..field(flag::RESERVED)?.unwrap_or(code.reserved) {
            input.number()?;
        }
        if flags & flag::CHECKSUM != 0 {
            input.exactly(4)?;
        }
        let elided = self.main.elided.get(if size > SHORT_BYTES { 0 } else { elided as usize });
        let elided = elided.filter(|_| flags & flag::INVALID == 0).ok_or_else(malformed)?;
        let mut data = input.exactly(size.saturating_sub(elided.len() as u64))?;
        data.splice(..0, elided.iter().copied());
        Ok(Packet { pts: self.last_pts, is_key: flags & flag::KEY != 0, data: data.into() })
    }
}

impl<R: BufRead> Iterator for Reader<R> {
    type Item = io::Result<Packet>;

    fn next(&mut self) -> Option<Self::Item> {
        self.packet().transpose()
    }
}

impl Main {
    fn read(mut body: &[u8]) -> io::Result<Self> {
        // The version, and the counts of streams and of time bases.
        let [3, 1, _distance, 1] = body.numbers()? else { return Err(malformed()) };
        let time_base = body.ratio()?;
        let (mut codes, mut code) = (Vec::new(), FrameCode { size_unit: 1, ..<_>::default() });
        while codes.len() < 256 {
            let [flags, count] = body.numbers()?;
            let fields = (0..count).map(|_| body.number()).collect::<io::Result<Vec<_>>>()?;
            let field = |index: usize| fields.get(index).copied();
            code = FrameCode {
                flags,
                pts_step: field(0).map_or(code.pts_step, signed),
                size_unit: field(1).unwrap_or(code.size_unit),
                size_rest: field(3).unwrap_or(0),
                reserved: field(4).unwrap_or(0),
                elided: field(7).unwrap_or(code.elided),
            };
            let run = field(5).unwrap_or(code.size_unit.saturating_sub(code.size_rest));
            for step in 0..run.min(256) {
                if codes.len() == usize::from(START) {
                    codes.push(FrameCode::default());
                }
                codes.push(FrameCode { size_rest: code.size_rest.saturating_add(step), ..code });
            }
        }
        let mut elided = vec![Vec::new()];
        for _ in 0..body.number()? {
            elided.push(body.counted()?);
        }
        Ok(Self { time_base, codes, elided })
    }
}

fn signed(coded: u64) -> i64 {
    let magnitude = coded.div_ceil(2) as i64;
    if coded % 2 == 1 { magnitude } else { magnitude.wrapping_neg() }
}

fn malformed() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "ffmpeg wrote a kind of NUT that is not known here")
}

trait Fields: Read + Sized {
    fn byte(&mut self) -> io::Result<u8> {
        let mut byte = [0];
        self.read_exact(&mut byte).map(|()| byte[0])
    }

    fn number(&mut self) -> io::Result<u64> {
        let mut number = 0;
        loop {
            let byte = self.byte()?;
            number = number << 7 | u64::from(byte & 0x7f);
            if byte < 0x80 {
                return Ok(number);
            }
        }
    }

    fn numbers<const N: usize>(&mut self) -> io::Result<[u64; N]> {
        let mut numbers = [0; N];
        for number in &mut numbers {
            *number = self.number()?;
        }
        Ok(numbers)
    }

    fn ratio(&mut self) -> io::Result<Ratio> {
        self.numbers().map(|[num, den]| Ratio::new(num as u32, den as u32))
    }

    fn exactly(&mut self, length: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(length.min(RESERVED_BYTES) as usize);
        if self.take(length).read_to_end(&mut bytes)? as u64 != length {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(bytes)
    }

    fn counted(&mut self) -> io::Result<Vec<u8>> {
        let length = self.number()?;
        self.exactly(length)
    }

    /// A start code, and the body after it.
    fn section(&mut self) -> io::Result<(u64, Vec<u8>)> {
        let mut code = [0; 8];
        self.read_exact(&mut code)?;
        let length = self.number()?;
        if length > SHORT_BYTES {
            self.exactly(4)?;
        }
        Ok((u64::from_be_bytes(code), self.exactly(length)?))
    }
}

impl<R: Read> Fields for R {}
