//! The source as a series of compressed pieces, each of which decodes alone.

use std::{
    collections::VecDeque,
    io::{BufReader, Read, Write},
    process::{ChildStdout, Command, Stdio},
    thread::{self, JoinHandle},
    vec,
};

use jinni::Bytes;

use super::{
    plan::{self, CHUNK_BYTES, Cut},
    recipe,
};
use crate::{
    JobError, Ratio,
    ffmpeg::{
        self, Process,
        nut::{self, Packet},
        probe::{self, Entry, Track},
    },
    source::{Media, y4m},
};

/// Codecs in which each packet is one frame, and a key frame needs nothing before it.
const CUTTABLE: &str = "h264 hevc av1 vp9 mpeg1video mpeg2video prores dnxhd mjpeg ffv1 dvvideo";
/// Beyond this, ffmpeg takes a step in time for a splice.
const SPLICE_SECONDS: f64 = 10.0;

pub struct Piece {
    /// A NUT file.
    pub source: Bytes,
    /// The time of its first packet.
    pub key: i64,
    /// The times in it of the frames to encode, in order.
    pub shown: Vec<i64>,
}

pub struct Feed {
    /// As the pieces have it.
    pub stream: nut::Stream,
    /// About how many frames and pieces there are, if that is known.
    pub total: Option<u64>,
    pub pieces: Option<u64>,
    pub frame_rate: Ratio,
    name: String,
    packets: nut::Reader<BufReader<ChildStdout>>,
    process: Option<Process>,
    method: Method,
}

enum Method {
    /// The source's own packets.
    Copied {
        entries: Vec<Entry>,
        cuts: vec::IntoIter<Cut>,
        /// What is added to every time, so that none is negative.
        shift: i64,
        /// The last packets that were read, and how many have been.
        held: VecDeque<Packet>,
        read: usize,
    },
    /// Decoded here, and compressed without loss, each frame by itself.
    Lossless { chunk_frames: usize, feeder: Option<JoinHandle<Result<(), JobError>>> },
}

impl Feed {
    /// The inner error says what keeps the source's own packets from being sent.
    pub fn copied(
        Media { path, probe, first, .. }: &Media,
        name: &str,
        fewest: u64,
    ) -> Result<Result<Self, &'static str>, JobError> {
        let video = &probe.video;
        if !CUTTABLE.split(' ').any(|codec| codec == video.codec_name) {
            return Ok(Err("its codec cannot be cut"));
        } else if video.codec_name == "h264" && video.is_interlaced() {
            return Ok(Err("its packets may be single fields"));
        }
        // It gets going while the packets are listed.
        let mut command = ffmpeg::ffmpeg();
        command.args(["-fflags", "+genpts", "-i"]).arg(ffmpeg::url(path));
        command.args(["-c", "copy", "-copyinkf"]);
        let process = start(command, name)?;

