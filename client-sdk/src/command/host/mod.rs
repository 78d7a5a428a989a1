//! A command on its host. A runner that has been given commands is given nothing else.

mod cargo;
mod launcher;
mod preview;
mod scratch;
mod setup;
mod spawn;
mod tripwire;
mod watch;

use std::{
    env, fs, io,
    path::{Path, PathBuf},
    time::{Duration, Instant, SystemTime},
};

use bytes::Bytes;
use jinni_proto::{
    BlobId,
    v1::{
        Command, CommandResult, Output, Policy, command_result::Trouble, failure::Cause,
        output::Kind,
    },
};
use prost::Message;
use rustix::process::{getpid, set_child_subreaper};

use self::{
    cargo::{Cargo, Dock, Spool},
    launcher::{Launcher, Order, SHELL},
    preview::Preview,
    scratch::Scratch,
    setup::Setups,
    watch::{Cut, Ending, Watcher},
};
use super::paths::{as_path, nanos_since_1970, shown};
use crate::runner::{Station, path};

const LAST_WORDS_BYTES: usize = 1024;
/// What a shell, `env` or the dynamic linker exits with when it lacks a program or a library.
const NOT_FOUND: u32 = 127;
/// A command that has run for longer has done work, and is not repeated for what it then lacks.
const QUICK: Duration = Duration::from_secs(5);
/// A host whose set-up has stalled must not hold its commands for ever.
const SETUP_LIMIT: Duration = Duration::from_secs(3600);

/// Why a command did not run.
enum Refusal {
    /// It may on another host.
    Unfit(String),
    Invalid(String),
}

impl Refusal {
    fn because(what: &'static str) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Unfit(format!("{what}: {cause}"))
    }
}

pub(crate) struct Executor {
    station: &'static Station,
    policy: Policy,
    scratch: Scratch,
    setups: Setups,
    dock: Dock,
    processes: Processes,
}

struct Processes {
    launcher: Launcher,
    watcher: Watcher,
}

impl Executor {
    pub fn new(station: &'static Station) -> io::Result<Self> {
        // Orphans then come here, even if they have left the session.
        set_child_subreaper(Some(getpid()))?;
        // When memory runs out, the kernel should kill a command and not the owner's programs.
        let _ = fs::write("/proc/self/oom_score_adj", "500");
        let setup = &station.setup;
        let folder = path(&setup.results);
        let disk = rustix::fs::statvfs(&folder)?;
        let reserve = setup.reserve_bytes.min(disk.f_blocks * disk.f_frsize / 20);
        Ok(Self {
            station,
            policy: Policy::default(),
            scratch: Scratch::new(env::current_dir()?, path(&setup.blobs)),
            setups: Setups::new(path(&setup.setups)),
            dock: Dock { folder, reserve },
            processes: Processes {
                launcher: Launcher::new(&setup.host_name),
                watcher: Watcher::new(),
            },
        })
    }

    pub fn begin_lane(&mut self, policy: Policy) {
        self.policy = policy;
        self.setups.begin_job();
        self.processes.launcher.forget_programs();
    }

    /// Appends the result to `buffer`, and returns the blobs that it has left for the host.
    pub fn execute(
        &mut self,
        id: u64,
        body: Bytes,
        buffer: &mut Vec<u8>,
    ) -> Result<Vec<BlobId>, (Cause, String)> {
        let command = Command::decode(body)
            .map_err(|cause| (Cause::Encoding, format!("it cannot be read: {cause}")))?;
        let ran = self.run(id, &command);
        self.scratch.clear();
        match ran {
            Ok((result, blobs)) => {
                result.encode(buffer).expect("a Vec grows as needed");
                Ok(blobs)
            }
            Err(Refusal::Unfit(reason)) => Err((Cause::Unfit, reason)),
            Err(Refusal::Invalid(reason)) => Err((Cause::Error, reason)),
        }
    }

    fn run(&mut self, id: u64, command: &Command) -> Result<(CommandResult, Vec<BlobId>), Refusal> {
        let setup = self.set_up(command)?;
        let folder = self.folder_for(command)?;
        let order = Order {
            words: &command.words,
            environment: &command.environment,
            folder: &folder,
            setup: setup.as_deref(),
            number: if command.number == 0 { id + 1 } else { command.number },
        };
        let (mut spools, mut has_printed) = (<[Spool; 2]>::default(), false);
        let Self { station, policy, dock, .. } = self;
        let timeout =
            (policy.timeout_nanos > 0).then(|| Duration::from_nanos(policy.timeout_nanos));
        let returns: Vec<_> =
            command.returns.iter().map(|it| folder.join(as_path(&it.path))).collect();
        let emit = |stream: usize, data: &[u8]| {
            let (kind, data) = ([Kind::Stdout, Kind::Stderr][stream].into(), data.to_vec().into());
            station.emit(Output { task: id, kind, data, ..Output::default() });
        };
        let mut preview = policy.previewed.then(|| Preview::new(Instant::now()));
        let mut result = self.processes.run(&order, timeout, &returns, |stream, data| {
            if let Some(preview) = &mut preview {
                preview.hear(stream, data);
                preview.send_if_due(Instant::now(), emit);
            }
            if data.is_empty() {
                return Ok(());
            }
            if !policy.listened {
                return spools[stream]
                    .write(data, dock)
                    .inspect_err(|_| spools[stream].cut_short());
            }
            has_printed |= stream == 0;
            emit(stream, data);
            Ok(())
        })?;
        [result.previewed_stdout, result.previewed_stderr] =
            preview.map_or([0; 2], |preview| preview.sent.map(|bytes| bytes as u64));
        result.host.clone_from(&station.setup.host_name);
        let is_repeatable = !policy.at_most_once && !has_printed && spools[0].is_empty();
        if let Some(lack) = lack(&result).filter(|_| is_repeatable) {
            return Err(Refusal::Unfit(lack));
        }

        let mut cargo = Cargo::new(dock, id);
        let unstored = |cause| Refusal::Invalid(format!("its output cannot be stored: {cause}"));
        let [stdout, stderr] = spools.map(|spool| cargo.load(spool).map_err(unstored));
        (result.stdout, result.stderr) = (stdout?, stderr?);
        if result.is_success() {
            match cargo.load_files(&folder, &command.returns, command.workdir.is_empty()) {
                Ok(files) => (result.files, result.last_words) = (files, Bytes::new()),
                Err(cause) => blame(&mut result, Trouble::NotReturned, cause.to_string()),
            }
            if command.returns.is_empty() && command.workdir.is_empty() {
                result.discarded = self.scratch.any_product(&folder, command).unwrap_or_default();
            }
        }
        Ok((result, cargo.deliver()))
    }

