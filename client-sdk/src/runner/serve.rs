//! A runner's main loop: read tasks from the host, run them one at a time, and answer.

use std::{
    any::Any,
    cell::Cell,
    convert::Infallible,
    ffi::OsStr,
    fs::{self, File},
    io::{self, Read},
    os::{
        fd::AsFd,
        unix::{ffi::OsStrExt, net::UnixStream},
    },
    panic::{self, AssertUnwindSafe},
    path::PathBuf,
    pin::pin,
    thread,
    time::Instant,
};

use bytes::BytesMut;
use futures::FutureExt;
use jinni_compute::wire;
use jinni_proto::{
    limits,
    v1::{Outcome, Task, ToRunner, failure::Cause, to_runner::Frame},
};
use rustc_hash::FxHashMap;
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::ioctl_fionread,
    process::{Signal, getpid, kill_process},
};

use super::{
    Station,
    executor::{self, Bell},
    fence,
    luggage::Luggage,
    os,
    reporter::Reporter,
};
use crate::{
    Blob, TaskContext,
    blob::{Handles, Packed},
    client::Encoder,
    command::Executor,
    group,
    registry::{Registration, TASKS},
};

const READ_BYTES: usize = 64 << 10;
const AUTOGROUP_RETRY: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };

thread_local! {
    static PANIC_LOCATION: Cell<Option<String>> = const { Cell::new(None) };
}

pub(super) fn serve() -> io::Result<Infallible> {
    os::prepare();
    // A guest's runner is started in a session of its own, and can make no other.
    if !jinni_compute::leads_session(getpid()) {
        rustix::process::setsid()?;
    }
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    let gear = wire::receive_gear(&socket)?;
    let mut inbox = Inbox { socket, buffer: BytesMut::new(), chunk: vec![0; READ_BYTES] };
    let Some(Frame::Setup(setup)) = inbox.next()? else {
        return Err(io::Error::other("the host sent no set-up"));
    };
    die_with_host(inbox.socket.try_clone()?, path(&setup.leftovers))?;
    // Timers and sockets are driven apart from the task, so that they work while it blocks.
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    crate::warm::set_up(&runtime)?;
    let _inside = runtime.enter();
    let station = Station::start(setup, gear, Reporter::start(inbox.socket.try_clone()?))?;
    executor::claim_thread(station);
    let mut worker = Worker::new(station);
    let bell = Bell::new(station, None);
    let waker = bell.clone().into();

    let mut tickets = 0..;
    loop {
        let batch = match inbox.next()? {
            Some(Frame::Tasks(batch)) => batch,
            Some(Frame::Lane(lane)) => {
                worker.is_listened = lane.policy.as_ref().is_some_and(|policy| policy.listened);
                worker.is_member = lane.policy.as_ref().is_some_and(|it| !it.context.is_empty());
                if let Some(policy) = lane.policy.as_deref().filter(|policy| policy.command) {
                    if worker.commands.is_none() {
                        fence::watch(&station.turnstile)?;
                        station.reporter.expect_commands();
                        worker.commands = Some(Executor::new(station)?);
                    }
                    worker.commands.iter_mut().for_each(|it| it.begin_lane(policy.clone()));
                }
                *station.lane.lock() = lane;
                continue;
            }
            _ => continue,
        };
        station.set_working(true);
        let mut started = Instant::now();
        for (task, ticket) in batch.tasks.into_iter().zip(&mut tickets) {
            if station.turnstile.enter(ticket) {
                let outcome = executor::drive(&bell, &waker, pin!(worker.execute(task)));
                let ended = Instant::now();
                station.reporter.add(outcome, ended - std::mem::replace(&mut started, ended));
            }
        }
        station.set_working(false);
        if worker.commands.is_none() || !inbox.has_more() {
            station.reporter.flush();
        }
    }
}

struct Inbox {
    socket: UnixStream,
    buffer: BytesMut,
    chunk: Vec<u8>,
}

