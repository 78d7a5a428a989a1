//! A runner's main loop: read tasks from the host, run them one at a time, and answer.

use std::{
    any::Any,
    cell::Cell,
    convert::Infallible,
    ffi::OsStr,
    fs::{self, File},
    io::{self, Read, Write},
    os::{
        fd::{AsFd, OwnedFd},
        unix::{ffi::OsStrExt, net::UnixStream},
    },
    panic::{self, AssertUnwindSafe},
    path::PathBuf,
    thread,
    time::{Duration, Instant},
};

use bytes::BytesMut;
use futures::FutureExt;
use jinni_compute::wire;
use jinni_proto::{
    BlobId, limits,
    v1::{Outcome, RunnerSetup, Task, ToRunner, failure::Cause, to_runner::Frame},
};
use rustc_hash::FxHashMap;
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::ioctl_fionread,
    process::{Signal, getpid, kill_process},
};

use super::{os, results::ResultSender};
use crate::{
    TaskContext,
    client::Encoder,
    registry::{Registration, TASKS},
};

const READ_BYTES: usize = 64 << 10;
const AUTOGROUP_RETRY: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };
const OUTPUT_POLL: Duration = Duration::from_micros(20);

thread_local! {
    static PANIC_LOCATION: Cell<Option<String>> = const { Cell::new(None) };
}

pub(super) fn serve() -> io::Result<Infallible> {
    os::prepare();
    rustix::process::setsid()?;
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    let turnstile = wire::receive_turnstile(&socket)?;
    let mut inbox = Inbox { socket, buffer: BytesMut::new(), chunk: vec![0; READ_BYTES] };
    let Some(Frame::Setup(setup)) = inbox.next()? else {
        return Err(io::Error::other("the host sent no set-up"));
    };
    die_with_host(inbox.socket.try_clone()?, path(&setup.leftovers))?;
    let results = ResultSender::start(inbox.socket.try_clone()?)?;
    let mut executor = Executor::new(&setup)?;

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let mut tickets = 0..;
        loop {
            let Some(Frame::Tasks(batch)) = inbox.next()? else { continue };
            results.begin();
            let mut started = Instant::now();
            for (task, ticket) in batch.tasks.into_iter().zip(&mut tickets) {
                if turnstile.enter(ticket) {
                    let outcome = executor.execute(task).await;
                    let ended = Instant::now();
                    results.add(outcome, ended - std::mem::replace(&mut started, ended))?;
                }
            }
            results.end()?;
        }
    })
}

struct Inbox {
    socket: UnixStream,
    buffer: BytesMut,
    chunk: Vec<u8>,
}

impl Inbox {
    /// `None` is a later release's frame.
    fn next(&mut self) -> io::Result<Option<Frame>> {
        loop {
            if let Some(ToRunner { frame }) = wire::decode(&mut self.buffer)? {
                return Ok(frame);
            }
            match self.socket.read(&mut self.chunk) {
                Ok(count @ 1..) => self.buffer.extend_from_slice(&self.chunk[..count]),
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                // The host is gone, and the thread that watches for that is cleaning up.
                _ => thread::park(),
            }
        }
    }
}

/// Ends this process and its descendants when the host's end of the socket closes.
fn die_with_host(socket: UnixStream, leftovers: PathBuf) -> io::Result<()> {
    let watch = move || {
        let has_hung_up = |patience| {
            poll(&mut [PollFd::new(&socket, PollFlags::RDHUP)], patience)
                .is_ok_and(|ready| ready > 0)
        };
        while !lower_session_priority() && !has_hung_up(Some(&AUTOGROUP_RETRY)) {}
        while !has_hung_up(None) {}
        jinni_compute::kill_descendants(getpid());
        // An empty path names nothing, and other runners may be at it too.
        let _ = fs::remove_dir_all(leftovers);
        let _ = kill_process(getpid(), Signal::KILL);
    };
    thread::Builder::new().name("jinni-host".into()).spawn(watch).map(drop)
}

/// Where Linux shares the CPU among sessions first, a process's own niceness counts only within
/// its session. False if the kernel, which takes ten such changes a second, wants to be asked later.
fn lower_session_priority() -> bool {
    let written = fs::write("/proc/self/autogroup", wire::NICENESS.to_string());
    !written.is_err_and(|cause| cause.kind() == io::ErrorKind::WouldBlock)
}

