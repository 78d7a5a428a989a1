//! Follows a started command to its end, and leaves none of its processes behind.

use std::{
    fs,
    io::{self, PipeReader, Read},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use jinni_compute::{kill_descendants, signal_descendants};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::{Errno, ioctl_fionread},
    process::{Pid, Signal, WaitOptions, WaitStatus, getpid, wait},
};

/// How often a command is looked at while its pipes are quiet.
const GLANCE: Duration = Duration::from_millis(50);
/// How long its children may go on writing after it has exited, as a shell's `>(tee log)` does.
const LINGER: Duration = Duration::from_millis(500);
/// From asking a command that is out of time to end, until it is killed.
const GRACE: Duration = Duration::from_millis(300);
/// How long a killed process may take to go. One that is stuck in the kernel is then given up on.
const DYING: Duration = Duration::from_secs(5);
const READ_BYTES: usize = 64 << 10;
/// The count of kills for memory that a command is compared with is no older than this.
const COUNT_LIFETIME: Duration = Duration::from_secs(1);

/// How a command ended.
pub(super) struct Ending {
    pub status: WaitStatus,
    pub cut_short: Option<Cut>,
}

/// Why it was killed.
pub(super) enum Cut {
    TimedOut(Duration),
    OutOfMemory,
    Output(io::Error),
    /// It has exited, and left a process that was still printing.
    LeftPrinting,
    /// It has exited, and left a process that had one of the files to return open.
    LeftWriting,
}

pub(super) struct Watcher {
    buffer: Vec<u8>,
    /// How many processes the kernel had killed for memory, and when.
    memory_kills: (Option<u64>, Instant),
}

/// One command under watch.
struct Watch {
    process: Pid,
    exited: Option<(WaitStatus, Instant)>,
}

impl Watcher {
    pub fn new() -> Self {
        Self { buffer: vec![0; READ_BYTES], memory_kills: (count_memory_kills(), Instant::now()) }
    }

    /// Must be called before each command starts.
    pub fn prepare(&mut self) {
        if self.memory_kills.1.elapsed() > COUNT_LIFETIME {
            self.memory_kills = (count_memory_kills(), Instant::now());
        }
    }

    /// `hear` gets what comes from each pipe, with the pipe's index. Its error kills the command.
    /// It also gets nothing now and then, so that it can keep time.
    /// `returns` are the files and folders that must be whole when it has ended.
    pub fn follow(
        &mut self,
        (process, pipes): (Pid, [PipeReader; 2]),
        timeout: Option<Duration>,
        returns: &[PathBuf],
        mut hear: impl FnMut(usize, &[u8]) -> io::Result<()>,
    ) -> io::Result<Ending> {
        let (mut watch, mut pipes) = (Watch { process, exited: None }, pipes.map(Some));
        let (started, mut cut_short) = (Instant::now(), None);
        let (mut limit, mut glanced) = (timeout, started);
        let mut pause = Duration::from_micros(20);
        // How much has been heard, and how much had been written when the command exited.
        let (mut heard, mut own_bytes) = (0, None);
        let has_children = loop {
            let is_open = pipes.iter().any(Option::is_some);
            if is_open {
                let mut count = |index, data: &[u8]| {
                    heard += data.len() as u64;
                    hear(index, data)
                };
                if let Err(cause) = self.read(&mut pipes, &mut count) {
                    cut_short = Some(Cut::Output(cause));
                    break true;
                }
            } else {
                let has_children = watch.reap(limit.is_none() && watch.exited.is_none());
                if !has_children || (watch.exited.is_some() && returns.is_empty()) {
                    break has_children;
                }
                std::thread::sleep(pause);
                pause = GLANCE.min(pause * 2);
            }
            let now = Instant::now();
            if now - glanced < GLANCE {
                continue;
            }
            glanced = now;
            let _ = hear(0, &[]);
            let has_children = watch.reap(false);
            let unread = || pipes.iter().flatten().flat_map(ioctl_fionread).sum::<u64>();
            own_bytes = own_bytes.or_else(|| watch.exited.map(|_| heard + unread()));
            match watch.exited {
                Some((_, at)) if at.elapsed() >= LINGER => {
                    if has_children && is_open && own_bytes < Some(heard + unread()) {
                        cut_short.get_or_insert(Cut::LeftPrinting);
                    } else if has_children && is_in_use(returns) {
                        cut_short.get_or_insert(Cut::LeftWriting);
                    }
                    break has_children;
                }
                None if let Some(timeout) = limit.filter(|limit| now - started >= *limit) => {
                    if cut_short.is_some() {
                        break true;
                    }
                    signal_descendants(getpid(), Signal::TERM);
                    (limit, cut_short) = (Some(timeout + GRACE), Some(Cut::TimedOut(timeout)));
                }
                _ => {}
            }
        };
        if has_children {
            watch.end_all();
        }
        for (index, pipe) in pipes.iter_mut().enumerate() {
            if let Some(pipe) = pipe.as_mut().filter(|_| !matches!(cut_short, Some(Cut::Output(_))))
            {
                let mut rest = vec![0; ioctl_fionread(&*pipe)? as usize];
                pipe.read_exact(&mut rest)?;
                cut_short = cut_short.or(hear(index, &rest).err().map(Cut::Output));
            }
        }
        let (status, _) = watch
            .exited
            .ok_or_else(|| io::Error::other("it had to be killed, and will not die"))?;
        Ok(Ending { status, cut_short: cut_short.or_else(|| self.blame_memory(status)) })
    }

