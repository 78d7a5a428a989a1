//! A runner and all that its tasks have started.
//!
//! A runner leads a session, which its descendants stay in even when they make process groups of
//! their own or are orphaned. One that calls `setsid` is found through its parent, and a runner of
//! commands becomes the parent of every orphan below it. If the runner is killed together with its
//! host, only a mark in their environment still tells whose they are.

use std::{
    collections::{HashMap, HashSet},
    fs::{self, File},
    io::Read,
    os::unix::ffi::OsStrExt,
    path::Path,
};

use rustix::process::{Pid, Signal, getpid, kill_process};

/// Has the runner's folder, whose name is random, in a runner of commands and all that it starts.
pub(crate) const MARK: &str = "JINNI_SCRATCH";

fn processes() -> impl Iterator<Item = Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|it| Pid::from_raw(it.file_name().to_str()?.parse().ok()?))
}

/// The leader's descendants.
pub(crate) fn descendants(leader: Pid) -> impl Iterator<Item = Pid> {
    let (mut family, mut children) = (vec![leader], HashMap::<_, Vec<_>>::new());
    for pid in processes().filter(|pid| *pid != leader) {
        match session_of(pid) {
            session if session == leader.as_raw_pid() => family.push(pid),
            // Kernel threads, and processes that have just gone.
            ..=0 => {}
            _ => children.entry(parent_of(pid)).or_default().push(pid),
        }
    }
    let mut next = 0;
    while let Some(&member) = family.get(next) {
        family.extend(children.remove(&Some(member)).unwrap_or_default());
        next += 1;
    }
    family.into_iter().skip(1)
}

/// Whether a process leads a session, as a runner must.
pub fn leads_session(pid: Pid) -> bool {
    session_of(pid) == pid.as_raw_pid()
}

#[allow(unsafe_code)]
pub(crate) fn session_of(pid: Pid) -> i32 {
    // rustix's `getsid` does not expect session 0, which kernel threads are in.
    // SAFETY: the call takes no pointer, and accepts any id.
    unsafe { libc::getsid(pid.as_raw_pid()) }
}

fn parent_of(pid: Pid) -> Option<Pid> {
    let mut start = [0; 128];
    let count = File::open(format!("/proc/{pid}/stat")).ok()?.read(&mut start).ok()?;
    // It reads "PID (NAME) STATE PARENT", and the name may hold anything.
    let rest = start[..count].rsplit(|byte| *byte == b')').next()?;
    Pid::from_raw(str::from_utf8(rest).ok()?.split_whitespace().nth(1)?.parse().ok()?)
}

/// Kills the leader's descendants, and any that they start meanwhile.
pub fn kill_descendants(leader: Pid) {
    // All are stopped first, since one that died would cut the way to its children.
    for pid in signal_descendants(leader, Signal::STOP) {
        let _ = kill_process(pid, Signal::KILL);
    }
}

/// Sends a signal, once, to each of the leader's descendants, and any that they start meanwhile.
/// Returns their ids.
pub fn signal_descendants(leader: Pid, signal: Signal) -> HashSet<Pid> {
    signal_all(|| descendants(leader).collect(), signal)
}

/// Kills the processes that have the [`MARK`] of a runner's folder in `scratch`.
pub(crate) fn kill_strays(scratch: &Path) {
    let folders = fs::read_dir(scratch).into_iter().flatten().flatten();
    let mark =
        |it: fs::DirEntry| [MARK.as_bytes(), b"=", it.path().as_os_str().as_bytes()].concat();
    let marks: Vec<_> = folders.map(mark).collect();
    if marks.is_empty() {
        return;
    }
    let is_marked = |pid: &Pid| {
        let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
        environment.split(|byte| *byte == 0).any(|variable| marks.iter().any(|it| it == variable))
    };
    // One of those commands may have started this process.
    let strays = || processes().filter(|pid| *pid != getpid()).filter(is_marked).collect();
    let killed = signal_all(strays, Signal::KILL).len();
    if killed > 0 {
        tracing::warn!("killed what this host's commands had left running ({killed} processes)");
    }
}

/// Goes on until `find` has no process that is new.
fn signal_all(find: impl Fn() -> Vec<Pid>, signal: Signal) -> HashSet<Pid> {
    let mut reached = HashSet::new();
    // An error means that the process is gone already.
    let mut send = |pid: &Pid| reached.insert(*pid) && kill_process(*pid, signal).is_ok();
    while find().into_iter().filter(&mut send).count() > 0 {}
    reached
}
