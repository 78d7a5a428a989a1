//! The Netpbm formats: PBM, PGM and PPM, in text or binary, and PAM.

use std::{
    fs::File,
    io::{self, BufRead, Read, Seek, Write},
    os::unix::fs::FileExt,
};

use super::source::{Pixels, Reader, Source, declared, put, rescale};
use crate::{
    Channels, Depth, Fault, Shape,
    raster::{Raster, Rows},
};

const TUPLE_TYPES: [&str; 4] = ["GRAYSCALE", "GRAYSCALE_ALPHA", "RGB", "RGB_ALPHA"];
/// No word of a header is longer.
const WORD_BYTES: usize = 64;

#[derive(Clone, Copy, PartialEq)]
enum Coding {
    TextBits,
    Text,
    Bits,
    Binary,
}

pub(super) fn open(mut reader: Reader) -> Result<Source, Fault> {
    let [_, kind] = bytes(&mut reader)?;
    let coding = match kind {
        b'1' => Coding::TextBits,
        b'2' | b'3' => Coding::Text,
        b'4' => Coding::Bits,
        _ => Coding::Binary,
    };
    let [width, height, samples, white] = match kind {
        b'7' => pam_header(&mut reader)?,
        b'1' | b'4' => [number(&mut reader)?, number(&mut reader)?, 1, 1],
        _ => {
            let samples = if matches!(kind, b'3' | b'6') { 3 } else { 1 };
            [number(&mut reader)?, number(&mut reader)?, samples, number(&mut reader)?]
        }
    };
    if !(1..=0xffff).contains(&white) {
        return Err(Fault::damaged("its greatest value must be from 1 to 65535"));
    }
    let channels = Channels::counted(samples as usize);
    let channels = channels.ok_or(Fault::refused("only 1 to 4 samples a pixel are supported"))?;
    let shape = declared(width, height, channels, Depth::holding(white.ilog2() + 1))?;

    if matches!(coding, Coding::Bits | Coding::Binary) {
        let len = if coding == Coding::Bits {
            packed_len(shape) * height as usize
        } else {
            shape.bytes()
        };
        end_header(&mut reader, len as u64)?;
        if coding == Coding::Binary && white == u32::from(shape.depth.white()) {
            let rows = Rows { shape, offset: reader.stream_position()?, is_big_endian: true };
            return Ok(Source::new(Pixels::Raw(Raster::within(reader.into_inner(), rows)?)));
        }
    }
    let decode = Box::new(move |rows: &mut [u8]| decode(&mut reader, coding, shape, white, rows));
    Ok(Source::new(Pixels::InOrder(shape, decode)))
}

/// The width, height, samples and greatest value.
fn pam_header(reader: &mut Reader) -> Result<[u32; 4], Fault> {
    let mut values = [0; 4];
    loop {
        let keyword = word(reader)?;
        let names = ["WIDTH", "HEIGHT", "DEPTH", "MAXVAL"];
        match names.iter().position(|name| name.as_bytes() == keyword) {
            Some(index) => values[index] = number(reader)?,
            None if keyword == b"ENDHDR" => return Ok(values),
            None if keyword == b"TUPLTYPE" && word(reader)?.starts_with(b"CMYK") => {
                return Err(Fault::refused("only grey and RGB are supported, and not CMYK"));
            }
            None => drop(reader.skip_until(b'\n')?),
        }
    }
}

/// One byte of white space ends a header, and `len` bytes follow. A header that was written as
/// text on Windows ends with two, which only the file's length can tell from a sample of 10.
fn end_header(reader: &mut Reader, len: u64) -> Result<(), Fault> {
    let [space] = bytes(reader)?;
    if space == b'#' {
        reader.skip_until(b'\n')?;
    }
    let left = reader.get_ref().metadata()?.len().saturating_sub(reader.stream_position()?);
    if space == b'\r' && left > len && peek(reader)? == Some(b'\n') {
        reader.consume(1);
    }
    if left < len { Err(Fault::Truncated) } else { Ok(()) }
}

