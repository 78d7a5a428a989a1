//! From one file or pipe to another: all that `jinni video` does.

mod error;

use std::{
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use jinni::Grid;

pub use self::error::JobError;
pub(crate) use self::error::{SALVAGE_HINT, quoted};
use crate::{
    Codec, Delays, Encoder, Frames, Input, Live, Modern, Rate, Settings, Stats,
    chunked::Chunked,
    output::{Output, Sink, Tracks, extension},
    source::Source,
    syntax::Headers,
};

/// What to encode, how, and where to.
///
/// ```no_run
/// # use jinni_video::*;
/// # fn main() -> Result<(), JobError> {
/// let job = Job::new("in.mp4", "out.mkv", Method::Modern(Modern::new(Library::X265)));
/// let summary = job.open()?.run(&jinni::Grid::connect_blocking()?, |_| {})?;
/// println!("{} frames", summary.frames);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Job {
    /// Y4M, or anything that ffmpeg reads. `-` is stdin.
    pub input: PathBuf,
    /// An elementary stream, or a container that ffmpeg knows by its extension. `-` is stdout.
    pub output: PathBuf,
    /// The encoder, and how its work is spread.
    pub method: Method,
    /// Whether to replace an output that exists.
    pub force: bool,
    /// Whether to encode what can be read of a truncated or damaged input, and not refuse it.
    pub salvage: bool,
}

/// An encoder, and how its work is spread.
#[derive(Clone, Debug)]
pub enum Method {
    /// The macroblock encoder, with a few groups of pictures for each task.
    Groups(Settings),
    /// The macroblock encoder, with every picture shared out among a group of hosts.
    Live(Settings, Live),
    /// One of ffmpeg's encoders, with a chunk for each task.
    Modern(Modern),
}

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

enum Work {
    Macroblocks(Box<Frames>, Settings, Option<Live>),
    Modern(Box<Chunked>),
}

impl Codec {
    /// The codec whose elementary streams have this path's extension.
    pub fn of_path(path: &Path) -> Option<Self> {
        match &*extension(path) {
            "h261" | "261" => Some(Self::H261),
            "m1v" => Some(Self::Mpeg1),
            "m2v" => Some(Self::Mpeg2),
            _ => None,
        }
    }
}

impl Job {
    /// A job that replaces no file.
    pub fn new(input: impl Into<PathBuf>, output: impl Into<PathBuf>, method: Method) -> Self {
        Self { input: input.into(), output: output.into(), method, force: false, salvage: false }
    }

    /// Does every check that needs no grid. It waits for the first bytes of a pipe.
    pub fn open(&self) -> Result<OpenJob, JobError> {
        self.open_with(|_| {})
    }

    /// [`Job::open`], which first names the job's scratch folder. The folder goes when the job
    /// does, so only a program that exits on a signal has to remove it.
    pub fn open_with(&self, scratch: impl FnOnce(&Path)) -> Result<OpenJob, JobError> {
        let is_bare = self.check()?;
        let output = Output::create(&self.output, self.force, &self.input)?;
        scratch(output.scratch());
        let is_live = matches!(self.method, Method::Live(..));
        let source =
            Source::open(&self.input, (!is_live).then_some(output.scratch()), self.salvage)?;
        let mut notes = Vec::new();
        let tracks = (!is_bare).then(|| Tracks::plan(&source, &output, &mut notes)).transpose()?;
        let (settings, live) = match &self.method {
            Method::Groups(settings) => (*settings, None),
            Method::Live(settings, live) => (*settings, Some(*live)),
            Method::Modern(modern) => {
                let chunked = Chunked::open(source, modern, output.scratch(), &mut notes)?;
                let work = Work::Modern(Box::new(chunked));
                return Ok(OpenJob { work, tracks, notes, is_stopped: Arc::default(), output });
            }
        };
        let mut frames = Frames::new(source, !is_live)?;
        Encoder::new(frames.format, settings)?;
        notes.append(&mut frames.notes);
        let (codec, (_, miss)) = (settings.codec, Headers::new(frames.format, &settings)?.aspect());
        if codec != Codec::H261 && miss > 1.03 {
            let percent = 100.0 * (miss - 1.0);
            notes.push(format!("{codec} can state the shape of the pixels only to {percent:.0}%"));
        }
        let work = Work::Macroblocks(Box::new(frames), settings, live);
        Ok(OpenJob { work, tracks, notes, is_stopped: Arc::default(), output })
    }

    /// Tells whether the output is the macroblock encoder's own stream.
    fn check(&self) -> Result<bool, JobError> {
        let (named, is_plain) = (Codec::of_path(&self.output), self.output.extension().is_none());
        let refuse = |message| Err(JobError::Options(message));
        let name = quoted(&self.output);
        let codec = match &self.method {
            Method::Modern(modern) => modern.library.codec_name(),
            Method::Groups(settings) | Method::Live(settings, _) => {
                settings.codec.name_in_ffprobe()
            }
        };
        match (&*extension(&self.output), codec) {
            ("m3u8" | "mpd" | "ism" | "f4m", _) => {
                return refuse(format!("{name} would be many files; write one, such as an .mp4"));
            }
            ("ts" | "m2ts" | "mts" | "mpg" | "mpeg" | "vob", "av1" | "h261") => {
                return refuse(format!("{name} cannot hold {codec} video, as an .mkv can"));
            }
            _ => {}
        }
        let settings = match &self.method {
            Method::Modern(modern) if is_plain || named.is_some() => {
                let library = modern.library.name();
                return refuse(format!(
                    "{library} needs a container such as .mkv or .mp4, not {name}"
                ));
            }
            Method::Modern(_) => return Ok(false),
            Method::Groups(settings) => settings,
            Method::Live(settings, live) => live.check().map(|()| settings)?,
        };
        settings.check()?;
        match named {
            Some(named) if named != settings.codec => {
                refuse(format!("{name} is a name for {named}, and not for {}", settings.codec))
            }
            _ => Ok(is_plain || named.is_some()),
        }
    }
}

impl OpenJob {
    /// About how many frames there are, if that is known.
    pub fn frames(&self) -> Option<u64> {
        match &self.work {
            Work::Macroblocks(frames, ..) => frames.total,
            Work::Modern(chunked) => chunked.total,
        }
    }

    /// For a live job, a function that ends the input before its next frame. The output is kept.
    /// There is none if it has other tracks, which would run on past the video.
    pub fn stopper(&self) -> Option<impl FnOnce() + Send + use<>> {
        let is_stopped = self.is_stopped.clone();
        (matches!(self.work, Work::Macroblocks(_, _, Some(_)))
            && self.tracks.as_ref().is_none_or(Tracks::is_empty))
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
