//! Holds a file to the length that it declares. ffmpeg does so itself for MP4 and Matroska; in the
//! formats here it takes a cut between two packets for the end.

use std::{fs::File, io::Read, os::unix::fs::FileExt};

use memchr::memmem;

use super::Media;
use crate::{JobError, ffmpeg::probe, job::SALVAGE_HINT};

/// A writer that cannot go back to its header leaves a length of at least this there.
const PLACEHOLDER_TICKS: u64 = 1 << 30;
const NUT_INDEX: [u8; 8] = 0x4e58_dd67_2f23_e64e_u64.to_be_bytes();
/// The GUID of ASF's File Properties Object.
const ASF_PROPERTIES: [u8; 16] = 0xa1dc_ab8c_47a9_cf11_8ee4_00c0_0c20_5365_u128.to_be_bytes();
/// The name and type of a number in FLV's metadata.
const FLV_SIZE: &[u8] = b"\0\x08filesize\0";
const HEAD_BYTES: u64 = 1 << 20;

pub fn check(Media { path, probe, .. }: &Media, name: &str) -> Result<(), JobError> {
    let (video, format) = (&probe.video, &*probe.format.format_name);
    let period = video.frame_rate().value().recip();
    let by_time = |slack_frames: f64| {
        let Some(ticks) = video.duration_ts.filter(|it| *it < PLACEHOLDER_TICKS) else {
            return Ok(None);
        };
        let declared = ticks as f64 * video.time_base().value();
        let end = probe::end(path, name, period)?;
        let is_short = end + slack_frames * period < declared;
        Ok::<_, JobError>(
            is_short.then(|| format!("it ends after {end:.2} of its {declared:.2} seconds")),
        )
    };
    let by_bytes = |look: fn(&File, u64) -> Option<String>| {
        let looked = File::open(path).and_then(|file| Ok(look(&file, file.metadata()?.len())));
        looked.map_err(JobError::reading(name))
    };
    let shortfall = match format {
        "ivf" => by_time(0.5),
        // Without an index its packets have only the times of decoding, which are earlier.
        "mxf" => by_time(1.5),
        "avi" => by_bytes(avi_shortfall),
        "flv" => by_bytes(flv_shortfall),
        "nut" => by_bytes(nut_shortfall),
        "asf" => by_bytes(asf_shortfall),
        _ => Ok(None),
    };
    shortfall?.map_or(Ok(()), |it| {
        Err(JobError::Damaged { name: name.into(), detail: format!("{it}; {SALVAGE_HINT}") })
    })
}

/// NUT ends with an index, and that with its own length and a checksum.
fn nut_shortfall(file: &File, length: u64) -> Option<String> {
    let from_end = |distance: u64| {
        let mut bytes = [0; 8];
        file.read_exact_at(&mut bytes, length.checked_sub(distance)?).ok().map(|()| bytes)
    };
    let index = from_end(12).map(u64::from_be_bytes).and_then(from_end);
    (index != Some(NUT_INDEX)).then(|| "it lacks the index that ends a whole NUT file".into())
}

/// An AVI is a series of RIFF chunks, each with its length.
fn avi_shortfall(file: &File, length: u64) -> Option<String> {
    let (mut end, mut head) = (0, [0; 8]);
    while file.read_exact_at(&mut head, end).is_ok() && head.starts_with(b"RIFF") {
        // One that was written to a pipe has none.
        let size = Some(u32::from_le_bytes(*head.last_chunk()?)).filter(|it| *it != u32::MAX)?;
        end += 8 + u64::from(size);
    }
    missing_bytes(length, end)
}

fn flv_shortfall(file: &File, length: u64) -> Option<String> {
    missing_bytes(length, f64::from_be_bytes(field(file, FLV_SIZE, 0)?) as u64)
}

/// The file's size follows the object's own size, and the file's GUID.
fn asf_shortfall(file: &File, length: u64) -> Option<String> {
    missing_bytes(length, u64::from_le_bytes(field(file, &ASF_PROPERTIES, 24)?))
}

/// The bytes that follow a mark near the file's start, after a gap.
fn field(file: &File, mark: &[u8], gap: usize) -> Option<[u8; 8]> {
    let mut head = Vec::new();
    file.take(HEAD_BYTES).read_to_end(&mut head).ok()?;
    head.get(memmem::find(&head, mark)? + mark.len() + gap..)?.first_chunk().copied()
}

fn missing_bytes(length: u64, declared: u64) -> Option<String> {
    (length < declared).then(|| format!("it ends after {length} of its {declared} bytes"))
}
