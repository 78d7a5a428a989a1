//! From one file or pipe to another: all that `jinni video` does.

mod error;
mod link;
mod open;

use std::path::{Path, PathBuf};

use jinni_files::Existing;

use self::open::Work;
pub use self::{
    error::JobError,
    link::SlowLink,
    open::{OpenJob, Progress, Summary},
};
pub(crate) use self::{
    error::{SALVAGE_HINT, quoted},
    open::block_on,
};
use crate::{
    Codec, Encoder, Frames, Live, Modern, Settings,
    chunked::Chunked,
    output::{Output, Tracks, extension},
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
        let output = Output::create(&self.output, Existing::replace_if(self.force), &self.input)?;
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
                return Ok(OpenJob::new(work, tracks, notes, output));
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
        Ok(OpenJob::new(work, tracks, notes, output))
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
