//! What ffprobe says of a file.

use std::{
    collections::BTreeMap,
    io::{BufRead, BufReader},
    path::Path,
};

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::{Process, tool, url};
use crate::{Colour, JobError, Ratio};

/// Most files show a frame within a few packets. One cut from a longer recording may not.
const PACKETS_TO_FIRST_FRAME: [u32; 2] = [4, 1200];

// ffprobe's names for the code points of ITU-T H.273.
const PRIMARIES: &str = "- bt709 - - bt470m bt470bg smpte170m smpte240m film bt2020 smpte428 \
    smpte431 smpte432";
const TRANSFERS: &str = "- bt709 - - bt470m bt470bg smpte170m smpte240m linear log100 log316 \
    iec61966-2-4 bt1361e iec61966-2-1 bt2020-10 bt2020-12 smpte2084 smpte428 arib-std-b67";
const MATRICES: &str = "- bt709 - - fcc bt470bg smpte170m smpte240m ycgco bt2020nc bt2020c \
    smpte2085 chroma-derived-nc chroma-derived-c ictcp";
pub const UNSPECIFIED: u8 = 2;

pub struct Probe {
    /// The first video track that is not a cover picture.
    pub video: Track,
    pub others: Vec<Track>,
    pub format: Container,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Container {
    pub format_name: String,
    start_time: String,
    duration: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Track {
    pub index: u32,
    pub codec_type: String,
    pub codec_name: String,
    pub width: u32,
    pub height: u32,
    pub pix_fmt: String,
    pub field_order: String,
    pub color_range: String,
    pub chroma_location: String,
    pub side_data_list: Vec<Value>,
    pub tags: BTreeMap<String, String>,
    pub duration_ts: Option<u64>,
    color_primaries: String,
    color_transfer: String,
    color_space: String,
    time_base: String,
    r_frame_rate: String,
    avg_frame_rate: String,
    disposition: BTreeMap<String, u8>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct FirstFrame {
    pub best_effort_timestamp: Option<i64>,
    pub side_data_list: Vec<Value>,
}

/// A packet of the video track.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub pts: i64,
    pub size: u32,
    pub is_key: bool,
    /// An edit list hides it, though other pictures may need it.
    pub is_hidden: bool,
}

impl Probe {
    pub fn of(path: &Path, name: &str) -> Result<Self, JobError> {
        #[derive(Deserialize)]
        struct Answer {
            streams: Vec<Track>,
            format: Container,
        }
        let Answer { mut streams, format } = ask(path, name, &["-show_streams", "-show_format"])?;
        let is_video =
            |it: &Track| it.codec_type == "video" && it.disposition.get("attached_pic") != Some(&1);
        let Some(video) = streams.iter().position(is_video) else {
            return Err(JobError::Unsupported { name: name.into(), detail: "has no video".into() });
        };
        Ok(Self { video: streams.remove(video), others: streams, format })
    }

    /// How many frames there would be at this rate.
    pub fn frames_at(&self, rate: Ratio) -> Option<u64> {
        Some((self.format.duration.parse::<f64>().ok()? * rate.value()).round() as u64)
    }

    /// Whether ffmpeg takes a jump in the timestamps for a splice, and closes it.
    pub fn closes_gaps(&self) -> bool {
        matches!(&*self.format.format_name, "mpegts" | "mpeg")
    }

    /// The seconds from the start of the earliest track to the first frame.
    pub fn delay(&self, first: &FirstFrame) -> f64 {
        let start: f64 = self.format.start_time.parse().unwrap_or(0.0);
        let seconds = |pts| pts as f64 * self.video.time_base().value();
        first.best_effort_timestamp.map_or(0.0, |pts| (seconds(pts) - start).max(0.0))
    }
}

impl Track {
    pub fn time_base(&self) -> Ratio {
        ratio(&self.time_base).unwrap_or(Ratio::new(1, 90_000))
    }

    /// The rate that it was made for, even if it varies.
    pub fn frame_rate(&self) -> Ratio {
        match (ratio(&self.r_frame_rate), ratio(&self.avg_frame_rate)) {
            // The first is then a count of fields, or the grain of uneven timestamps.
            (Some(base), Some(mean)) if base.value() > 1.9 * mean.value() => nearest_usual(mean),
            (base, mean) => base.or(mean).unwrap_or(Ratio::new(25, 1)),
        }
    }

    pub fn has_uneven_rate(&self) -> bool {
        let base = self.frame_rate().value();
        ratio(&self.avg_frame_rate).is_some_and(|mean| (mean.value() / base - 1.0).abs() > 0.02)
    }

    pub fn is_interlaced(&self) -> bool {
        matches!(&*self.field_order, "tt" | "bb" | "tb" | "bt")
    }

    /// Whether its transfer function is PQ or HLG.
    pub fn is_hdr(&self) -> bool {
        matches!(&*self.color_transfer, "smpte2084" | "arib-std-b67")
    }

    pub fn colour(&self) -> Colour {
        let code = |names: &str, name: &str| {
            names.split(' ').position(|it| it == name).map_or(UNSPECIFIED, |code| code as u8)
        };
        Colour {
            primaries: code(PRIMARIES, &self.color_primaries),
            transfer: code(TRANSFERS, &self.color_transfer),
            matrix: code(MATRICES, &self.color_space),
        }
    }
}

impl FirstFrame {
    pub fn of(path: &Path, name: &str) -> Result<Self, JobError> {
        #[derive(Deserialize)]
        struct Answer {
            #[serde(default)]
            frames: Vec<FirstFrame>,
        }
        for packets in PACKETS_TO_FIRST_FRAME {
            let span = format!("%+#{packets}");
            let question = ["-select_streams", "V:0", "-show_frames", "-read_intervals", &span];
            if let Some(first) = ask::<Answer>(path, name, &question)?.frames.into_iter().next() {
                return Ok(first);
            }
        }
        Err(JobError::Damaged { name: name.into(), detail: "no frame of it decodes".into() })
    }
}

/// Reads through the file without decoding. `None` if a packet has no timestamp, or changes the
/// decoder's parameters from outside the bitstream.
pub fn packets(path: &Path, name: &str, video: &Track) -> Result<Option<Vec<Entry>>, JobError> {
    let mut command = tool("ffprobe");
    // These may leave out timestamps that follow from their neighbours'.
    if matches!(&*video.codec_name, "mpeg1video" | "mpeg2video") {
        command.args(["-fflags", "+genpts"]);
    }
    command.args(["-select_streams", "V:0", "-of", "csv", "-show_entries"]);
    command.arg("packet=pts,size,flags:packet_side_data=side_data_type").arg(url(path));
    let mut process = Process::start(&mut command, format!("reading {name}"))?;
    let mut entries = Vec::new();
    for line in BufReader::new(process.stdout()).lines() {
        let line = line.map_err(JobError::reading(name))?;
        if line.contains("New Extradata") {
            return Ok(None);
        }
        if let ["packet", pts, size, flags, ..] = line.split(',').collect::<Vec<_>>()[..] {
            let (Ok(pts), Ok(size)) = (pts.parse(), size.parse()) else { return Ok(None) };
            let (is_key, is_hidden) = (flags.starts_with('K'), flags.get(1..2) == Some("D"));
            entries.push(Entry { pts, size, is_key, is_hidden });
        }
    }
    process.finish()?.check_whole(name)?;
    Ok(Some(entries))
}

/// When the earliest track of a file starts, in seconds.
pub fn start(path: &Path, name: &str) -> Result<Option<f64>, JobError> {
    #[derive(Deserialize)]
    struct Answer {
        format: Container,
    }
    Ok(ask::<Answer>(path, name, &["-show_format"])?.format.start_time.parse().ok())
}

/// Reads through the file without decoding, to find when the last packet of the video ends. A
/// packet lasts `least` seconds or more.
pub fn end(path: &Path, name: &str, least: f64) -> Result<f64, JobError> {
    let mut command = tool("ffprobe");
    command.args(["-select_streams", "V:0"]);
    command.args(["-of", "csv", "-show_entries", "packet=pts_time,dts_time,duration_time"]);
    let mut process = Process::start(command.arg(url(path)), format!("reading {name}"))?;
    let mut end = 0.0_f64;
    for line in BufReader::new(process.stdout()).lines() {
        let line = line.map_err(JobError::reading(name))?;
        if let ["packet", pts, dts, length, ..] = line.split(',').collect::<Vec<_>>()[..] {
            let [pts, dts, length] = [pts, dts, length].map(|it| it.parse().unwrap_or(0.0_f64));
            end = end.max(pts.max(dts) + length.max(least));
        }
    }
    process.finish().map(|_| end)
}

/// A mean of uneven times is seldom a rate that a codec can state.
fn nearest_usual(mean: Ratio) -> Ratio {
    let whole = [10, 12, 15, 20, 24, 25, 30, 48, 50, 60, 100, 120].map(|rate| Ratio::new(rate, 1));
    let usual = whole.into_iter().chain([24, 30, 60].map(|rate| Ratio::new(1000 * rate, 1001)));
    let distance = |rate: &Ratio| (rate.value() / mean.value() - 1.0).abs();
    let nearest = usual.min_by(|a, b| distance(a).total_cmp(&distance(b)));
    nearest.filter(|rate| distance(rate) < 0.15).unwrap_or(mean)
}

/// The entry of a `side_data_list` whose type begins so.
pub fn side_data<'a>(list: &'a [Value], kind: &str) -> Option<&'a Value> {
    list.iter().find(|it| it["side_data_type"].as_str().is_some_and(|it| it.starts_with(kind)))
}