    fn folder_for(&mut self, command: &Command) -> Result<PathBuf, Refusal> {
        let workdir = as_path(&command.workdir);
        if command.workdir.is_empty() {
            let furnished = self.scratch.furnish(command);
            furnished
                .and_then(|folder| self.scratch.add_inputs(&folder, command).map(|()| folder))
                .map_err(Refusal::because("it cannot store the command's files"))
        } else if !command.inputs.is_empty() {
            Err(Refusal::Invalid("a command with a workdir cannot be sent input files".into()))
        } else if workdir.is_dir() {
            Ok(workdir.into())
        } else {
            Err(Refusal::Unfit(format!("it has no folder {}", shown(&command.workdir))))
        }
    }

    /// Returns `JINNI_SETUP`.
    fn set_up(&mut self, command: &Command) -> Result<Option<PathBuf>, Refusal> {
        let Some(base) = command.base.as_ref().filter(|base| !base.setup.is_empty()) else {
            return Ok(None);
        };
        let prepare = |setup: &Path| {
            let folder = self.scratch.furnish(command);
            let folder = folder.map_err(Refusal::because("it cannot store the base files"))?;
            let order = Order {
                words: &[SHELL.to_bytes().into(), "-c".into(), base.setup.clone()],
                environment: &command.environment,
                folder: &folder,
                setup: Some(setup),
                number: 0,
            };
            let ran = self.processes.run(&order, Some(SETUP_LIMIT), &[], |_, _| Ok(()));
            self.scratch.clear();
            let complaint = ran?.complaint();
            complaint.map_or(Ok(()), |it| Err(Refusal::Unfit(format!("its set-up failed: {it}"))))
        };
        self.setups.ensure(base, &self.policy.root, prepare).map(Some)
    }
}

impl Processes {
    fn run(
        &mut self,
        order: &Order<'_>,
        timeout: Option<Duration>,
        returns: &[PathBuf],
        mut hear: impl FnMut(usize, &[u8]) -> io::Result<()>,
    ) -> Result<CommandResult, Refusal> {
        self.watcher.prepare();
        let (started, clock, mut last_words) = (SystemTime::now(), Instant::now(), Vec::new());
        let ending =
            self.watcher.follow(self.launcher.launch(order)?, timeout, returns, |stream, data| {
                if stream == 1 {
                    last_words.extend(&data[data.len().saturating_sub(LAST_WORDS_BYTES)..]);
                    last_words.drain(..last_words.len().saturating_sub(LAST_WORDS_BYTES));
                }
                hear(stream, data)
            });
        let Ending { status, cut_short } = ending.map_err(|it| Refusal::Invalid(it.to_string()))?;
        let mut result = CommandResult {
            exit_code: status.exit_status().unwrap_or(0) as u32,
            signal: status.terminating_signal().unwrap_or(0) as u32,
            started: nanos_since_1970(started),
            runtime_nanos: clock.elapsed().as_nanos() as u64,
            last_words: last_words.into(),
            ..CommandResult::default()
        };
        let unawaited =
            |what| format!("it exited while a child was still {what}; have it wait for that");
        let (trouble, explanation) = match cut_short {
            None => return Ok(result),
            Some(Cut::TimedOut(limit)) => (Trouble::TimedOut, format!("timed out after {limit:?}")),
            Some(Cut::OutOfMemory) => (Trouble::OutOfMemory, "killed for lack of memory".into()),
            Some(Cut::LeftPrinting) => (Trouble::OutputLost, unawaited("printing")),
            Some(Cut::LeftWriting) => (Trouble::NotReturned, unawaited("using a file to return")),
            Some(Cut::Output(cause)) => {
                (Trouble::OutputLost, format!("killed, since its output cannot be kept: {cause}"))
            }
        };
        blame(&mut result, trouble, explanation);
        Ok(result)
    }
}

fn blame(result: &mut CommandResult, trouble: Trouble, explanation: String) {
    (result.trouble, result.explanation) = (trouble.into(), explanation);
}

/// What the host lacks, if the command has said at once, and said only, that something is missing.
fn lack(result: &CommandResult) -> Option<String> {
    let is_quick = Duration::from_nanos(result.runtime_nanos) < QUICK;
    let is_all = (1..LAST_WORDS_BYTES).contains(&result.last_words.len());
    let words = (result.exit_code == NOT_FOUND && is_quick && is_all)
        .then(|| String::from_utf8_lossy(&result.last_words))?;
    let is_lack = |line: &str| line.contains("not found") || line.contains("No such file");
    words.lines().all(is_lack).then(|| words.trim().replace('\n', "; "))
}
