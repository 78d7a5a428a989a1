//! Files that have no name, and so cannot be left behind. All that is specific to Linux is here.

use std::{
    fs::{self, File},
    io,
    os::fd::AsRawFd,
    path::{Path, PathBuf},
};

pub(crate) use self::system::{link, linkable};

/// An empty file in memory, on a system that has such files.
pub fn in_memory() -> Option<File> {
    system::in_memory()
}

/// Lengthens a file, and finds out now if the disk has no room for it.
pub fn reserve(file: &File, len: u64) -> io::Result<()> {
    system::allocate(file, len)?;
    file.set_len(len)
}

/// A path by which this user's other processes can open `file` while it is open here.
pub fn alias(file: &File) -> Option<PathBuf> {
    let process = Path::new("/proc").join(fs::read_link("/proc/self").ok()?);
    Some(process.join("fd").join(file.as_raw_fd().to_string()))
}

#[cfg(target_os = "linux")]
mod system {
    use rustix::{
        fs::{AtFlags, CWD, FallocateFlags, MemfdFlags, Mode, OFlags},
        io::Errno,
    };

    use super::*;

    pub(super) fn in_memory() -> Option<File> {
        rustix::fs::memfd_create("jinni", MemfdFlags::CLOEXEC).ok().map(File::from)
    }

    pub(crate) fn linkable(folder: &Path) -> Option<File> {
        let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        rustix::fs::open(folder, flags, Mode::from(0o666)).ok().map(File::from)
    }

    pub(crate) fn link(file: &File, path: &Path) -> io::Result<()> {
        let alias = alias(file).ok_or(io::ErrorKind::NotFound)?;
        Ok(rustix::fs::linkat(CWD, alias, CWD, path, AtFlags::SYMLINK_FOLLOW)?)
    }

    pub(super) fn allocate(file: &File, len: u64) -> io::Result<()> {
        match rustix::fs::fallocate(file, FallocateFlags::empty(), 0, len) {
            Err(Errno::OPNOTSUPP) => Ok(()),
            outcome => Ok(outcome?),
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use super::*;

    pub(super) fn in_memory() -> Option<File> {
        None
    }

    pub(crate) fn linkable(_: &Path) -> Option<File> {
        None
    }

    pub(crate) fn link(_: &File, _: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub(super) fn allocate(_: &File, _: u64) -> io::Result<()> {
        Ok(())
    }
}