impl Inbox {
    fn has_more(&self) -> bool {
        !self.buffer.is_empty() || ioctl_fionread(&self.socket).is_ok_and(|bytes| bytes > 0)
    }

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

struct Worker {
    station: &'static Station,
    /// `None` where two types have one name.
    tasks: FxHashMap<u64, Option<&'static Registration>>,
    is_listened: bool,
    is_member: bool,
    encoder: Encoder,
    luggage: Luggage,
    /// Present in a runner of commands.
    commands: Option<Executor>,
}

impl Worker {
    fn new(station: &'static Station) -> Self {
        let mut tasks = FxHashMap::default();
        for task in TASKS {
            tasks.entry(task.kind()).and_modify(|it| *it = None).or_insert(Some(*task));
        }
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            PANIC_LOCATION.set(info.location().map(ToString::to_string));
            report(info);
        }));
        Self {
            station,
            tasks,
            is_listened: false,
            is_member: false,
            encoder: Encoder::default(),
            luggage: Luggage::new(&station.setup),
            commands: None,
        }
    }

    async fn execute(&mut self, task: Task) -> Outcome {
        let id = task.id;
        if let Some(commands) = &mut self.commands {
            self.is_listened.then(|| self.station.reporter.announce(id));
            let outcome = run_command(commands, &mut self.luggage, &mut self.encoder, task);
            return outcome.unwrap_or_else(|(cause, message)| Outcome::failed(id, cause, message));
        }
        self.station.begin(&task);
        let outcome = match self.is_member {
            true => Box::pin(group::attend(self.station, self.run(task))).await,
            false => self.run(task).await,
        };
        self.station.end();
        outcome.unwrap_or_else(|(cause, message)| Outcome::failed(id, cause, message))
    }

    async fn run(&mut self, task: Task) -> Result<Outcome, (Cause, String)> {
        let registration = self.find(task.kind).map_err(|it| (Cause::UnknownTask, it.into()))?;
        let failed = |what, cause: io::Error| (Cause::Encoding, format!("{what}: {cause}"));
        let id = task.id;
        let body = self.luggage.unpack(task).map_err(|cause| failed("it cannot be read", cause))?;
        let listened = Some(id).filter(|_| self.is_listened);
        listened.inspect(|task| self.station.reporter.announce(*task));
        let (context, given) =
            (TaskContext { station: self.station, listened }, body.handles.clone());
        let handles = attempt(registration, body, context, self.encoder.buffer()).await?;

        let bytes = self.encoder.take();
        if bytes.len() as u64 > limits::BLOB_BYTES {
            let message = format!("its output is over the limit of {} bytes", limits::BLOB_BYTES);
            return Err((Cause::Encoding, message));
        }
        let packed = self.luggage.pack(id, Packed { bytes, handles }, &given);
        packed.map_err(|cause| failed("its output cannot be stored", cause))
    }

    fn find(&self, kind: u64) -> Result<&'static Registration, &'static str> {
        match self.tasks.get(&kind) {
            Some(Some(registration)) => Ok(registration),
            Some(None) => Err("two task types in the program have this name; rename one"),
            None => Err("the program there has no such task; run the same build on every machine"),
        }
    }
}

fn run_command(
    commands: &mut Executor,
    luggage: &mut Luggage,
    encoder: &mut Encoder,
    task: Task,
) -> Result<Outcome, (Cause, String)> {
    let (id, failed) = (task.id, |cause: io::Error| (Cause::Encoding, cause.to_string()));
    let body = luggage.unpack(Task { handles: None, ..task }).map_err(failed)?.bytes;
    let left = commands.execute(id, body, encoder.buffer())?;
    let handles = Handles::from(left.into_iter().map(Blob::named).collect::<Vec<_>>());
    luggage
        .pack(id, Packed { bytes: encoder.take(), handles: handles.clone() }, &handles)
        .map_err(failed)
}

/// Runs a task, and appends its output to `buffer`.
pub(super) async fn attempt(
    task: &Registration,
    body: Packed,
    context: TaskContext,
    buffer: &mut Vec<u8>,
) -> Result<Handles, (Cause, String)> {
    let ended = AssertUnwindSafe((task.run)(body, context, buffer)).catch_unwind().await;
    ended.map_err(|payload| (Cause::Panic, describe_panic(&*payload)))?
}

fn describe_panic(payload: &(dyn Any + Send)) -> String {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    let text = text.or(payload.downcast_ref().copied()).unwrap_or("a panic with no message");
    match PANIC_LOCATION.take() {
        Some(location) => format!("{text} (at {location})"),
        None => text.to_owned(),
    }
}

pub(crate) fn path(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}
