//! H.264, H.265 and AV1: each host's own ffmpeg encodes chunks of the compressed source.

mod feed;
mod hdr;
mod joiner;
mod plan;
mod recipe;
mod roster;
mod task;

use std::{fs, num::NonZeroU32, path::Path, sync::Arc};

use futures::{StreamExt, stream::FuturesOrdered};
use jinni::Grid;

use self::{
    feed::Feed,
    hdr::Hdr10,
    joiner::Joiner,
    recipe::Recipe,
    roster::Roster,
    task::{EncodeChunk, Encoded},
};
use crate::{
    JobError, Progress, Summary,
    ffmpeg::probe::{Probe, Track},
    output::{IdleMuxer, Output, Tracks},
    source::{Kind, Source},
};

const ATTEMPTS: usize = 3;
/// Measuring a chunk decodes it and its source again, so only one in this many is measured.
const MEASURED_ONE_IN: u64 = 8;
/// Of a video with fewer chunks, that share of the frames is measured, or this many.
const FEWEST_MEASURED: u64 = 8;
/// What an encoder holds, roughly. Reserving it keeps a host with many cores from running out.
const GIB_FOR_A_PIXEL: f64 = 256.0 / (1 << 30) as f64;
/// The most source that is out at once, unless that is less than two chunks.
const WINDOW_BYTES: usize = 1 << 30;

/// One of ffmpeg's encoders.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Library {
    /// `libx264`, for H.264.
    X264,
    /// `libx265`, for H.265.
    X265,
    /// `libsvtav1`, for AV1.
    SvtAv1,
}

impl Library {
    /// What ffprobe calls its streams.
    pub(crate) fn codec_name(self) -> &'static str {
        match self {
            Self::X264 => "h264",
            Self::X265 => "hevc",
            Self::SvtAv1 => "av1",
        }
    }

    /// Its name in ffmpeg.
    pub fn name(self) -> &'static str {
        match self {
            Self::X264 => "libx264",
            Self::X265 => "libx265",
            Self::SvtAv1 => "libsvtav1",
        }
    }
}

/// How to encode with one of ffmpeg's encoders. Start from [`Modern::new`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Modern {
    /// Which one.
    pub library: Library,
    /// The quality, on that encoder's scale.
    pub crf: Option<f32>,
    /// The effort, in that encoder's terms.
    pub preset: Option<String>,
    /// Further output options for ffmpeg, one word each. They must keep every frame and its time.
    pub arguments: Vec<String>,
    /// Decode the source on this machine and send it as FFV1, even if it seems that it can be cut.
    pub decode_here: bool,
    /// The fewest frames in a chunk, but for the last. `None` is from 48 to 240, by their size.
    pub chunk_frames: Option<NonZeroU32>,
}

impl Modern {
    /// The encoder's own defaults.
    pub fn new(library: Library) -> Self {
        Self {
            library,
            crf: None,
            preset: None,
            arguments: Vec::new(),
            decode_here: false,
            chunk_frames: None,
        }
    }
}

/// A source that is open, and how to encode it.
pub(crate) struct Chunked {
    library: Library,
    recipe: Recipe,
    feed: Feed,
}

impl Chunked {
    pub fn open(
        Source { name, kind }: Source,
        modern: &Modern,
        scratch: &Path,
        notes: &mut Vec<String>,
    ) -> Result<Self, JobError> {
        let fewest = |video: &Track| match modern.chunk_frames {
            Some(frames) => frames.get().into(),
            None => plan::fewest_frames(u64::from(video.width) * u64::from(video.height)),
        };
        let ready = |feed: Feed, video: &Track, hdr: Hdr10, notes: &mut Vec<String>| {
            if video.is_interlaced() {
                notes.push(format!("{name} is interlaced, and is coded as progressive frames"));
            }
            let recipe = Recipe::new(modern, video, &hdr, feed.pieces.map_or(1, plan::threads));
            Self { library: modern.library, recipe, feed }
        };
        let (reader, total) = match kind {
            Kind::Y4mFile { reader, frames, .. } => (reader.boxed(), Some(frames)),
            Kind::Y4mPipe(reader) => (reader.boxed(), None),
            Kind::Media(media) => {
                let (video, hdr) = (&media.probe.video, Hdr10::of(&media, &name)?);
                let obstacle = match recipe::upright(video) {
                    _ if modern.decode_here => "that was asked for",
                    _ if media.salvage => "it may be damaged",
                    None => "it is mirrored or slanted",
                    Some(turn) => match Feed::copied(&media, &name, fewest(video))? {
                        Ok(feed) => {
                            let mut chunked = ready(feed, video, hdr, notes);
                            chunked.recipe.filters.splice(..0, turn.iter().map(|&it| it.into()));
                            return Ok(chunked);
                        }
                        Err(obstacle) => obstacle,
                    },
                };
                notes.push(format!("{name} is decoded here and sent as lossless FFV1: {obstacle}"));
                return Ok(ready(Feed::decoded(&media, &name, fewest(video))?, video, hdr, notes));
            }
        };
        let header = scratch.join("header.y4m");
        fs::write(&header, &reader.header.line).map_err(JobError::writing("a scratch file"))?;
        let video = Probe::of(&header, &name)?.video;
        let feed = Feed::raw(reader, &name, &video, total, fewest(&video))?;
        Ok(ready(feed, &video, Hdr10::default(), notes))
    }