    /// Reads once from each pipe that has something, and closes those that have ended.
    fn read(
        &mut self,
        pipes: &mut [Option<PipeReader>; 2],
        hear: &mut impl FnMut(usize, &[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        let open = pipes.iter().flatten();
        let mut polled: Vec<_> = open.map(|pipe| PollFd::new(pipe, PollFlags::IN)).collect();
        match poll(&mut polled, Timespec::try_from(GLANCE).ok().as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(cause) => return Err(cause.into()),
        }
        let events: Vec<_> = polled.iter().map(PollFd::revents).collect();
        let open = pipes.iter_mut().enumerate().filter(|(_, pipe)| pipe.is_some());
        for ((index, place), events) in open.zip(events) {
            if let Some(pipe) = place.as_mut().filter(|_| events.contains(PollFlags::IN)) {
                let count = pipe.read(&mut self.buffer)?;
                hear(index, &self.buffer[..count])?;
            } else if !events.is_empty() {
                *place = None;
            }
        }
        Ok(())
    }

    /// The kernel does not say whom it has killed for memory, only how many.
    fn blame_memory(&mut self, status: WaitStatus) -> Option<Cut> {
        let kill = Signal::KILL.as_raw();
        // A shell reports its child's signal in its own status.
        if status.terminating_signal() != Some(kill) && status.exit_status() != Some(128 + kill) {
            return None;
        }
        let now = (count_memory_kills(), Instant::now());
        let (before, _) = std::mem::replace(&mut self.memory_kills, now);
        (now.0 > before).then_some(Cut::OutOfMemory)
    }
}

impl Watch {
    /// Collects the children that have ended, orphans among them, and returns whether any is left.
    /// With `until_exit` it waits for the command itself.
    fn reap(&mut self, until_exit: bool) -> bool {
        loop {
            let must_wait = until_exit && self.exited.is_none();
            match wait(if must_wait { WaitOptions::empty() } else { WaitOptions::NOHANG }) {
                Ok(Some((child, status))) if child == self.process => {
                    self.exited = Some((status, Instant::now()));
                }
                Ok(Some(_)) | Err(Errno::INTR) => {}
                Ok(None) => return true,
                Err(_) => return false,
            }
        }
    }

    fn end_all(&mut self) {
        kill_descendants(getpid());
        let deadline = Instant::now() + DYING;
        let mut pause = Duration::from_micros(100);
        while self.reap(false) && Instant::now() < deadline {
            std::thread::sleep(pause);
            pause = GLANCE.min(pause * 2);
        }
    }
}

/// Whether any process below this one has a file open at or under `paths`. It stops them all.
fn is_in_use(paths: &[PathBuf]) -> bool {
    let paths: Vec<_> = paths.iter().flat_map(fs::canonicalize).collect();
    let descriptors = |process: Pid| fs::read_dir(Path::new("/proc").join(format!("{process}/fd")));
    let processes = signal_descendants(getpid(), Signal::STOP).into_iter();
    let mut open =
        processes.flat_map(descriptors).flatten().flatten().flat_map(|it| fs::read_link(it.path()));
    open.any(|file| paths.iter().any(|path| file.starts_with(path)))
}

fn count_memory_kills() -> Option<u64> {
    let counters = fs::read_to_string("/proc/vmstat").ok()?;
    counters.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok())
}
