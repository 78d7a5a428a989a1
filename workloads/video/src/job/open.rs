//! Running a job that has passed its checks.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use jinni::Grid;

use super::{JobError, SlowLink};
use crate::{
    Delays, Frames, Input, Live, Rate, Settings, Stats,
    chunked::Chunked,
    output::{Output, Sink, Tracks},
};

/// News of a running job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Progress {
    /// So many frames have been written.
    Frames(u64),
    /// Something that the user should know, in one line.
    Note(String),
}

/// The figures of a finished job.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Summary {
    /// How many frames were written.
    pub frames: u64,
    /// The video's bits in a second of playing.
    pub bitrate: f64,
    /// In decibels, over all planes.
    pub psnr: f64,
    /// How many frames that covers: all, except that ffmpeg's encoders are sampled.
    pub measured_frames: u64,
    /// For a live stream.
    pub delays: Option<Delays>,
}

/// A job whose input, output and options have been found good.
pub struct OpenJob {
    work: Work,
    /// `None` for an elementary stream of the macroblock encoder.
    tracks: Option<Tracks>,
    notes: Vec<String>,
    is_stopped: Arc<AtomicBool>,
    // Last, since the others may still read from its scratch folder as they are dropped.
    output: Output,
}

pub(super) enum Work {
    Macroblocks(Box<Frames>, Settings, Option<Live>),
    Modern(Box<Chunked>),
}

impl OpenJob {
    pub(super) fn new(
        work: Work,
        tracks: Option<Tracks>,
        notes: Vec<String>,
        output: Output,
    ) -> Self {
        Self { work, tracks, notes, is_stopped: Arc::default(), output }
    }

    /// Tells if this machine alone would code the frames far sooner than it could send them to
    /// `grid`. The bytes are the same on [`Grid::local`]. This blocks, and may time the link.
    pub fn slow_link(&self, grid: &Grid) -> Option<SlowLink> {
        let Work::Macroblocks(frames, settings, None) = &self.work else { return None };
        SlowLink::find(grid, &frames.format, settings)
    }

    /// About how many frames there are, if that is known.
    pub fn frames(&self) -> Option<u64> {
        match &self.work {
            Work::Macroblocks(frames, ..) => frames.total,
            Work::Modern(chunked) => chunked.total(),
        }
    }

    /// For a live job, a function that ends the input before its next frame. The output is kept.
    /// There is none if it has other tracks, which would run on past the video.
    pub fn stopper(&self) -> Option<impl FnOnce() + Send + use<>> {
        let is_stopped = self.is_stopped.clone();
        (matches!(self.work, Work::Macroblocks(_, _, Some(_)))
            && self.tracks.as_ref().is_none_or(|it| !it.has_others))
        .then_some(move || is_stopped.store(true, Ordering::Relaxed))
    }

    /// Encodes, and gives the output its name. This blocks, and must not be called from async code.
    pub fn run(self, grid: &Grid, mut tell: impl FnMut(Progress)) -> Result<Summary, JobError> {
        let Self { output, work, tracks, notes, is_stopped } = self;
        notes.into_iter().for_each(|note| tell(Progress::Note(note)));
        let summary = match work {
            Work::Modern(chunked) => {
                let tracks = tracks.unwrap_or_default();
                block_on(chunked.run(grid, &output, &tracks, &mut tell))?
            }
            Work::Macroblocks(frames, settings, live) => {
                let format = frames.format;
                let mut sink = Sink::open(&output, tracks.as_ref(), settings.codec, &format)?;
                let (stats, delays) = match live {
                    None => (spread(grid, *frames, settings, &mut sink, &mut tell)?, None),
                    Some(live) => {
                        let frames =
                            frames.take_while(move |_| !is_stopped.load(Ordering::Relaxed));
                        let frames = frames.map(|input| input.map(in_memory));
                        let write = |bytes: &_| sink.write(bytes);
                        let report =
                            live.encode(grid, (format, settings), frames, write, &mut tell)?;
                        describe_transit(&report.transit).into_iter().for_each(&mut tell);
                        (report.stats, Some(report.delays))
                    }
                };
                sink.finish()?;
                let (frames, bitrate) = (stats.frames, stats.bitrate(format.frame_rate.value()));
                if let Rate::Bitrate(wanted) = settings.rate
                    && (bitrate / wanted as f64 - 1.0).abs() > 0.05
                {
                    let (made, wanted) = (bitrate / 1e3, wanted as f64 / 1e3);
                    tell(Progress::Note(format!(
                        "the bit rate is {made:.1} kbit/s, and not the {wanted} asked for"
                    )));
                }
                Summary { frames, bitrate, psnr: stats.psnr(), measured_frames: frames, delays }
            }
        };
        output.commit()?;
        Ok(summary)
    }
}

/// Runs the owner's side of a job, which needs timers, on this thread.
pub(crate) fn block_on<T>(work: impl Future<Output = Result<T, JobError>>) -> Result<T, JobError> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build();
    runtime.map_err(JobError::reading("the clock"))?.block_on(work)
}

fn spread(
    grid: &Grid,
    frames: Frames,
    settings: Settings,
    sink: &mut Sink,
    tell: &mut impl FnMut(Progress),
) -> Result<Stats, JobError> {
    let (format, failure) = (frames.format, std::cell::Cell::new(None));
    // The encoder stops at any error, and the input's own then takes its place.
    let frames = frames.map(|frame| {
        frame.map_err(|cause| {
            failure.set(Some(cause));
            crate::Error::NoFrames
        })
    });
    let mut stats = Stats::default();
    for chunk in crate::encode(grid, format, settings, frames)? {
        let chunk = chunk.map_err(|cause| failure.take().unwrap_or(cause.into()))?;
        sink.write(&chunk.bytes)?;
        stats += chunk.stats;
        tell(Progress::Frames(stats.frames));
    }
    Ok(stats)
}

fn in_memory(input: Input) -> crate::Frame {
    match input {
        Input::Frame(frame) => frame,
        Input::Stored { .. } => unreachable!("a live job's frames may not stay in their file"),
    }
}

fn describe_transit(transit: &Stats) -> Option<Progress> {
    let (ratio, psnr) = (8.0 * transit.samples as f64 / transit.bits as f64, transit.psnr());
    (transit.frames > 0).then(|| {
        Progress::Note(format!(
            "frames were compressed {ratio:.1}:1 in transit, to {psnr:.2} dB; \
             the stream's PSNR is against those frames"
        ))
    })
}