    /// About how many frames there are, if that is known.
    pub fn total(&self) -> Option<u64> {
        self.feed.total
    }

    pub async fn run(
        mut self,
        grid: &Grid,
        output: &Output,
        tracks: &Tracks,
        tell: &mut dyn FnMut(Progress),
    ) -> Result<Summary, JobError> {
        let pixels = self.feed.stream.width * self.feed.stream.height;
        let grid = &grid.memory_gib(pixels as f64 * GIB_FOR_A_PIXEL);
        let pixel_format = self.recipe.pixel_format.clone();
        // An encoder's threads often wait for each other.
        let cores = self.recipe.threads.div_ceil(2);
        let most_measured =
            self.total().map_or(u64::MAX, |total| (total / MEASURED_ONE_IN).max(FEWEST_MEASURED));
        let leaving = |excuse| Progress::Note(format!("leaving out {excuse}"));
        let muxer = IdleMuxer::start(output, tracks, self.library.codec_name())?;
        let calling = Roster::call(grid, self.library, pixel_format, cores, |it| tell(leaving(it)));
        let (roster, mut enquiries) = calling.await?;
        let mut joiner = Joiner::new(muxer, self.feed.frame_rate);
        let (mut window, mut window_bytes) = (FuturesOrdered::new(), 0);
        let (mut chunks, mut frames, mut has_more) = (0, 0, true);
        loop {
            roster.ask_newcomers(&mut enquiries).await?;
            // Results are joined in order, so some wait behind the slowest.
            while has_more
                && window.len() < 3 * roster.slots().max(1)
                && (window_bytes < WINDOW_BYTES || window.len() < 2)
            {
                let Some(piece) = self.feed.next_piece()? else {
                    has_more = false;
                    break;
                };
                let (length, first) = (piece.source.len(), frames);
                let measured = match chunks % MEASURED_ONE_IN {
                    0 => most_measured.min(piece.shown.len() as u64),
                    _ => 0,
                };
                let task = EncodeChunk {
                    source: piece.source,
                    key: piece.key,
                    shown: piece.shown,
                    time_base: self.feed.stream.time_base,
                    recipe: self.recipe.clone(),
                    measured,
                };
                (chunks, frames) = (chunks + 1, frames + task.shown.len() as u64);
                window_bytes += length;
                window.push_back(encode(roster.clone(), task, first, length));
            }

            let outcome = tokio::select! {
                outcome = window.next() => outcome,
                Some(answer) = enquiries.answers.next() => {
                    roster.hear(answer).unwrap_or_else(|excuse| tell(leaving(excuse)));
                    continue;
                }
            };
            let Some(outcome) = outcome else { return joiner.finish() };
            let (encoded, length, retries) = outcome?;
            window_bytes -= length;
            retries.into_iter().for_each(|note| tell(Progress::Note(note)));
            joiner.add(encoded)?;
            tell(Progress::Frames(joiner.frames));
        }
    }
}

/// Submits the chunk at once. If it fails, it is tried again, on another host if there is one.
fn encode(
    roster: Arc<Roster>,
    task: EncodeChunk,
    first: u64,
    length: usize,
) -> impl Future<Output = Result<(Encoded, usize, Vec<String>), JobError>> {
    let mut attempt = roster.view(&[]).submit(task.clone());
    async move {
        let last = first + task.shown.len() as u64 - 1;
        let (mut failed_on, mut notes) = (Vec::new(), Vec::new());
        loop {
            let failure = match attempt.await {
                Ok(encoded) => return Ok((encoded, length, notes)),
                Err(jinni::Error::Task(failure)) => failure,
                Err(other) => return Err(other.into()),
            };
            let cause = format!("on {}, {}", failure.host, failure.message);
            roster.blame(&failure.host);
            failed_on.push(failure.host);
            if failed_on.len() == ATTEMPTS {
                return Err(JobError::Chunk { first, last, cause });
            }
            notes.push(format!("frames {first} to {last} were encoded again: {cause}"));
            attempt = roster.view(&failed_on).priority(1).submit(task.clone());
        }
    }
}
