//! Keeps a guest's runner, and all that it starts, away from the rest of the machine.
//!
//! The limits are set between `fork` and `exec`, so they bind the dynamic loader and constructors
//! too, and nothing can lift them. Landlock bounds [files] and signals. A seccomp [filter] lets only
//! the listed system [calls] through. Neither can tell whose file a `chmod` names, so a [warden] in
//! the host makes such changes for the guest. A [sentinel] ends it all if the host dies.
#![allow(unsafe_code)]

mod calls;
mod files;
mod filter;
mod sentinel;
mod warden;

use std::{
    env, fs, io,
    os::{
        fd::{AsFd, AsRawFd, OwnedFd},
        unix::net::UnixStream,
    },
    path::{Path, PathBuf},
    sync::Arc,
};

use jinni_net::descriptors;
use rustix::{
    process::{Pid, setsid},
    thread::{CapabilitySet, CapabilitySets, set_capabilities, set_no_new_privs},
};
use tokio::process::Command;

use self::{files::Rules, filter::Filter, warden::Warden};

/// Why this machine cannot confine a guest's tasks, if it cannot.
pub(crate) fn obstacle() -> Option<String> {
    let lack = if calls::ARCHITECTURE.is_none() {
        "an x86-64 or AArch64 processor"
    } else if files::empty_ruleset().is_err() {
        "Linux 6.12 or later, with Landlock enabled"
    } else if !filter::is_available() {
        "a kernel with seccomp"
    } else {
        return None;
    };
    Some(format!("it takes no guests' work, since confining that needs {lack}"))
}

/// What a guest's runner may use, besides the system's programs and libraries.
pub(crate) struct Bounds<'a> {
    /// Files and folders that it may read and run.
    pub readable: &'a [&'a Path],
    /// Folders in which it may do as it likes.
    pub writable: &'a [&'a Path],
    /// The one of those that stands for its home and for `/tmp`.
    pub home: &'a Path,
    /// The host's own folder, which is hidden even if it lies among the system's.
    pub private: &'a Path,
}

/// A confinement whose process is yet to start.
pub(crate) struct Cell {
    /// The process sends its filter's listener here.
    hatch: UnixStream,
    writable: Vec<PathBuf>,
    /// See [`Rules::anchors`].
    anchors: Vec<OwnedFd>,
}

impl Cell {
    /// Makes `command` start confined, or not at all.
    pub fn around(command: &mut Command, bounds: &Bounds<'_>) -> io::Result<Self> {
        let Rules { ruleset, anchors } = Rules::new(bounds)?;
        let filter = Filter::new(&calls::rules())?;
        let (hatch, far) = UnixStream::pair()?;
        let writable = bounds.writable.iter().map(|it| it.canonicalize());
        let writable = writable.collect::<Result<_, _>>()?;
        for name in ["PATH", "LD_LIBRARY_PATH"] {
            // A search would stop at a program that it can see and may not run.
            let Some(folders) = env::var_os(name) else { continue };
            let folders = env::split_paths(&folders).filter(|it| files::is_system(it));
            command.env(name, env::join_paths(folders).map_err(io::Error::other)?);
        }
        command.env("HOME", bounds.home).env("TMPDIR", bounds.home);
        // SAFETY: `enter` only makes system calls. It takes no lock, and allocates nothing.
        unsafe { command.pre_exec(move || enter(&ruleset, &filter, &far)) };
        Ok(Self { hatch, writable, anchors })
    }

    /// Attends to the process, which has started, until it and its descendants have ended. Once
    /// the result is dropped they can start no more, and those that remain are killed.
    pub fn guard(self, process: Pid) -> io::Result<Arc<()>> {
        let (_, [listener]) = descriptors::receive(&self.hatch, &mut [0])?;
        // If memory runs out, the kernel should kill these before anything of the machine's owner.
        let _ = fs::write(format!("/proc/{process}/oom_score_adj"), "500");
        let (Self { writable, anchors, .. }, leave) = (self, Arc::new(()));
        Warden { listener, writable, leave: Arc::downgrade(&leave), _anchors: anchors }
            .start(process)?;
        Ok(leave)
    }
}

/// Confines the calling process.
fn enter(ruleset: &OwnedFd, filter: &Filter, hatch: &UnixStream) -> io::Result<()> {
    // The filter keeps every descendant in this session, by which the host finds and kills them.
    setsid()?;
    set_no_new_privs(true)?;
    // With no new privileges, not even root gets these back from `exec`.
    let none = CapabilitySet::empty();
    set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
    // SAFETY: neither call takes a pointer, and neither closes a descriptor before `exec`.
    unsafe {
        // Whatever started the host may have left it descriptors.
        checked(libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC))?;
        checked(libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0))?;
    }
    descriptors::send(hatch, &[0], &[filter.install()?.as_fd()])
}

fn checked(result: impl Into<i64>) -> io::Result<i64> {
    Some(result.into()).filter(|result| *result >= 0).ok_or_else(io::Error::last_os_error)
}

#[cfg(test)]
mod tests {
    use super::{filter::Rule, *};

    #[test]
    fn a_kernel_without_landlock_takes_no_guests() {
        // A filter binds only the thread that installs it.
        let on_an_old_kernel = std::thread::spawn(|| {
            let missing = libc::SYS_landlock_create_ruleset as u32;
            let rule = |call| if call == missing { Rule::Fail(libc::ENOSYS) } else { Rule::Allow };
            let rules: Vec<_> = (0..512).map(|call| (call, rule(call))).collect();
            set_no_new_privs(true).unwrap();
            Filter::new(&rules).unwrap().install().unwrap();
            obstacle()
        });
        let reason = on_an_old_kernel.join().unwrap().unwrap();
        assert!(reason.contains("Linux 6.12 or later"), "{reason}");
    }
}
