//! A few words of memory that a host shares with a runner.
//!
//! Tasks are numbered with tickets, from 0, in the order that they are sent to the runner. The
//! words let the host take back unstarted tasks, and tell which task is to blame for output or a
//! crash, even when the runner is stuck or dead. A task pays one atomic operation for that.
#![allow(unsafe_code)]

use std::{
    fs::File,
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::atomic::{
        AtomicU64,
        Ordering::{Release, SeqCst},
    },
    time::Duration,
};

use memmap2::{MmapOptions, MmapRaw};
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};

#[repr(C)]
struct Words {
    /// The only ticket that may start.
    next: AtomicU64,
    /// One more than the last ticket that started; 0 before the first.
    last: AtomicU64,
    /// Not 0 while the runner works on a child that the host has not heard of.
    in_child: AtomicU64,
    /// When its commands must be stopped, and killed, in nanoseconds since boot; 0 for never.
    leave: AtomicU64,
    expiry: AtomicU64,
}

/// One end's view of the shared words.
pub struct Turnstile {
    file: File,
    map: MmapRaw,
}

impl Turnstile {
    pub(crate) fn create() -> io::Result<Self> {
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let file = File::from(memfd_create("jinni-turnstile", flags)?);
        file.set_len(size_of::<Words>() as u64)?;
        // Otherwise a runner could truncate it, and the host would die of SIGBUS.
        fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::SEAL)?;
        Self::open(file.into())
    }

    pub(crate) fn open(descriptor: OwnedFd) -> io::Result<Self> {
        let file = File::from(descriptor);
        let map = MmapOptions::new().len(size_of::<Words>()).map_raw(&file)?;
        Ok(Self { file, map })
    }

    pub(crate) fn descriptor(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    /// For the runner: whether the task with this ticket may start. If not, the host has it back.
    pub fn enter(&self, ticket: u64) -> bool {
        let Words { next, last, .. } = self.words();
        let admitted = next.compare_exchange(ticket, ticket + 1, SeqCst, SeqCst).is_ok();
        if admitted {
            last.store(ticket + 1, Release);
        }
        admitted
    }

    /// For the runner: says whether a crash now would be the fault of a child in the same process.
    pub fn set_in_child(&self, in_child: bool) {
        self.words().in_child.store(in_child.into(), Release);
    }

    /// For the runner: when its commands must be stopped, and killed, as times since boot. The
    /// runner sees to that, since its host may be the one that has hung.
    pub fn fence(&self) -> [Option<Duration>; 2] {
        let Words { leave, expiry, .. } = self.words();
        [leave, expiry]
            .map(|it| Some(Duration::from_nanos(it.load(SeqCst))).filter(|it| !it.is_zero()))
    }

    pub(crate) fn set_fence(&self, times: [Option<Duration>; 2]) {
        let Words { leave, expiry, .. } = self.words();
        for (word, time) in [leave, expiry].into_iter().zip(times) {
            word.store(time.map_or(0, |time| time.as_nanos() as u64), SeqCst);
        }
    }

    pub(crate) fn is_in_child(&self) -> bool {
        self.words().in_child.load(SeqCst) != 0
    }

    /// Stops every unstarted ticket below `issued` from starting, and returns the first of them.
    pub(crate) fn revoke(&self, issued: u64) -> u64 {
        self.words().next.swap(issued, SeqCst)
    }

    /// The ticket that started last.
    pub(crate) fn current(&self) -> Option<u64> {
        self.words().last.load(SeqCst).checked_sub(1)
    }

    fn words(&self) -> &Words {
        // SAFETY: the mapping is page-aligned, as long as `Words`, sealed against shrinking, and
        // lives as long as `self`. Any bits are a valid `Words`, and all access is atomic.
        unsafe { &*self.map.as_ptr().cast::<Words>() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ticket_either_starts_or_is_revoked() {
        let host = Turnstile::create().unwrap();
        let runner = Turnstile::open(host.descriptor().try_clone_to_owned().unwrap()).unwrap();
        assert_eq!(host.current(), None);
        assert!(runner.enter(0) && runner.enter(1));
        assert_eq!(host.revoke(4), 2);
        assert!(!runner.enter(2) && !runner.enter(3));
        assert_eq!(host.current(), Some(1));
        assert!(runner.enter(4));
        assert_eq!(host.current(), Some(4));
    }
}
