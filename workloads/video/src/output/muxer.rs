//! An ffmpeg that puts coded pictures into a container, beside the source's other tracks.

use std::{
    io,
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{ChildStdin, Stdio},
};

use super::{Output, Tracks, extension};
use crate::{
    JobError, Ratio,
    ffmpeg::{
        self, Process,
        nut::{Packet, Stream, Writer},
        probe::Probe,
    },
};

/// ffmpeg rounds the video's delay to its time base, which must then be at least this fine.
const LEAST_TICKS_IN_A_SECOND: f64 = 48_000.0;
/// With a second input, ffmpeg 5 sleeps for 10 ms whenever this queue runs empty. Its default of 8
/// would allow only 800 pictures a second.
const QUEUED_PICTURES: &str = "512";

/// A muxer that has yet to be told of its video. It can be starting while the first is coded.
pub struct IdleMuxer {
    path: PathBuf,
    /// What ffprobe should call the video.
    codec: &'static str,
    /// As [`Tracks`] has it.
    checked: Option<String>,
    is_delayed: bool,
    process: Process,
}

pub struct Muxer {
    /// How many of the muxer's ticks make one of the packets'.
    ticks: u32,
    writer: Writer<ChildStdin>,
    ffmpeg: IdleMuxer,
}

impl IdleMuxer {
    pub fn start(output: &Output, tracks: &Tracks, codec: &'static str) -> Result<Self, JobError> {
        let path = output.path.as_deref().expect("a job refuses a container on stdout");
        let mut command = ffmpeg::ffmpeg();
        command.args(["-thread_queue_size", QUEUED_PICTURES]);
        command.args(["-itsoffset", &format!("{:.6}", tracks.delay), "-f", "nut", "-i", "pipe:"]);
        command.args(&tracks.arguments).args(["-c:0", "copy"]).arg(ffmpeg::url(path));
        // Ctrl-C must not end it before the last picture of a live recording.
        command.args(&tracks.decoy).stdin(Stdio::piped()).stdout(Stdio::null()).process_group(0);
        let process = Process::start(&mut command, format!("writing {}", output.name))?;
        let (checked, is_delayed) = (tracks.checked.clone(), tracks.delay > 0.0);
        Ok(Self { path: path.into(), codec, checked, is_delayed, process })
    }

    pub fn begin(mut self, stream: &Stream, frame_rate: Ratio) -> Result<Muxer, JobError> {
        let Ratio { num, den } = stream.time_base;
        let fineness = if self.is_delayed { LEAST_TICKS_IN_A_SECOND } else { 1.0 };
        let ticks = (fineness * stream.time_base.value()).ceil() as u32;
        let stream = Stream { time_base: Ratio::new(num, den * ticks), ..stream.clone() };
        let writer = Writer::new(self.process.stdin(), &stream, frame_rate);
        let writer = writer.map_err(|cause| explain(&mut self.process, &cause))?;
        Ok(Muxer { ticks, writer, ffmpeg: self })
    }
}

impl Muxer {
    /// The first picture to be shown has the time 0.
    pub fn write(&mut self, packet: Packet) -> Result<(), JobError> {
        let packet = Packet { pts: packet.pts * i64::from(self.ticks), ..packet };
        self.writer.write(&packet).map_err(|cause| explain(&mut self.ffmpeg.process, &cause))
    }

    pub fn finish(self) -> Result<(), JobError> {
        drop(self.writer);
        let IdleMuxer { mut process, path, codec, checked, .. } = self.ffmpeg;
        let log = process.finish()?;
        checked.iter().try_for_each(|source| log.check_whole(source))?;
        // ffmpeg 5 ends with success though the disk had no room for a container's last part.
        let signs = ["Error writing trailer", "Error closing file"];
        match log.errors.into_iter().find(|line| signs.iter().any(|sign| line.contains(sign))) {
            Some(line) => Err(process.failure(line)),
            // Other containers may take any codec, as data that no player will show.
            None if path.is_file()
                && !matches!(&*extension(&path), "mp4" | "mkv")
                && !Probe::of(&path, "").is_ok_and(|it| it.video.codec_name == codec) =>
            {
                Err(process.failure(format!("that container cannot hold {codec} video")))
            }
            None => Ok(()),
        }
    }
}

/// A pipe breaks because its reader has ended, and the reader knows why.
fn explain(process: &mut Process, cause: &io::Error) -> JobError {
    let own = (cause.kind() == io::ErrorKind::BrokenPipe).then(|| process.finish().err());
    own.flatten().unwrap_or_else(|| process.failure(cause.to_string()))
}
