//! A runner's process: starting it, carrying its frames and output, and seeing it end.

use std::{
    convert::Infallible,
    env,
    ffi::OsStr,
    io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::net::UnixStream as StdUnixStream,
    },
    path::Path,
    process::{ExitStatus, Stdio},
    sync::Arc,
    time::Duration,
};

use bytes::{Bytes, BytesMut};
use futures::StreamExt;
use jinni_net::{Outgoing, Tunnel};
use jinni_proto::v1::{FromRunner, ToRunner, from_runner};
use rustix::{
    io::ioctl_fionread,
    process::{Pid, Signal, getpriority_process, kill_process, setpriority_process},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, Interest},
    net::{
        UnixStream,
        unix::{OwnedReadHalf, OwnedWriteHalf, pipe},
    },
    process::{Child, Command},
    sync::{mpsc, oneshot},
    time::timeout,
};

use crate::{
    Turnstile,
    confine::{Bounds, Cell},
    family,
    gpus::Gpus,
    host::{Event, RunnerId},
    lane::Code,
    wire,
};

/// All that a task sees of the host's environment. The host's token, above all, is not here.
const INHERITED: [&str; 10] = [
    "HOME",
    "LANG",
    "LC_ALL",
    "LD_LIBRARY_PATH",
    "LOGNAME",
    "PATH",
    "RUST_BACKTRACE",
    "TMPDIR",
    "TZ",
    "USER",
];
/// Libraries must start a thread for each reserved core, not for each of the machine's.
const THREAD_COUNTS: [&str; 2] = ["RAYON_NUM_THREADS", "OMP_NUM_THREADS"];
const READ_BYTES: usize = 16 << 10;
const READABLE: Interest = Interest::READABLE;
/// Between the end of a runner's socket and of its process.
const EXIT_PATIENCE: Duration = Duration::from_secs(1);

/// What a runner's process tells the host.
pub(crate) enum Report {
    Frame(from_runner::Frame),
    /// Written while the task with `ticket` ran.
    Output {
        ticket: Option<u64>,
        stderr: bool,
        data: Bytes,
    },
    /// Follows output of any kind. No more is read until the sender is dropped.
    Pause(oneshot::Sender<()>),
    Exited(io::Result<ExitStatus>),
}

/// A started runner.
pub(crate) struct Process {
    runner: Doomed,
    socket: UnixStream,
    /// Standard output, then standard error.
    pipes: [pipe::Receiver; 2],
    turnstile: Arc<Turnstile>,
}

/// Ends a runner together with whatever its tasks started.
struct Doomed {
    child: Child,
    id: Pid,
    /// A guest's leave to start processes.
    leave: Option<Arc<()>>,
}

impl Doomed {
    fn kill(&mut self) {
        self.leave = None;
        // It goes last, since orphans are found through it. An error means that it is gone already.
        if self.child.id().is_some() {
            let _ = kill_process(self.id, Signal::STOP);
        }
        family::kill_descendants(self.id);
        let _ = self.child.start_kill();
    }
}

impl Drop for Doomed {
    fn drop(&mut self) {
        // Once it has been waited for, its id may be another process's.
        if self.child.id().is_some() {
            self.kill();
        }
    }
}