struct Executor {
    /// `None` where two types have one name.
    tasks: FxHashMap<u64, Option<&'static Registration>>,
    context: TaskContext,
    blobs: PathBuf,
    results: PathBuf,
    encoder: Encoder,
    /// The pipes to the host, whatever a task does with its standard descriptors.
    pipes: [OwnedFd; 2],
}

impl Executor {
    fn new(setup: &RunnerSetup) -> io::Result<Self> {
        let mut tasks = FxHashMap::default();
        for task in TASKS {
            tasks.entry(task.kind()).and_modify(|it| *it = None).or_insert(Some(*task));
        }
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            PANIC_LOCATION.set(info.location().map(ToString::to_string));
            report(info);
        }));
        Ok(Self {
            tasks,
            context: TaskContext { host_name: setup.host_name.as_str().into() },
            blobs: path(&setup.blobs),
            results: path(&setup.results),
            encoder: Encoder::default(),
            pipes: [
                io::stdout().as_fd().try_clone_to_owned()?,
                io::stderr().as_fd().try_clone_to_owned()?,
            ],
        })
    }

    async fn execute(&mut self, task: Task) -> Outcome {
        let id = task.id;
        let outcome = self.run(task).await;
        self.hand_over_output();
        outcome.unwrap_or_else(|(cause, message)| Outcome::failed(id, cause, message))
    }

    async fn run(&mut self, task: Task) -> Result<Outcome, (Cause, String)> {
        let registration = self.find(task.kind).map_err(|it| (Cause::UnknownTask, it.into()))?;
        let failed = |what, cause: io::Error| (Cause::Encoding, format!("{what}: {cause}"));
        let body = match task.large_body {
            None => task.body,
            Some(blob) => BlobId::from_wire(Some(&blob))
                .map_err(io::Error::other)
                .and_then(|blob| os::map_file(&self.blobs.join(blob.to_string())))
                .map_err(|cause| failed("it cannot be read", cause))?,
        };
        let running = (registration.run)(body, self.context.clone(), self.encoder.buffer());
        let ended = AssertUnwindSafe(running).catch_unwind().await;
        ended.map_err(|payload| (Cause::Panic, describe_panic(&*payload)))??;

        let value = self.encoder.take();
        if value.len() <= limits::INLINE_BYTES {
            return Ok(Outcome { id: task.id, value, ..Outcome::default() });
        }
        if value.len() as u64 > limits::BLOB_BYTES {
            let message = format!("its output is over the limit of {} bytes", limits::BLOB_BYTES);
            return Err((Cause::Encoding, message));
        }
        let file = self.results.join(task.id.to_string());
        if let Err(cause) = fs::write(&file, &value) {
            let _ = fs::remove_file(file);
            return Err(failed("its output cannot be stored", cause));
        }
        let large_value = Some(Box::new(BlobId::of(&value).to_wire()));
        Ok(Outcome { id: task.id, large_value, ..Outcome::default() })
    }

    fn find(&self, kind: u64) -> Result<&'static Registration, &'static str> {
        match self.tasks.get(&kind) {
            Some(Some(registration)) => Ok(registration),
            Some(None) => Err("two task types in the program have this name; rename one"),
            None => Err("the program there has no such task; run the same build on every machine"),
        }
    }

    /// Waits until the host has read what the task wrote, so that it knows whose output that is.
    fn hand_over_output(&self) {
        let _ = io::stdout().flush();
        for pipe in &self.pipes {
            let mut pause = OUTPUT_POLL;
            while ioctl_fionread(pipe).is_ok_and(|unread| unread > 0) {
                thread::sleep(pause);
                pause = (pause * 2).min(256 * OUTPUT_POLL);
            }
        }
    }
}

fn describe_panic(payload: &(dyn Any + Send)) -> String {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    let text = text.or(payload.downcast_ref().copied()).unwrap_or("a panic with no message");
    match PANIC_LOCATION.take() {
        Some(location) => format!("{text} (at {location})"),
        None => text.to_owned(),
    }
}

fn path(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}