pub fn ratio(text: &str) -> Option<Ratio> {
    let (num, den) = text.split_once(['/', ':'])?;
    Some(Ratio::new(num.parse().ok()?, den.parse().ok()?)).filter(|it| it.num > 0 && it.den > 0)
}

fn ask<T: DeserializeOwned>(path: &Path, name: &str, question: &[&str]) -> Result<T, JobError> {
    let purpose = format!("reading {name}");
    let mut command = tool("ffprobe");
    command.args(["-of", "json"]).args(question).arg(url(path));
    let (answer, _) = Process::run(&mut command, purpose.clone())?;
    serde_json::from_slice(&answer).map_err(|it| JobError::Ffmpeg { purpose, log: it.to_string() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_jittery_rate_becomes_a_usual_one_and_a_rate_of_fields_is_halved() {
        let track = |base: &str, mean: &str| Track {
            r_frame_rate: base.into(),
            avg_frame_rate: mean.into(),
            ..Track::default()
        };
        let (phone, fields) = (track("120/1", "144/5"), track("50/1", "25/1"));
        assert_eq!((phone.frame_rate(), phone.has_uneven_rate()), (Ratio::new(30_000, 1001), true));
        assert_eq!((fields.frame_rate(), fields.has_uneven_rate()), (Ratio::new(25, 1), false));
    }
}
