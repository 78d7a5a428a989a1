//! Files that have no name, so that nothing is left behind however the program ends.

use std::{
    fs::{self, File, Permissions},
    io,
    os::{
        fd::AsRawFd,
        unix::fs::{FileExt, PermissionsExt},
    },
    path::{Path, PathBuf},
};

use tempfile::{Builder, TempPath};

use crate::Fault;

/// Larger scratch files go on disk, where memory can be taken back from them.
const MEMORY_BYTES: usize = 1 << 30;

/// A file of `len` zeros for this program's own use. A large one is in `folder`.
pub(crate) fn scratch(len: usize, folder: &Path) -> io::Result<File> {
    match system::in_memory().filter(|_| len <= MEMORY_BYTES) {
        Some(file) => file.set_len(len as u64).map(|()| file),
        None => {
            tempfile::tempfile_in(folder).and_then(|file| reserve(&file, len as u64).map(|()| file))
        }
    }
}

/// Lengthens a file, and finds out now if the disk has no room for it.
pub(crate) fn reserve(file: &File, len: u64) -> io::Result<()> {
    system::allocate(file, len)?;
    file.set_len(len)
}

/// All of a file, wherever its cursor is.
pub(crate) fn content(file: &File) -> io::Result<Vec<u8>> {
    let mut content = vec![0; file.metadata()?.len() as usize];
    file.read_exact_at(&mut content, 0).map(|()| content)
}

/// A path by which this user's other processes can open `file` while it is open here.
pub(crate) fn alias(file: &File) -> Option<PathBuf> {
    let path = Path::new("/proc").join(fs::read_link("/proc/self").ok()?);
    Some(path.join("fd").join(file.as_raw_fd().to_string()))
}

/// An output that takes its name only when it is complete.
pub(crate) struct Draft {
    pub(crate) file: File,
    /// A hidden name, on a file system that has no files without one.
    name: Option<TempPath>,
    target: PathBuf,
}

impl Draft {
    pub(crate) fn new(target: &Path) -> Result<Self, Fault> {
        // A link to the output stays a link.
        let target = fs::canonicalize(target).or_else(|_| std::path::absolute(target))?;
        let old = fs::metadata(&target).ok();
        match &old {
            Some(old) if !old.is_file() => return Err(Fault::refused("it is not a regular file")),
            Some(old) if old.permissions().readonly() => {
                return Err(Fault::refused("it is read-only"));
            }
            _ => {}
        }
        let folder = folder_of(&target);
        if !folder.is_dir() {
            return Err(Fault::refused("its folder does not exist"));
        }
        let (file, name) = match system::linkable(folder).filter(|file| alias(file).is_some()) {
            Some(file) => (file, None),
            None => {
                let named = hidden().permissions(Permissions::from_mode(0o666)).tempfile_in(folder);
                named.map(|it| it.into_parts()).map(|(file, name)| (file, Some(name)))?
            }
        };
        if let Some(old) = old {
            file.set_permissions(old.permissions())?;
        }
        Ok(Self { file, name, target })
    }

    pub(crate) fn folder(&self) -> &Path {
        folder_of(&self.target)
    }

    /// Returns whether it took the place of another file.
    pub(crate) fn publish(self) -> io::Result<bool> {
        let name = match self.name {
            Some(name) => name,
            None => {
                let link = |path: &Path| system::link(&self.file, path);
                hidden().make_in(folder_of(&self.target), link)?.into_temp_path()
            }
        };
        let is_replacement = self.target.exists();
        name.persist(&self.target)?;
        Ok(is_replacement)
    }
}

fn folder_of(file: &Path) -> &Path {
    file.parent().unwrap_or(file)
}

fn hidden() -> Builder<'static, 'static> {
    let mut builder = Builder::new();
    builder.prefix(".jinni-");
    builder
}

#[cfg(target_os = "linux")]
mod system {
    use rustix::{
        fs::{AtFlags, CWD, FallocateFlags, MemfdFlags, Mode, OFlags},
        io::Errno,
    };

    use super::*;

    pub(super) fn in_memory() -> Option<File> {
        rustix::fs::memfd_create("jinni-image", MemfdFlags::CLOEXEC).ok().map(File::from)
    }

    pub(super) fn linkable(folder: &Path) -> Option<File> {
        let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        rustix::fs::open(folder, flags, Mode::from(0o666)).ok().map(File::from)
    }

    pub(super) fn link(file: &File, path: &Path) -> io::Result<()> {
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

    pub(super) fn linkable(_: &Path) -> Option<File> {
        None
    }

    pub(super) fn link(_: &File, _: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub(super) fn allocate(_: &File, _: u64) -> io::Result<()> {
        Ok(())
    }
}