impl Process {
    /// With `bounds`, it is confined to those.
    pub fn spawn(
        executable: &Path,
        code: Code,
        gpus: &Gpus,
        folder: &Path,
        turnstile: Arc<Turnstile>,
        tunnel: &Tunnel,
        bounds: Option<Bounds<'_>>,
    ) -> io::Result<Self> {
        let (ours, theirs) = StdUnixStream::pair()?;
        wire::send_gear(&ours, &turnstile, tunnel)?;
        ours.set_nonblocking(true)?;
        let socket = UnixStream::from_std(ours)?;
        let (stdout, stdout_writer) = output_pipe()?;
        let (stderr, stderr_writer) = output_pipe()?;
        let is_inherited = |name: &OsStr| INHERITED.iter().any(|it| name == *it);
        let mut command = Command::new(executable);
        command
            .arg0("jinni-runner")
            .env_clear()
            .envs(env::vars_os().filter(|(name, _)| is_inherited(name)))
            .envs(THREAD_COUNTS.map(|name| (name, code.cores.to_string())))
            .envs(gpus.environment())
            .env(
                wire::RUNNER_VARIABLE,
                if code.test_harness { wire::BEFORE_MAIN } else { wire::IN_MAIN },
            )
            .current_dir(folder)
            .stdin(OwnedFd::from(theirs))
            .stdout(stdout_writer)
            .stderr(stderr_writer);
        let cell = bounds.map(|bounds| Cell::around(&mut command, &bounds)).transpose()?;
        let child = command.spawn()?;
        drop(command);
        let id = child.id().and_then(|id| Pid::from_raw(id as i32));
        let id = id.ok_or_else(|| io::Error::other("the runner has no process id"))?;
        // It starts no thread before its first frame. This fails only if it has died already,
        // which the host hears of.
        let _ = setpriority_process(
            Some(id),
            wire::NICENESS.max(getpriority_process(None).unwrap_or(0)),
        );
        let mut runner = Doomed { child, id, leave: None };
        runner.leave = cell.map(|cell| cell.guard(id)).transpose()?;
        Ok(Self { runner, socket, pipes: [stdout, stderr], turnstile })
    }

    pub fn id(&self) -> Pid {
        self.runner.id
    }

    /// Carries frames and output until the process ends, or until `dismissed` resolves.
    pub async fn run(
        self,
        outgoing: Outgoing<ToRunner>,
        dismissed: impl Future,
        reporter: Reporter,
    ) {
        let Self { mut runner, socket, pipes, turnstile } = self;
        // The writer stays open until the runner is dead, or it would take its host for dead.
        let (socket, mut writer) = socket.into_split();
        let mut reader = Reader { socket, pipes, turnstile, reporter, frames: BytesMut::new() };
        tokio::select! {
            biased;
            never = write_frames(outgoing, &mut writer) => match never {},
            // The socket closes a moment before a dying process can be waited for.
            _ = reader.follow() => drop(timeout(EXIT_PATIENCE, runner.child.wait()).await),
            _ = runner.child.wait() => {}
            _ = dismissed => {}
        }
        runner.kill();
        let status = runner.child.wait().await;
        // A reader that fails has nothing more to report, and the exit says the rest.
        let _ = reader.drain().await;
        let _ = reader.reporter.report(Report::Exited(status)).await;
    }
}

fn output_pipe() -> io::Result<(pipe::Receiver, Stdio)> {
    let (reader, writer) = io::pipe()?;
    Ok((pipe::Receiver::from_owned_fd(reader.into())?, writer.into()))
}

async fn write_frames(mut outgoing: Outgoing<ToRunner>, socket: &mut OwnedWriteHalf) -> Infallible {
    let mut buffer = Vec::new();
    while let Some(frame) = outgoing.next().await {
        buffer.clear();
        wire::encode(&frame, &mut buffer);
        if socket.write_all(&buffer).await.is_err() {
            break;
        }
    }
    // The reader finds out why.
    std::future::pending().await
}

/// Where one runner's reports go.
pub(crate) struct Reporter {
    pub runner: RunnerId,
    pub events: mpsc::Sender<Event>,
}

impl Reporter {
    async fn report(&self, report: Report) -> io::Result<()> {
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

struct Reader {
    socket: OwnedReadHalf,
    pipes: [pipe::Receiver; 2],
    turnstile: Arc<Turnstile>,
    reporter: Reporter,
    frames: BytesMut,
}

impl Reader {
    /// Reports frames and output in order, until the socket ends. Safe to cancel.
    async fn follow(&mut self) -> io::Result<()> {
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
    async fn drain(&mut self) -> io::Result<()> {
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
            let Some(FromRunner { frame }) = wire::decode(&mut self.frames)? else {
                return Ok(had_output);
            };
            if let Some(frame) = frame {
                had_output |= matches!(frame, from_runner::Frame::Output(_));
                permit.send(Event::FromRunner(self.reporter.runner, Report::Frame(frame)));
            }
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