fn decode(
    reader: &mut Reader,
    coding: Coding,
    shape: Shape,
    white: u32,
    pixels: &mut [u8],
) -> Result<(), Fault> {
    let mut packed = 0;
    for index in 0..pixels.len() / shape.depth as usize {
        let value = match (coding, shape.depth) {
            (Coding::Text, _) => number(reader)?,
            (Coding::Binary, Depth::Eight) => u8::from_be_bytes(bytes(reader)?).into(),
            (Coding::Binary, Depth::Sixteen) => u16::from_be_bytes(bytes(reader)?).into(),
            // A set bit is black.
            (Coding::TextBits, _) => match skip_blanks(reader).and_then(|()| bytes(reader))? {
                [digit @ (b'0' | b'1')] => u32::from(b'1' - digit),
                _ => return Err(Fault::damaged("a pixel is neither 0 nor 1")),
            },
            (Coding::Bits, _) => {
                let bit = index % shape.width as usize % 8;
                if bit == 0 {
                    [packed] = bytes(reader)?;
                }
                u32::from(packed << bit < 0x80)
            }
        };
        put(pixels, shape.depth, index, rescale(value, white, shape.depth));
    }
    Ok(())
}

fn bytes<const N: usize>(reader: &mut Reader) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    reader.read_exact(&mut bytes).map(|()| bytes)
}

fn peek(reader: &mut Reader) -> io::Result<Option<u8>> {
    Ok(reader.fill_buf()?.first().copied())
}

fn is_blank(byte: u8) -> bool {
    matches!(byte, b'\t'..=b'\r' | b' ' | b'#')
}

/// Passes white space and comments.
fn skip_blanks(reader: &mut Reader) -> io::Result<()> {
    let mut is_comment = false;
    while let Some(byte) = peek(reader)?.filter(|byte| is_comment || is_blank(*byte)) {
        is_comment = (is_comment || byte == b'#') && !matches!(byte, b'\r' | b'\n');
        reader.consume(1);
    }
    Ok(())
}

fn word(reader: &mut Reader) -> Result<Vec<u8>, Fault> {
    skip_blanks(reader)?;
    let mut word = Vec::new();
    while let Some(byte) = peek(reader)?.filter(|byte| !is_blank(*byte) && word.len() < WORD_BYTES)
    {
        word.push(byte);
        reader.consume(1);
    }
    if word.is_empty() { Err(Fault::Truncated) } else { Ok(word) }
}

fn number(reader: &mut Reader) -> Result<u32, Fault> {
    let word = word(reader)?;
    let number = str::from_utf8(&word).ok().and_then(|word| word.parse().ok());
    number.ok_or_else(|| {
        Fault::damaged(format_args!(
            "\"{}\" is no number, or is over the limit",
            word.escape_ascii()
        ))
    })
}

/// Writes a header, after which tiles can be written in place.
pub(super) fn begin(file: &File, shape: Shape, is_pam: bool) -> io::Result<Raster> {
    let Shape { width, height, channels, depth } = shape;
    let (samples, white) = (channels.count(), depth.white());
    let header = if is_pam || channels.has_alpha() {
        let size = format!("WIDTH {width}\nHEIGHT {height}\nDEPTH {samples}\nMAXVAL {white}");
        format!("P7\n{size}\nTUPLTYPE {}\nENDHDR\n", TUPLE_TYPES[samples - 1])
    } else {
        format!("P{}\n{width} {height}\n{white}\n", if channels.has_colour() { 6 } else { 5 })
    };
    file.write_all_at(header.as_bytes(), 0)?;
    Raster::reserve(file, Rows { shape, offset: header.len() as u64, is_big_endian: true })
}

/// The bytes in a row of a bitmap.
fn packed_len(shape: Shape) -> usize {
    shape.width.div_ceil(8) as usize
}

pub(super) fn encode_bitmap(
    greys: &[u8],
    shape: Shape,
    output: &mut dyn Write,
) -> Result<(), Fault> {
    write!(output, "P4\n{} {}\n", shape.width, shape.height)?;
    let pack = |greys: &[u8]| {
        greys.iter().enumerate().fold(0, |bits, (place, grey)| bits | (!grey & 0x80) >> place)
    };
    for row in greys.chunks(shape.row_bytes()) {
        output.write_all(&Vec::from_iter(row.chunks(8).map(pack)))?;
    }
    Ok(())
}
