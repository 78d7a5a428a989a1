//! Reads a runner's frames and output, and reports them to the host in order.

use std::{io, os::fd::AsFd, process::ExitStatus, sync::Arc};

use bytes::{Bytes, BytesMut};
use jinni_proto::v1::{FromRunner, Results, from_runner};
use rustix::io::ioctl_fionread;
use tokio::{
    io::{AsyncReadExt, Interest},
    net::unix::{OwnedReadHalf, pipe},
    sync::{mpsc, oneshot},
    task::{JoinHandle, spawn_blocking},
};

use crate::{
    Turnstile,
    dock::Dock,
    host::{Event, RunnerId},
    wire,
};

const READ_BYTES: usize = 16 << 10;
const READABLE: Interest = Interest::READABLE;

/// What a runner's process tells the host.
pub(crate) enum Report {
    Frame(from_runner::Frame),
    /// Written while the task with `ticket` ran.
    Output {
        ticket: Option<u64>,
        stderr: bool,
        data: Bytes,
    },
    /// Its task has ended, and the result will follow once its files are copied.
    Copying,
    /// Follows output of any kind. No more is read until the sender is dropped.
    Pause(oneshot::Sender<()>),
    Exited(io::Result<ExitStatus>),
}

/// Where one runner's reports go.
pub(crate) struct Reporter {
    pub runner: RunnerId,
    pub events: mpsc::Sender<Event>,
}

impl Reporter {
    pub async fn report(&self, report: Report) -> io::Result<()> {
        self.reserve().await?.send(Event::FromRunner(self.runner, report));
        Ok(())
    }

    async fn await_credit(&self) -> io::Result<()> {
        let (resume, resumed) = oneshot::channel();
        self.report(Report::Pause(resume)).await?;
        let _ = resumed.await;
        Ok(())
    }

    /// Taken before reading, so that nothing is lost if the reader is cancelled.
    async fn reserve(&self) -> io::Result<mpsc::Permit<'_, Event>> {
        self.events.reserve().await.map_err(|_| io::Error::other("the host has stopped"))
    }
}

pub(crate) struct Reader {
    socket: OwnedReadHalf,
    pipes: [pipe::Receiver; 2],
    turnstile: Arc<Turnstile>,
    pub reporter: Reporter,
    dock: Dock,
    frames: BytesMut,
    /// Results whose files are being copied. Later frames wait behind them.
    copying: Option<JoinHandle<Results>>,
}

impl Reader {
    /// `pipes` are standard output, then standard error.
    pub fn new(
        socket: OwnedReadHalf,
        pipes: [pipe::Receiver; 2],
        turnstile: Arc<Turnstile>,
        reporter: Reporter,
        dock: Dock,
    ) -> Self {
        Self { socket, pipes, turnstile, reporter, dock, frames: BytesMut::new(), copying: None }
    }

    /// Reports frames and output in order, until the socket ends. Safe to cancel.
    pub async fn follow(&mut self) -> io::Result<()> {
        let mut open = [true; 2];
        loop {
            self.frames.reserve(READ_BYTES);
            let (index, ready) = tokio::select! {
                biased;
                count = self.socket.read_buf(&mut self.frames) => {
                    if count? == 0 {
                        return Ok(());
                    }
                    if self.report_frames().await? {
                        self.reporter.await_credit().await?;
                    }
                    continue;
                }
                ready = self.pipes[0].ready(READABLE), if open[0] => (0, ready?),
                ready = self.pipes[1].ready(READABLE), if open[1] => (1, ready?),
            };
            if self.report_output(index).await? {
                self.reporter.await_credit().await?;
            } else {
                open[index] = !ready.is_read_closed();
            }
        }
    }

    /// Reports what a dead runner left behind. The reactor may not have noticed it yet.
    pub async fn drain(&mut self) -> io::Result<()> {
        self.report_output(0).await?;
        self.report_output(1).await?;
        self.frames.extend_from_slice(&read_waiting(self.socket.as_ref(), || ())?.0);
        self.report_frames().await.map(drop)
    }

    /// Returns whether any of them was output.
    async fn report_frames(&mut self) -> io::Result<bool> {
        let mut had_output = false;
        loop {
            let permit = self.reporter.reserve().await?;
            let frame = if let Some(copying) = &mut self.copying {
                let copied = copying.await;
                self.copying = None;
                from_runner::Frame::Results(copied?)
            } else {
                match wire::decode::<FromRunner>(&mut self.frames)?.map(|it| it.frame) {
                    None => return Ok(had_output),
                    Some(None) => continue,
                    Some(Some(from_runner::Frame::Results(mut results)))
                        if self.dock.must_copy(&results) =>
                    {
                        let dock = self.dock.clone();
                        self.copying = Some(spawn_blocking(move || {
                            dock.copy(&mut results);
                            results
                        }));
                        permit.send(Event::FromRunner(self.reporter.runner, Report::Copying));
                        continue;
                    }
                    Some(Some(frame)) => frame,
                }
            };
            had_output |= matches!(frame, from_runner::Frame::Output(_));
            permit.send(Event::FromRunner(self.reporter.runner, Report::Frame(frame)));
        }
    }

    /// Returns whether there was any.
    async fn report_output(&self, index: usize) -> io::Result<bool> {
        let permit = self.reporter.reserve().await?;
        let pipe = &self.pipes[index];
        // A runner starts no task while output is unread, so the ticket is its writer's.
        let (data, ticket) = read_waiting(pipe, || self.turnstile.current())?;
        if data.is_empty() {
            // Clears the reactor's readiness, unless more has come since.
            let _ = pipe.try_io(|| match ioctl_fionread(pipe)? {
                0 => Err(io::ErrorKind::WouldBlock.into()),
                _ => Ok(()),
            });
            return Ok(false);
        }
        let output = Report::Output { ticket, stderr: index == 1, data: data.into() };
        permit.send(Event::FromRunner(self.reporter.runner, output));
        Ok(true)
    }
}

/// Reads the bytes that are waiting now, calling `meanwhile` before it takes them.
fn read_waiting<T>(source: impl AsFd, meanwhile: impl FnOnce() -> T) -> io::Result<(Vec<u8>, T)> {
    let mut data = vec![0; ioctl_fionread(&source)? as usize];
    let noted = meanwhile();
    if !data.is_empty() {
        let count = rustix::io::read(source, &mut data)?;
        data.truncate(count);
    }
    Ok((data, noted))
}
