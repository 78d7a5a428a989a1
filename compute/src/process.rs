//! A runner's process: starting it, sending it frames, and seeing it end.

use std::{
    convert::Infallible,
    env,
    ffi::OsStr,
    io,
    os::{fd::OwnedFd, unix::net::UnixStream as StdUnixStream},
    path::Path,
    process::Stdio,
    sync::Arc,
    time::Duration,
};

use futures::StreamExt;
use jinni_net::{Outgoing, Tunnel};
use jinni_proto::v1::ToRunner;
use rustix::process::{Pid, Signal, getpriority_process, kill_process, setpriority_process};
use tokio::{
    io::AsyncWriteExt,
    net::{
        UnixStream,
        unix::{OwnedWriteHalf, pipe},
    },
    process::{Child, Command},
    time::timeout,
};

use crate::{
    Turnstile,
    confine::{Bounds, Cell},
    dock::Dock,
    family,
    gpus::Gpus,
    lane::Code,
    reader::{Reader, Report, Reporter},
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
/// Between the end of a runner's socket and of its process.
const EXIT_PATIENCE: Duration = Duration::from_secs(1);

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
    /// It starts in `folder`, which is in its own. With `bounds`, it is confined to those.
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
            .envs(folder.parent().filter(|_| code.is_command).map(|own| (family::MARK, own)))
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
        dock: Dock,
    ) {
        let Self { mut runner, socket, pipes, turnstile } = self;
        // The writer stays open until the runner is dead, or it would take its host for dead.
        let (socket, mut writer) = socket.into_split();
        let mut reader = Reader::new(socket, pipes, turnstile, reporter, dock);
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