        let (Some(entries), Some(first)) =
            (probe::packets(path, name, video)?, first.best_effort_timestamp)
        else {
            return Ok(Err("its packets lack timestamps or parameters of their own"));
        };
        let splice = (SPLICE_SECONDS / video.time_base().value()) as i64;
        let longest_step = if probe.closes_gaps() { splice } else { i64::MAX };
        let cuts = match plan::plan(&entries, first, longest_step, fewest) {
            Ok(cuts) => cuts,
            Err(obstacle) => return Ok(Err(obstacle)),
        };
        let total = cuts.iter().map(|cut| cut.shown.len() as u64).sum();
        let shift = -entries.iter().map(|entry| entry.pts).min().unwrap_or(0);
        let (cuts, held) = (cuts.into_iter(), VecDeque::new());
        let method = Method::Copied { entries, cuts, shift, held, read: 0 };
        let mut feed = Self::new(process, name, video, Some(total), method)?;
        feed.stream.time_base = video.time_base();
        Ok(Ok(feed))
    }

    /// ffmpeg turns the pictures upright as it decodes them.
    pub fn decoded(media: &Media, name: &str, fewest: u64) -> Result<Self, JobError> {
        let (video, mut command) = (&media.probe.video, ffmpeg::ffmpeg());
        command.arg("-i").arg(ffmpeg::url(&media.path));
        let mut process = start(lossless(command, video), name)?;
        process.salvage = media.salvage;
        let total = media.probe.frames_at(video.frame_rate());
        let chunk_frames = plan::chunk_frames(total, fewest);
        Self::new(process, name, video, total, Method::Lossless { chunk_frames, feeder: None })
    }

    /// The frames pass through here, since ffmpeg would take a truncated one for the end.
    pub fn raw(
        mut reader: y4m::Reader<Box<dyn Read + Send>>,
        name: &str,
        video: &Track,
        total: Option<u64>,
        fewest: u64,
    ) -> Result<Self, JobError> {
        let mut command = ffmpeg::ffmpeg();
        command.args(["-f", "yuv4mpegpipe", "-i", "pipe:"]).stdin(Stdio::piped());
        let mut process = start(lossless(command, video), name)?;
        let (mut pipe, mut frame) = (process.stdin(), Vec::new());
        let feeder = Some(thread::spawn(move || {
            // If the pipe breaks, ffmpeg's own error says why.
            let mut written = pipe.write_all(&reader.header.line);
            while written.is_ok() && reader.read(&mut frame)? {
                written = pipe.write_all(b"FRAME\n").and_then(|()| pipe.write_all(&frame));
            }
            Ok(())
        }));
        let chunk_frames = plan::chunk_frames(total, fewest);
        Self::new(process, name, video, total, Method::Lossless { chunk_frames, feeder })
    }

    fn new(
        mut process: Process,
        name: &str,
        video: &Track,
        total: Option<u64>,
        mut method: Method,
    ) -> Result<Self, JobError> {
        let packets = nut::Reader::new(BufReader::new(process.stdout())).or_else(|cause| {
            method.finish(Some(process.finish()), name)?;
            Err(JobError::reading(name)(cause))
        })?;
        let pieces = match &method {
            Method::Copied { cuts, .. } => Some(cuts.len() as u64),
            Method::Lossless { chunk_frames, .. } => {
                total.map(|total| total.div_ceil(*chunk_frames as u64))
            }
        };
        let (stream, frame_rate) = (packets.stream.clone(), video.frame_rate());
        let (name, process) = (name.into(), Some(process));
        Ok(Self { stream, total, pieces, frame_rate, name, packets, process, method })
    }

    pub fn next_piece(&mut self) -> Result<Option<Piece>, JobError> {
        let name = self.name.clone();
        let unreadable = JobError::reading(&name);
        let mut file =
            nut::Writer::new(Vec::new(), &self.stream, self.frame_rate).map_err(&unreadable)?;
        let (mut shown, mut key) = (Vec::new(), None);
        match &mut self.method {
            Method::Copied { entries, cuts, shift, held, read } => {
                let Some(cut) = cuts.next() else { return Ok(None) };
                for entry in entries.get(*read..cut.packets.end).unwrap_or_default() {
                    let packet = self.packets.next().and_then(Result::ok);
                    let Some(packet) = packet.filter(|it| it.data.len() == entry.size as usize)
                    else {
                        let detail =
                            "has packets on which ffmpeg and ffprobe differ; try --decode-here";
                        return Err(JobError::Unsupported {
                            name: name.clone(),
                            detail: detail.into(),
                        });
                    };
                    *read += 1;
                    held.push_back(Packet { pts: entry.pts + *shift, ..packet });
                    held.drain(..held.len().saturating_sub(read.saturating_sub(cut.packets.start)));
                }
                held.drain(..held.len() - (*read - cut.packets.start));
                held.iter().try_for_each(|packet| file.write(packet)).map_err(&unreadable)?;
                key = held.front().map(|packet| packet.pts);
                shown.extend(cut.shown.iter().map(|pts| pts + *shift));
            }
            Method::Lossless { chunk_frames, .. } => {
                let mut bytes = 0;
                while shown.len() < *chunk_frames && bytes < CHUNK_BYTES {
                    let packet = self.packets.next().transpose();
                    let Ok(Some(packet)) = packet else {
                        self.method.finish(self.process.take().map(|mut it| it.finish()), &name)?;
                        packet.map_err(&unreadable)?;
                        break;
                    };
                    bytes += packet.data.len() as u64;
                    key.get_or_insert(packet.pts);
                    shown.push(packet.pts);
                    file.write(&packet).map_err(&unreadable)?;
                }
            }
        }
        Ok(key.map(|key| Piece { source: file.into_inner().into(), key, shown }))
    }
}

impl Method {
    /// Gives the first cause of an early end, if there was one.
    fn finish(
        &mut self,
        ended: Option<Result<ffmpeg::Log, JobError>>,
        name: &str,
    ) -> Result<(), JobError> {
        let log = ended.transpose()?.unwrap_or_default();
        if let Self::Lossless { feeder, .. } = self
            && let Some(feeder) = feeder.take()
        {
            feeder.join().expect("the feeder does not panic")?;
        }
        log.check_whole(name)
    }
}

/// Starts an ffmpeg that writes the video to its stdout.
fn start(mut command: Command, name: &str) -> Result<Process, JobError> {
    command.args(["-map", "0:V:0", "-map_chapters", "-1", "-write_index", "0"]);
    Process::start(command.args(["-f", "nut", "pipe:"]), format!("reading {name}"))
}

fn lossless(mut command: Command, video: &Track) -> Command {
    let filters = recipe::plain_range(video).into_iter().chain(["setpts=PTS-STARTPTS".into()]);
    command.arg("-vf").arg(filters.collect::<Vec<_>>().join(","));
    command.args(["-fps_mode", "passthrough", "-enc_time_base", &video.time_base().to_string()]);
    command.args(["-c:v", "ffv1", "-level", "3", "-g", "1", "-slicecrc", "0"]);
    command
}
