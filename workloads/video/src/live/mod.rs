//! Live encoding: the members of a group share the macroblocks of every picture.
//!
//! The owner sends each member the source rows of its bands. The member returns their bits, and for
//! an I or P picture a *journal*, from which anyone can rebuild those
//! bands. The owner sends the journals once round the group, so every member has every reference
//! and can be given any band of any picture.

mod crew;
mod delays;
mod ledger;
mod member;
mod shares;

use std::{thread, time::Instant};

use jinni::{Bytes, Grid};
use tokio::sync::mpsc;

pub use self::delays::Delays;
use self::{crew::Crew, ledger::Ledger};
use crate::{Encoder, Format, Frame, JobError, Progress, Settings, Stats, job::block_on};

/// Losses in a row with no picture between them, at which the fault is taken to be no host's.
const MOST_LOSSES: usize = 4;

/// How to spread a live stream.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Live {
    /// How many hosts to wait for. `None` takes those that are free, up to one for each band.
    pub hosts: Option<usize>,
    /// Codes frames on their way to the hosts as intra pictures with this quantiser, from 1 to 31.
    /// That loses detail, which the stream then lacks too.
    pub lossy_transit: Option<u8>,
    /// Sends each host its own copy of every reference, which shows what group send saves.
    pub no_group_send: bool,
}

/// The totals of a live stream.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct LiveReport {
    /// The stream, measured against the frames as the hosts got them.
    pub stats: Stats,
    /// Those frames, measured against the source. It is empty without lossy transit.
    pub transit: Stats,
    /// From reading each frame to handing over its picture.
    pub delays: Delays,
}

impl Live {
    pub(crate) fn check(&self) -> Result<(), JobError> {
        let refuse = |message: &str| Err(JobError::Options(message.into()));
        match self {
            Self { hosts: Some(0), .. } => refuse("a live stream needs at least one host"),
            Self { lossy_transit: Some(0 | 32..), .. } => {
                refuse("the quantiser for transit must be from 1 to 31")
            }
            _ => Ok(()),
        }
    }

    /// Encodes frames as they come, and hands each picture to `write` as soon as it is coded.
    ///
    /// The bytes depend on the frames, the settings and `lossy_transit` alone. If a host is lost,
    /// the others take over. This blocks, and must not be called from async code.
    pub fn encode(
        &self,
        grid: &Grid,
        (format, settings): (Format, Settings),
        frames: impl Iterator<Item = Result<Frame, JobError>> + Send + 'static,
        mut write: impl FnMut(&Bytes) -> Result<(), JobError>,
        mut tell: impl FnMut(Progress),
    ) -> Result<LiveReport, JobError> {
        self.check()?;
        let mut ledger = Ledger::new(Encoder::new(format, settings)?);
        block_on(async {
            let mut input = Input::new(frames);
            let (mut lost, mut written, mut news) = (Vec::new(), 0, String::from("encoding live"));
            loop {
                let mut crew = Crew::hire(grid, self, &ledger, &lost).await?;
                let served = async {
                    crew.greet().await?;
                    tell(Progress::Note(format!("{news} on {}", crew.names())));
                    input.start();
                    serve(&mut crew, &mut ledger, &mut input, &mut write, &mut tell).await
                };
                let Err(error) = served.await else { break };
                if written < ledger.report.stats.frames {
                    (lost, written) = (Vec::new(), ledger.report.stats.frames);
                }
                match crew.culprit(&error) {
                    Some(host) if lost.len() < MOST_LOSSES => lost.push(host),
                    _ => return Err(error),
                }
                news = format!("{error}; continuing");
                ledger.recall();
            }
            input.failure.map_or(Ok(()), Err)?;
            write(&ledger.end()?)?;
            Ok(ledger.report)
        })
    }
}

/// Frames, each with the time at which it was read.
struct Input {
    reader: Option<Box<dyn FnOnce() + Send>>,
    frames: mpsc::Receiver<(Result<Frame, JobError>, Instant)>,
    has_ended: bool,
    /// Reported once the frames before it are out.
    failure: Option<JobError>,
}

impl Input {
    fn new(frames: impl Iterator<Item = Result<Frame, JobError>> + Send + 'static) -> Self {
        let (sender, receiver) = mpsc::channel(1);
        let mut timed = frames.map(|frame| (frame, Instant::now()));
        let reader = Box::new(move || _ = timed.all(|it| sender.blocking_send(it).is_ok()));
        Self { reader: Some(reader), frames: receiver, has_ended: false, failure: None }
    }

    /// The thread is never joined, since it may be blocked on a pipe.
    fn start(&mut self) {
        self.reader.take().map(thread::spawn);
    }
}

/// Returns when the input has ended and every picture is out, or when the group breaks.
async fn serve(
    crew: &mut Crew,
    ledger: &mut Ledger,
    input: &mut Input,
    write: &mut impl FnMut(&Bytes) -> Result<(), JobError>,
    tell: &mut impl FnMut(Progress),
) -> Result<(), JobError> {
    loop {
        // References go first, since work that is already with the members waits for them.
        while let Some(update) = ledger.next_update() {
            crew.share(update).await?;
        }
        while let Some(picture) = ledger.next_output() {
            write(&picture)?;
            tell(Progress::Frames(ledger.report.stats.frames));
        }
        while let Some(flight) = ledger.next_to_send() {
            crew.assign(flight).await?;
        }
        if input.has_ended && ledger.is_idle() {
            return Ok(());
        }
        tokio::select! {
            biased;
            done = crew.next_done() => ledger.receive(done?),
            next = input.frames.recv(), if !input.has_ended && ledger.wants_frame() => match next {
                Some((Ok(frame), read_at)) => ledger.push(frame, read_at)?,
                end => {
                    (input.has_ended, input.failure) = (true, end.and_then(|(it, _)| it.err()));
                    ledger.flush();
                }
            },
        }
    }
}
