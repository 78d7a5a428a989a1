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
const ASF_HEAD_BYTES: u64 = 1 << 20;

pub fn check(Media { path, probe, .. }: &Media, name: &str) -> Result<(), JobError> {
    let (video, format) = (&probe.video, &*probe.format.format_name);
    let period = video.frame_rate().value().recip();
    let seconds = |ticks: Option<u64>| {
        ticks.filter(|it| *it < PLACEHOLDER_TICKS).map(|it| it as f64 * video.time_base().value())
    };
    let by_time = |declared: Option<f64>, slack_frames: f64| {
        let Some(declared) = declared else { return Ok(None) };
        // FLV declares only the length of its longest track.
        let end = probe::end(path, name, format != "flv", period)?;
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
        // ffprobe scales an AVI's duration down to suit the file's size, but not this count.
        "avi" => by_time(seconds(video.nb_frames.parse().ok()), 0.5),
        "ivf" => by_time(seconds(video.duration_ts), 0.5),
        // Without an index its packets have only the times of decoding, which are earlier.
        "mxf" => by_time(seconds(video.duration_ts), 1.5),
        // Writers differ on when the last packet ends.
        "flv" => by_time(probe.format.duration.parse().ok(), 2.5),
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

/// The file's size follows the object's own GUID and size, and the file's GUID.
fn asf_shortfall(file: &File, length: u64) -> Option<String> {
    let mut head = Vec::new();
    file.take(ASF_HEAD_BYTES).read_to_end(&mut head).ok()?;
    let field = head.get(memmem::find(&head, &ASF_PROPERTIES)? + 40..)?;
    let declared = u64::from_le_bytes(*field.first_chunk()?);
    (length < declared).then(|| format!("it ends after {length} of its {declared} bytes"))
}
