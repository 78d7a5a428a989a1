//! Changes files' modes and times for a guest, if the files are its own.
//!
//! Landlock does not cover these, and a guest runs under the account that owns the host's files.
//! The warden opens what a call names, checks where that is, and changes what it has opened. The
//! call itself never goes on, so nothing that the guest does meanwhile can redirect it.
//!
//! It also has the say on each new process, so that a guest cannot outrun its own killing.

use std::{
    ffi::{CStr, OsStr},
    fs::{self, File},
    io::{self, Write},
    os::{
        fd::{AsFd, AsRawFd, OwnedFd},
        unix::{ffi::OsStrExt, fs::FileExt},
    },
    path::PathBuf,
    sync::Weak,
    thread,
};

use libc::{seccomp_notif, seccomp_notif_resp};
use linux_raw_sys::general as linux;
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::{AtFlags, CWD, Mode, OFlags, ResolveFlags, Timestamps, openat2, utimensat},
    io::Errno,
    process::Pid,
};

use super::{checked, sentinel::Sentinel};
use crate::{family, wire};

const PATH_BYTES: usize = 4096;
/// The kernel takes ten changes of a session's priority each second.
const TICK: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };

pub(super) struct Warden {
    pub listener: OwnedFd,
    /// With no links in their paths.
    pub writable: Vec<PathBuf>,
    /// Once this is gone, so must the guest's processes be.
    pub leave: Weak<()>,
    pub _anchors: Vec<OwnedFd>,
}

impl Warden {
    /// It has a thread, since a path may lead to a file system that hangs.
    pub fn start(self, runner: Pid) -> io::Result<()> {
        // A member's runner lowers its session's priority itself.
        let session = File::options().write(true).open(format!("/proc/{runner}/autogroup")).ok();
        let sentinel = Sentinel::post(runner, self.listener.as_fd())?;
        thread::Builder::new()
            .name("jinni-warden".into())
            .spawn(move || {
                self.attend(runner, session);
                drop(sentinel);
            })
            .map(drop)
    }

    /// Returns once no process has the filter.
    fn attend(self, runner: Pid, mut session: Option<File>) {
        loop {
            session.take_if(|session| {
                let written = session.write(wire::NICENESS.to_string().as_bytes());
                !written.is_err_and(|cause| cause.kind() == io::ErrorKind::WouldBlock)
            });
            let mut watched = [PollFd::new(&self.listener, PollFlags::IN)];
            match poll(&mut watched, Some(&TICK)) {
                // The listener would have hung up if none were left.
                Ok(0) if self.leave.strong_count() == 0 => family::kill_descendants(runner),
                Ok(0) | Err(Errno::INTR) => {}
                // An error means that the caller has been killed.
                Ok(_) if watched[0].revents() == PollFlags::IN => drop(self.answer()),
                _ => return,
            }
        }
    }

    fn answer(&self) -> io::Result<()> {
        // SAFETY: it is made of integers.
        let mut call: seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: this request fills in a `seccomp_notif`.
        unsafe { self.control(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call) }?;
        // Left unanswered, the caller can do nothing until it is killed.
        if self.leave.strong_count() == 0 {
            return Ok(());
        }
        let mut reply = seccomp_notif_resp { id: call.id, val: 0, error: 0, flags: 0 };
        if is_birth(call.data.nr as u32) {
            // The filter has checked its flags, which are in a register and cannot change.
            reply.flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
        } else if let Err(cause) = self.perform(&call) {
            reply.error = -cause.raw_os_error().unwrap_or(libc::EPERM);
        }
        // SAFETY: this request reads a `seccomp_notif_resp`.
        unsafe { self.control(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut reply) }
    }

