//! An ffmpeg that puts coded pictures into a container, beside the source's other tracks.

use std::{
    io,
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{ChildStdin, Stdio},
};

use super::{Output, Tracks};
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

pub struct Muxer {
    path: PathBuf,
    /// What ffprobe should call the video.
    codec: &'static str,
    /// How many of the muxer's ticks make one of the packets'.
    ticks: u32,
    writer: Writer<ChildStdin>,
    process: Process,
}

impl Muxer {
    pub fn start(
        output: &Output,
        tracks: &Tracks,
        (stream, codec): (&Stream, &'static str),
        frame_rate: Ratio,
    ) -> Result<Self, JobError> {
        let path = output.path.as_deref().expect("a job refuses a container on stdout");
        let mut command = ffmpeg::ffmpeg();
        command.args(["-itsoffset", &format!("{:.6}", tracks.delay), "-f", "nut", "-i", "pipe:"]);
        command.args(&tracks.arguments).args(["-c:0", "copy"]).arg(ffmpeg::url(path));
        // Ctrl-C must not end it before the last picture of a live recording.
        command.args(&tracks.decoy).stdin(Stdio::piped()).stdout(Stdio::null()).process_group(0);
        let mut process = Process::start(&mut command, format!("writing {}", output.name))?;
        let Ratio { num, den } = stream.time_base;
        let fineness = if tracks.delay > 0.0 { LEAST_TICKS_IN_A_SECOND } else { 1.0 };
        let ticks = (fineness * stream.time_base.value()).ceil() as u32;
        let stream = Stream { time_base: Ratio::new(num, den * ticks), ..stream.clone() };
        let writer = Writer::new(process.stdin(), &stream, frame_rate);
        Ok(Self {
            path: path.into(),
            codec,
            ticks,
            writer: writer.map_err(|cause| explain(&mut process, &cause))?,
            process,
        })
    }

    /// The first picture to be shown has the time 0.
    pub fn write(&mut self, packet: Packet) -> Result<(), JobError> {
        let packet = Packet { pts: packet.pts * i64::from(self.ticks), ..packet };
        self.writer.write(&packet).map_err(|cause| explain(&mut self.process, &cause))
    }

    pub fn finish(self) -> Result<(), JobError> {
        let Self { writer, mut process, path, codec, .. } = self;
        drop(writer);
        // ffmpeg 5 ends with success though the disk had no room for a container's last part.
        let errors = process.finish()?.errors;
        let signs = ["Error writing trailer", "Error closing file"];
        match errors.into_iter().find(|line| signs.iter().any(|sign| line.contains(sign))) {
            Some(line) => Err(process.failure(line)),
            // Some containers take any codec, as data that no player will show.
            None if path.is_file()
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
