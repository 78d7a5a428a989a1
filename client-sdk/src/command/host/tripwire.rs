//! Has the kernel kill a command's process group when its runner dies, even with its host.
//!
//! When either end of a pipe closes, Linux signals the owner of the other, with a signal of the
//! pipe's choice. The runner holds both ends, and each command makes its group their owner.
#![allow(unsafe_code)]

use std::{
    ffi::c_int,
    io,
    os::fd::{AsRawFd, OwnedFd},
};

/// The C library's header has it, and the `libc` crate does not.
const F_SETSIG: c_int = 10;

/// Both ends are armed, since either may close first.
pub(super) struct Tripwire([OwnedFd; 2]);

impl Tripwire {
    /// A guest's runner may not have one, and has a sentinel in its place.
    pub fn arm() -> Option<Self> {
        let (reader, writer) = io::pipe().ok()?;
        let wire = Self([reader.into(), writer.into()]);
        // SAFETY: neither request takes a pointer, and the descriptors are open.
        let arm = |end| unsafe {
            libc::fcntl(end, F_SETSIG, libc::SIGKILL) == 0
                && libc::fcntl(end, libc::F_SETFL, libc::O_ASYNC) == 0
        };
        wire.ends().into_iter().all(arm).then_some(wire)
    }

    /// The descriptors to give `F_SETOWN`.
    pub fn ends(&self) -> [c_int; 2] {
        self.0.each_ref().map(AsRawFd::as_raw_fd)
    }
}
