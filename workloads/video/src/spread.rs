//! Spreads a video over a grid as closed groups of pictures.

use std::{
    cell::RefCell,
    collections::VecDeque,
    iter::Fuse,
    path::PathBuf,
    sync::mpsc::{self, SyncSender},
};

use jinni::{TaskHandle, prelude::*};
use serde::{Deserialize, Serialize};

use crate::{
    Chunk, Encoder, Error, Format, Frame, Input, Rate, Settings, sequence::Sequence, spool::Spool,
    stored,
};

/// A task has at least this much source, so that its round trip is a small part of its time.
const LEAST_TASK_BYTES: usize = 8 << 20;
/// A bit rate is met within each task, so one is this many seconds long if it is not too large.
const RATE_WINDOW: (f64, usize) = (1.0, 256 << 20);
/// An embedded grid's tasks have at most this much source between them, if there are over two.
const MOST_BYTES_OUT: usize = 2 << 30;

/// Encodes frames on a grid, and gives the stream in order, with its end code.
///
/// Frames are read only a few groups ahead of the chunks that have been taken. The bytes depend on
/// the frames and the settings alone. The iterator blocks, and ends after any error.
///
/// ```no_run
/// # use jinni_video::*;
/// # fn main() -> Result<(), Error> {
/// let format = Format::new(352, 288, Ratio::new(25, 1));
/// let greys = (0..=255).map(|grey| Frame::new(&format, vec![grey; format.frame_bytes()]));
/// let grid = jinni::Grid::connect_blocking()?;
/// let mut stream = Vec::new();
/// for chunk in encode(&grid, format, Settings::new(Codec::Mpeg2), greys)? {
///     stream.extend_from_slice(&chunk?.bytes);
/// }
/// # Ok(()) }
/// ```
pub fn encode<I, F>(
    grid: &Grid,
    format: Format,
    settings: Settings,
    frames: I,
) -> Result<impl Iterator<Item = Result<Chunk, Error>> + use<I, F>, Error>
where
    I: IntoIterator<Item = Result<F, Error>>,
    F: Into<Input>,
{
    let encoder = Encoder::new(format, settings)?;
    let (failures, failure) = mpsc::sync_channel(1);
    let task_frames = task_frames(&encoder);
    let window =
        (grid.slots() + 2).min(MOST_BYTES_OUT / (task_frames * format.frame_bytes())).max(2);
    let cutter = Cutter {
        inputs: frames.into_iter().map(|frame| frame.map(Into::into)).fuse(),
        waiting: Vec::new(),
        format,
        settings,
        task_frames,
        // Room for the tasks that are out, and for the frames that wait behind them.
        spool: grid.is_embedded().then(|| Spool::new((window + 1) * task_frames)).flatten(),
        shares_files: grid.is_embedded(),
        next: 0,
        failures,
    };
    let (mut paced, mut map) = (None, None);
    if grid.is_embedded() {
        paced = Some(Paced {
            grid: grid.clone(),
            cutter,
            is_read: false,
            window,
            out: VecDeque::new(),
        });
    } else {
        map = Some(grid.map(cutter.fuse()).blocking());
    }
    let mut running = Some(paced.into_iter().flatten().chain(map.into_iter().flatten()));
    Ok(std::iter::from_fn(move || {
        // Bad input is reported at once, and not after all that came before it is coded.
        let next = match failure.try_recv() {
            Ok(error) => Some(Err(error)),
            Err(_) => match running.as_mut()?.next() {
                Some(result) => Some(result.map_err(Error::from)),
                None => failure.try_recv().ok().map(Err),
            },
        };
        if !matches!(next, Some(Ok(_))) {
            running = None;
            failure.try_iter().for_each(drop);
        }
        next.or_else(|| Some(Ok(encoder.end())))
    }))
}

/// Whole groups. It must not depend on the grid, since a bit rate's passes span one task.
fn task_frames(encoder: &Encoder) -> usize {
    let (format, gop) = (encoder.format(), encoder.gop() as usize);
    let mut frames = (LEAST_TASK_BYTES / format.frame_bytes()).min(1024);
    if let Rate::Bitrate(_) = encoder.settings().rate {
        let window = (RATE_WINDOW.0 * format.frame_rate.value()) as usize;
        frames =
            frames.max(window.saturating_sub(gop / 2).min(RATE_WINDOW.1 / format.frame_bytes()));
    }
    frames.max(1).next_multiple_of(gop)
}

/// Cuts the input into tasks.
struct Cutter<I> {
    inputs: Fuse<I>,
    /// Read, and not yet in a task.
    waiting: Vec<Input>,
    format: Format,
    settings: Settings,
    task_frames: usize,
    shares_files: bool,
    spool: Option<Spool>,
    next: u64,
    /// Takes the one error that ends the input.
    failures: SyncSender<Error>,
}

