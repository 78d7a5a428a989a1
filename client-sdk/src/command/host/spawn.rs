//! Starts a command's process with a few system calls.
//!
//! `posix_spawn` maps a stack and visits every signal each time, and `std::process::Command` forks
//! if it is given anything to do in the child. Either costs a short command a good part of its time.
#![allow(unsafe_code)]

use std::{
    ffi::{CStr, c_char, c_int, c_void},
    io,
    os::fd::{AsRawFd, BorrowedFd},
    ptr,
};

use rustix::process::{Pid, WaitOptions, waitpid};

use super::tripwire::Tripwire;

const STACK_BYTES: usize = 32 << 10;

/// What to start.
pub(super) struct Launch<'a> {
    pub program: &'a CStr,
    pub words: &'a [&'a CStr],
    pub environment: &'a [&'a CStr],
    pub folder: &'a CStr,
    /// Standard output and error. Neither is a standard descriptor of this process.
    pub output: [BorrowedFd<'a>; 2],
}

/// What the child reads, in the memory that it shares with its parent until it has started.
struct Plan {
    program: *const c_char,
    words: *const *const c_char,
    environment: *const *const c_char,
    folder: *const c_char,
    output: [c_int; 2],
    tripwire: Option<[c_int; 2]>,
    error: c_int,
}

pub(super) struct Spawner {
    stack: Box<[u128]>,
    tripwire: Option<Tripwire>,
}

impl Spawner {
    /// Takes away the handlers of the signals that end a runner, which must not run in a child.
    pub fn new() -> Self {
        extern "C" fn do_nothing(_: c_int) {}
        // SAFETY: the default action is always valid, and so is a handler that does nothing.
        unsafe {
            for signal in 1..libc::SIGSYS {
                libc::signal(signal, libc::SIG_DFL);
            }
            // A command would inherit an ignored signal, and gets the default for a handled one.
            libc::signal(libc::SIGPIPE, do_nothing as extern "C" fn(c_int) as usize);
        }
        Self { stack: vec![0; STACK_BYTES / size_of::<u128>()].into(), tripwire: Tripwire::arm() }
    }

    /// The process leads a group of its own, and is killed with it if this process ends.
    pub fn spawn(&mut self, launch: &Launch<'_>) -> io::Result<Pid> {
        let list = |texts: &[&CStr]| {
            texts.iter().map(|text| text.as_ptr()).chain([ptr::null()]).collect::<Vec<_>>()
        };
        let (words, environment) = (list(launch.words), list(launch.environment));
        let mut plan = Plan {
            program: launch.program.as_ptr(),
            words: words.as_ptr(),
            environment: environment.as_ptr(),
            folder: launch.folder.as_ptr(),
            output: launch.output.map(|descriptor| descriptor.as_raw_fd()),
            tripwire: self.tripwire.as_ref().map(Tripwire::ends),
            error: 0,
        };
        let (top, flags) =
            (self.stack.as_mut_ptr_range().end, libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD);
        // SAFETY: this thread sleeps until the child has executed or exited, so the plan, all that
        // it points to and the stack outlive their use, and nothing else touches them. The stack's
        // top is aligned to 16 bytes, and `start` needs a fraction of it.
        let id = unsafe { libc::clone(start, top.cast(), flags, (&raw mut plan).cast()) };
        let Some(id) = Pid::from_raw(id.max(0)) else { return Err(io::Error::last_os_error()) };
        if plan.error != 0 {
            let _ = waitpid(Some(id), WaitOptions::empty());
            return Err(io::Error::from_raw_os_error(plan.error));
        }
        Ok(id)
    }
}

extern "C" fn start(plan: *mut c_void) -> c_int {
    // SAFETY: `spawn` passes a plan whose strings and lists all end in null. These calls are plain
    // system calls, which take no lock and allocate nothing. `errno` is the sleeping parent's.
    unsafe {
        let plan = &mut *plan.cast::<Plan>();
        // A script's `kill 0` must not reach the runner.
        if libc::setpgid(0, 0) == 0
            && libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong) == 0
            && libc::dup2(plan.output[0], libc::STDOUT_FILENO) >= 0
            && libc::dup2(plan.output[1], libc::STDERR_FILENO) >= 0
            && libc::chdir(plan.folder) == 0
        {
            if let Some([reader, writer]) = plan.tripwire {
                let group = -libc::getpid();
                libc::fcntl(reader, libc::F_SETOWN, group);
                libc::fcntl(writer, libc::F_SETOWN, group);
            }
            libc::execve(plan.program, plan.words, plan.environment);
        }
        plan.error = *libc::__errno_location();
        libc::_exit(127)
    }
}
