//! HDR10's metadata: finding it in the source, and handing it to an encoder.

use memchr::memmem;
use serde_json::Value;

use super::Library;
use crate::{
    JobError,
    ffmpeg::{
        self, Process,
        probe::{ratio, side_data},
    },
    source::Media,
};

/// Metadata for each scene or frame, which no encoder here can be handed.
const DYNAMIC: [&str; 3] = ["DOVI", "Dolby Vision", "HDR Dynamic Metadata"];
/// For each pair of [`Hdr10::display`], the bitstream's units in one.
const UNITS: [f64; 5] = [50_000.0, 50_000.0, 50_000.0, 50_000.0, 10_000.0];

// ITU-T H.264, table 7-1 and annex D.
const SEI_UNIT: u8 = 6;
const REGISTERED_DATA: usize = 4;
const MASTERING_DISPLAY: usize = 137;
const LIGHT_LEVEL: usize = 144;
/// How the registered data of SMPTE ST 2094-40 begin.
const HDR10_PLUS: [u8; 6] = [0xb5, 0, 0x3c, 0, 1, 4];

#[derive(Debug, Default, PartialEq)]
pub struct Hdr10 {
    /// The x and y of green, blue, red and white, and then the most and least luminance.
    display: Option<[[f64; 2]; 5]>,
    /// The light of the brightest pixel, and of the brightest frame.
    light: Option<[u64; 2]>,
    is_dynamic: bool,
}

impl Hdr10 {
    /// Refuses metadata that cannot be kept.
    pub fn of(media: &Media, name: &str) -> Result<Self, JobError> {
        let (video, first) = (&media.probe.video, &media.first);
        let side = |kind| {
            side_data(&first.side_data_list, kind).or(side_data(&video.side_data_list, kind))
        };
        let levels = |it: &Value| ["max_content", "max_average"].map(|key| it[key].as_u64());
        let mut found = Self {
            display: side("Mastering display").and_then(display_of),
            light: side("Content light level").map(|it| levels(it).map(|it| it.unwrap_or(0))),
            is_dynamic: DYNAMIC.into_iter().any(|kind| side(kind).is_some()),
        };
        // ffprobe 5 shows nothing of what H.264 has in its bitstream.
        if video.codec_name == "h264" && (video.is_hdr() || video.pix_fmt.ends_with("le")) {
            let mut command = ffmpeg::ffmpeg();
            command.arg("-i").arg(ffmpeg::url(&media.path));
            command.args(["-map", "0:V:0", "-c", "copy", "-frames:v", "1", "-f", "h264", "pipe:"]);
            found.read_h264(&Process::run(&mut command, format!("reading {name}"))?.0);
        }
        if found.is_dynamic {
            let detail = "has Dolby Vision or HDR10+ metadata, which would be lost".into();
            return Err(JobError::Unsupported { name: name.into(), detail });
        }
        Ok(found)
    }

    /// In the terms of the library's own parameters.
    pub fn parameters(&self, library: Library) -> impl Iterator<Item = String> {
        let (display_key, light_key) = match library {
            Library::X264 => ("mastering-display", "cll"),
            Library::X265 => ("master-display", "max-cll"),
            Library::SvtAv1 => ("mastering-display", "content-light"),
        };
        let pair = |((label, [one, other]), units): ((&str, [f64; 2]), f64)| match library {
            Library::SvtAv1 => format!("{label}({one:.5},{other:.5})"),
            _ => format!("{label}({:.0},{:.0})", one * units, other * units),
        };
        let display = self.display.map(|pairs| {
            let pairs = ["G", "B", "R", "WP", "L"].into_iter().zip(pairs).zip(UNITS);
            format!("{display_key}={}", String::from_iter(pairs.map(pair)))
        });
        let light = self.light.map(|[pixel, frame]| format!("{light_key}={pixel},{frame}"));
        display.into_iter().chain(light)
    }

    /// Takes in the supplemental messages of a byte stream.
    fn read_h264(&mut self, stream: &[u8]) {
        let starts = Vec::from_iter(memmem::find_iter(stream, &[0, 0, 1]).chain([stream.len()]));
        for unit in starts.windows(2).map(|it| &stream[it[0] + 3..it[1]]) {
            if unit.first().is_none_or(|header| header & 0x1f != SEI_UNIT) {
                continue;
            }
            // A 3 after two zeros is there only to prevent a start code.
            let kept = (1..unit.len()).filter(|at| !unit[..=*at].ends_with(&[0, 0, 3]));
            let body = Vec::from_iter(kept.map(|at| unit[at]));
            let mut rest = &body[..];
            while let Some((kind, payload)) = next_message(&mut rest) {
                self.read_message(kind, payload);
            }
        }
    }

    fn read_message(&mut self, kind: usize, payload: &[u8]) {
        let pair = |at: usize, width: usize| {
            let number = |bytes: &[u8]| bytes.iter().fold(0, |sum, it| sum << 8 | u64::from(*it));
            [at, at + width].map(|at| number(&payload[at..at + width]))
        };
        match (kind, payload.len()) {
            (MASTERING_DISPLAY, 24..) => {
                let widths = [2, 2, 2, 2, 4];
                let scaled = |n: usize| pair(4 * n, widths[n]).map(|it| it as f64 / UNITS[n]);
                self.display = Some(std::array::from_fn(scaled));
            }
            (LIGHT_LEVEL, 4..) => self.light = Some(pair(0, 2)),
            (REGISTERED_DATA, _) => self.is_dynamic |= payload.starts_with(&HDR10_PLUS),
            _ => {}
        }
    }
}

/// A message is its type, its size and its payload. Each number is a sum of bytes, up to the first
/// that is under 255.
fn next_message<'a>(rest: &mut &'a [u8]) -> Option<(usize, &'a [u8])> {
    let mut number = || {
        let bytes = rest.split_off(..=rest.iter().position(|byte| *byte != 255)?)?;
        Some(bytes.iter().map(|byte| usize::from(*byte)).sum::<usize>())
    };
    let (kind, size) = (number()?, number()?);
    Some((kind, rest.split_off(..size)?))
}

fn display_of(entry: &Value) -> Option<[[f64; 2]; 5]> {
    // A luminance of nothing is no ratio of two positive numbers.
    let value = |key: &str| Some(ratio(entry[key].as_str()?).map_or(0.0, |it| it.value()));
    let point = |it: &str| Some([value(&format!("{it}_x"))?, value(&format!("{it}_y"))?]);
    let luminance = [value("max_luminance")?, value("min_luminance")?];
    Some([point("green")?, point("blue")?, point("red")?, point("white_point")?, luminance])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(stream: &[u8]) -> Hdr10 {
        let mut found = Hdr10::default();
        found.read_h264(stream);
        found
    }

    #[test]
    fn messages_are_read_past_escapes_and_mangled_ones_do_no_harm() {
        let light = [0, 0, 1, 6, 5, 1, 9, 144, 4, 0, 0, 3, 1, 144, 0x80];
        let plus = [&[0, 0, 1, 6, 4, 6][..], &HDR10_PLUS, &[0x80]].concat();
        assert_eq!(read(&light), Hdr10 { light: Some([0, 400]), ..Hdr10::default() });
        assert!(read(&plus).is_dynamic);
        jinni_mangle::bytes(&[light.to_vec(), plus], 3000, |it| read(it) != Hdr10::default());
    }
}
