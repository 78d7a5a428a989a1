//! Kills a guest's processes if their host dies without doing so.
//!
//! Only another process can, and it must not be one that runs the guest's code. The sentinel is a
//! fork of the host, outside the confinement, so the guest cannot signal it.

use std::{
    io::{self, PipeWriter},
    mem::MaybeUninit,
    os::fd::{AsFd, AsRawFd, BorrowedFd},
    ptr,
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::{Mode, OFlags, RawDir},
    io::retry_on_intr,
    process::{Pid, Signal, WaitOptions, kill_process, setsid, waitpid},
};

use super::checked;
use crate::family::session_of;

const PAUSE: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };

/// Dropping it waits until the guest's processes are gone.
pub(super) struct Sentinel {
    process: Option<Pid>,
    /// Closes when the host ends, however it does.
    lifeline: Option<PipeWriter>,
}

impl Sentinel {
    /// `listener` is that of the filter on `runner`, which leads a session.
    pub fn post(runner: Pid, listener: BorrowedFd<'_>) -> io::Result<Self> {
        let (host, lifeline) = io::pipe()?;
        // SAFETY: the child only makes system calls. It takes no lock, and allocates nothing.
        let process = Pid::from_raw(checked(unsafe { libc::fork() })? as i32);
        if process.is_none() {
            detach([host.as_fd(), listener]);
            watch(runner, host.as_fd(), listener);
            // SAFETY: it ends the child, and runs none of the host's destructors.
            unsafe { libc::_exit(0) }
        }
        Ok(Self { process, lifeline: Some(lifeline) })
    }
}

impl Drop for Sentinel {
    fn drop(&mut self) {
        self.lifeline = None;
        let _ = retry_on_intr(|| waitpid(self.process, WaitOptions::empty()));
    }
}

/// Lets go of the host's ports and locks, and of the signals that are meant for it.
fn detach(kept: [BorrowedFd<'_>; 2]) {
    let _ = setsid();
    let _ = rustix::thread::set_name(c"guest-sentinel");
    let [a, b] = kept.map(|it| it.as_raw_fd() as u32);
    let mut signals = MaybeUninit::uninit();
    // SAFETY: the set is filled before it is read. The child never returns to the code that owns
    // the other descriptors.
    unsafe {
        libc::sigfillset(signals.as_mut_ptr());
        libc::sigprocmask(libc::SIG_SETMASK, signals.as_ptr(), ptr::null_mut());
        for (first, end) in [(0, a.min(b)), (a.min(b) + 1, a.max(b)), (a.max(b) + 1, u32::MAX)] {
            if first < end {
                libc::syscall(libc::SYS_close_range, first, end - 1, 0);
            }
        }
    }
}

/// The listener hangs up once no process has the filter. Until then the session's id is the
/// guest's, and with nobody to answer for the host, it can start no more processes.
fn watch(runner: Pid, host: BorrowedFd<'_>, listener: BorrowedFd<'_>) {
    let mut ends = [listener, host].map(|it| PollFd::from_borrowed_fd(it, PollFlags::empty()));
    let has_hung_up = |end: &PollFd<'_>| end.revents().contains(PollFlags::HUP);
    while !ends.iter().any(has_hung_up) {
        let _ = poll(&mut ends, None);
    }
    while !has_hung_up(&ends[0]) {
        let _ = kill_session(runner);
        let _ = poll(&mut ends[..1], Some(&PAUSE));
    }
}

/// Unlike [`crate::kill_descendants`], it does not allocate.
fn kill_session(leader: Pid) -> rustix::io::Result<()> {
    let folder = rustix::fs::open(c"/proc", OFlags::DIRECTORY, Mode::empty())?;
    let mut buffer = [MaybeUninit::uninit(); 4096];
    let mut entries = RawDir::new(folder, &mut buffer);
    while let Some(entry) = entries.next() {
        let pid = entry?.file_name().to_str().ok().and_then(|it| Pid::from_raw(it.parse().ok()?));
        if let Some(pid) = pid.filter(|pid| session_of(*pid) == leader.as_raw_pid()) {
            let _ = kill_process(pid, Signal::KILL);
        }
    }
    Ok(())
}
