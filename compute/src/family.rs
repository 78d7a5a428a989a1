//! A runner and all that its tasks have started.
//!
//! A runner leads a session, which its descendants stay in even when they make process groups of
//! their own or are orphaned. Only one that calls `setsid` leaves.

use std::{collections::HashSet, fs};

use rustix::process::{Pid, Signal, kill_process};

/// The leader's descendants.
pub(crate) fn descendants(leader: Pid) -> impl Iterator<Item = Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries
        .filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?))
        .filter(move |pid| *pid != leader && is_in_session(*pid, leader))
}

fn is_in_session(pid: Pid, leader: Pid) -> bool {
    // rustix's `getsid` does not expect session 0, which kernel threads are in.
    #[allow(unsafe_code)]
    // SAFETY: the call takes no pointer, and accepts any id.
    let session = unsafe { libc::getsid(pid.as_raw_pid()) };
    session == leader.as_raw_pid()
}

/// Kills the leader's descendants, and any that they start meanwhile.
pub fn kill_descendants(leader: Pid) {
    signal_descendants(leader, Signal::KILL);
}

/// Sends a signal, once, to each of the leader's descendants, and any that they start meanwhile.
pub fn signal_descendants(leader: Pid, signal: Signal) {
    let mut reached = HashSet::new();
    // An error means that the process is gone already.
    let mut send = |pid: &Pid| reached.insert(*pid) && kill_process(*pid, signal).is_ok();
    while descendants(leader).filter(&mut send).count() > 0 {}
}