    fn perform(&self, call: &seccomp_notif) -> io::Result<()> {
        let (caller, [a, b, c, d, ..]) = (Caller(call.pid), call.data.args);
        let (folder, path, value, flags) = match call.data.nr as u32 {
            #[cfg(target_arch = "x86_64")]
            linux::__NR_chmod => (libc::AT_FDCWD as u64, a, b, 0),
            linux::__NR_fchmod => (a, 0, b, 0),
            linux::__NR_fchmodat => (a, b, c, 0),
            _ => (a, b, c, d),
        };
        let file = caller.open(folder as i32, path, AtFlags::from_bits_retain(flags as u32))?;
        let is_for_times = call.data.nr as u32 == linux::__NR_utimensat;
        let times = is_for_times.then(|| caller.times(value)).transpose()?;
        // If the caller has died, its number may be another process's by now.
        // SAFETY: this request reads a call's id.
        unsafe { self.control(libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut { call.id }) }?;

        let alias = format!("/proc/self/fd/{}", file.as_raw_fd());
        let place = fs::read_link(&alias)?;
        if !self.writable.iter().any(|folder| place.starts_with(folder)) {
            return Err(Errno::PERM.into());
        }
        Ok(match times {
            Some(times) => utimensat(CWD, alias, &times, AtFlags::empty()),
            None => rustix::fs::chmod(alias, Mode::from_raw_mode(value as u32 & 0o777)),
        }?)
    }

    /// # Safety
    ///
    /// `T` must be the type that `request` reads or writes.
    unsafe fn control<T>(&self, request: libc::Ioctl, value: &mut T) -> io::Result<()> {
        // SAFETY: the caller has promised that.
        checked(unsafe { libc::ioctl(self.listener.as_raw_fd(), request, &raw mut *value) })
            .map(drop)
    }
}

fn is_birth(call: u32) -> bool {
    match call {
        #[cfg(target_arch = "x86_64")]
        linux::__NR_fork | linux::__NR_vfork => true,
        _ => call == linux::__NR_clone,
    }
}

/// The thread that has made a call.
struct Caller(u32);

impl Caller {
    /// Finds a file as the caller's own call would have. With no path, it is `folder` itself.
    fn open(&self, mut folder: i32, path: u64, flags: AtFlags) -> io::Result<OwnedFd> {
        let mut buffer = [0; PATH_BYTES];
        if path != 0 {
            // The read ends early where the caller's memory does.
            let _length = self.memory()?.read_at(&mut buffer, path)?;
        }
        let name = CStr::from_bytes_until_nul(&buffer).map_err(|_| Errno::NAMETOOLONG)?;
        let mut is_folder = path == 0 || (name.is_empty() && flags.contains(AtFlags::EMPTY_PATH));
        // The C library names a descriptor this way, and here it would be one of the host's.
        let alias = || name.to_str().ok()?.strip_prefix("/proc/self/fd/")?.parse().ok();
        if let Some(descriptor) = alias() {
            (folder, is_folder) = (descriptor, true);
        }
        let start = match folder {
            libc::AT_FDCWD => format!("/proc/{}/cwd", self.0),
            _ => format!("/proc/{}/fd/{folder}", self.0),
        };
        let mut how = OFlags::PATH | OFlags::CLOEXEC;
        let start = rustix::fs::open(start, how, Mode::empty())?;
        if is_folder {
            return Ok(start);
        }
        how.set(OFlags::NOFOLLOW, flags.contains(AtFlags::SYMLINK_NOFOLLOW));
        let name = OsStr::from_bytes(name.to_bytes());
        Ok(openat2(start, name, how, Mode::empty(), ResolveFlags::NO_MAGICLINKS)?)
    }

    fn times(&self, address: u64) -> io::Result<Timestamps> {
        let mut words = [0, libc::UTIME_NOW, 0, libc::UTIME_NOW].map(i64::to_ne_bytes);
        if address != 0 {
            self.memory()?.read_exact_at(words.as_flattened_mut(), address)?;
        }
        let [a, b, c, d] = words.map(i64::from_ne_bytes);
        let time = |tv_sec, tv_nsec| Timespec { tv_sec, tv_nsec };
        Ok(Timestamps { last_access: time(a, b), last_modification: time(c, d) })
    }

    fn memory(&self) -> io::Result<File> {
        File::open(format!("/proc/{}/mem", self.0))
    }
}