impl<I: Iterator<Item = Result<Input, Error>>> Cutter<I> {
    fn cut(&mut self) -> Result<Option<Groups>, Error> {
        let Self { format, settings, next: first, .. } = *self;
        // A few frames at the end could not pay for their intra picture out of their own bits, so
        // they join the task before.
        let spare =
            if matches!(settings.rate, Rate::Bitrate(_)) { self.task_frames / 2 } else { 0 };
        let wanted = self.task_frames + spare;
        for input in self.inputs.by_ref().take(wanted - self.waiting.len()) {
            self.waiting.push(match input? {
                Input::Frame(frame) => {
                    let frame = Frame::new(&format, frame.bytes().clone())?;
                    match &mut self.spool {
                        Some(spool) => spool.put(frame),
                        None => frame.into(),
                    }
                }
                stored => stored,
            });
        }
        let count = if self.waiting.len() < wanted { self.waiting.len() } else { self.task_frames };
        self.next += count as u64;
        let mut sources = Vec::new();
        for input in self.waiting.drain(..count) {
            let (path, offset) = match input {
                Input::Frame(frame) => {
                    sources.push(Source::Sent(frame));
                    continue;
                }
                Input::Stored { path, offset } => (path, offset),
            };
            match sources.last_mut() {
                Some(Source::Stored(last, offsets)) if last.as_os_str() == path.as_os_str() => {
                    offsets.push(offset);
                }
                // Serde has no way to send a path that is not Unicode.
                _ if self.shares_files && path.to_str().is_some() => {
                    sources.push(Source::Stored(path.to_path_buf(), vec![offset]));
                }
                _ => sources.push(Source::Sent(stored::read(&format, &path, offset)?)),
            }
        }
        match self.next {
            0 => Err(Error::NoFrames),
            _ => Ok((!sources.is_empty()).then_some(Groups { format, settings, first, sources })),
        }
    }
}

impl<I: Iterator<Item = Result<Input, Error>>> Iterator for Cutter<I> {
    type Item = Groups;

    fn next(&mut self) -> Option<Groups> {
        self.cut().unwrap_or_else(|error| {
            // It fails only if nobody is left to tell.
            let _ = self.failures.try_send(error);
            None
        })
    }
}

/// Results in order, as from a map, but with a fixed number of tasks out. A map would see only that
/// the tasks are small, and read on over spooled frames that are still needed.
struct Paced<I> {
    grid: Grid,
    cutter: Cutter<I>,
    is_read: bool,
    window: usize,
    out: VecDeque<TaskHandle<Groups>>,
}

impl<I: Iterator<Item = Result<Input, Error>>> Iterator for Paced<I> {
    type Item = Result<Chunk, jinni::Error>;

    fn next(&mut self) -> Option<Self::Item> {
        while !self.is_read && self.out.len() < self.window {
            match self.cutter.next() {
                Some(task) => self.out.push_back(self.grid.submit(task)),
                None => self.is_read = true,
            }
        }
        self.out.pop_front().map(TaskHandle::wait)
    }
}

impl<I> Drop for Paced<I> {
    fn drop(&mut self) {
        self.out.iter().for_each(TaskHandle::cancel);
    }
}

#[derive(Serialize, Deserialize)]
enum Source {
    Sent(Frame),
    Stored(PathBuf, Vec<u64>),
}

#[derive(Serialize, Deserialize)]
struct Groups {
    format: Format,
    settings: Settings,
    first: u64,
    sources: Vec<Source>,
}

thread_local! {
    /// Kept for the next task, since first touching a reference costs as much as coding it.
    static SEQUENCE: RefCell<Option<Sequence>> = const { RefCell::new(None) };
}

#[jinni::task]
impl Task for Groups {
    type Output = Chunk;

    async fn execute(self, _: TaskContext) -> TaskResult<Chunk> {
        let Self { format, settings, first, sources } = self;
        let mut frames = Vec::new();
        for source in sources {
            match source {
                Source::Sent(frame) => frames.push(frame),
                Source::Stored(path, offsets) => {
                    frames.extend(stored::map(&format, &path, &offsets)?)
                }
            }
        }
        let mut sequence = match SEQUENCE.take() {
            Some(sequence) if sequence.is_for(&format, &settings) => sequence,
            _ => Sequence::new(format, settings)?,
        };
        let chunk = sequence.encode(first, frames);
        SEQUENCE.set(Some(sequence));
        Ok(chunk)
    }
}
