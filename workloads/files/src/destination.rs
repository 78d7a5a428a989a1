//! An output that takes its name only when it is complete.

use std::{
    fs::{self, File, Permissions},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use tempfile::{Builder, TempDir, TempPath};

use crate::unnamed;

const HIDDEN: &str = ".jinni-";

/// What becomes of a file that has the output's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Existing {
    /// It stays, even if it came during the work. The error is [`io::ErrorKind::AlreadyExists`].
    Keep,
    /// The output takes its place and its permissions, unless it is read-only.
    Replace,
}

impl Existing {
    /// As an option such as `--force` says.
    pub fn replace_if(is_forced: bool) -> Self {
        if is_forced { Self::Replace } else { Self::Keep }
    }
}

/// A path that can take an output. Errors do not name it; the caller's message should.
#[derive(Debug)]
pub struct Destination {
    /// Absolute, and past any link, which so stays a link.
    path: PathBuf,
    existing: Existing,
    permissions: Option<Permissions>,
}

impl Destination {
    /// Refuses now what would be refused after the work.
    pub fn new(path: &Path, existing: Existing) -> io::Result<Self> {
        let refuse = |reason| Err(io::Error::other(reason));
        let old = fs::metadata(path).ok();
        match &old {
            _ if path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/") => {
                return refuse("it is a folder");
            }
            Some(old) if !old.is_file() => return refuse("it is not a regular file"),
            _ if existing == Existing::Keep && path.symlink_metadata().is_ok() => {
                return Err(io::ErrorKind::AlreadyExists.into());
            }
            Some(old) if old.permissions().readonly() => return refuse("it is read-only"),
            _ => {}
        }
        let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        let destination = Self { path, existing, permissions: old.map(|it| it.permissions()) };
        if !destination.folder().is_dir() {
            return refuse("its folder does not exist");
        }
        Ok(destination)
    }

    /// The folder that the output will be in.
    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    /// An empty file to write the output to.
    pub fn draft(self) -> io::Result<Draft> {
        let linkable = unnamed::linkable(self.folder()).filter(|it| unnamed::alias(it).is_some());
        let (file, name) = match linkable {
            Some(file) => (file, None),
            None => {
                let create = |path: &Path| File::create_new(path);
                let (file, name) = hidden().make_in(self.folder(), create)?.into_parts();
                (file, Some(name))
            }
        };
        // A private file's successor is private while it is written, too.
        self.permissions.clone().map(|old| file.set_permissions(old)).transpose()?;
        Ok(Draft { file, name, destination: self })
    }

    /// A private folder beside the output, for a program that must be given a path to write to.
    pub fn workshop(&self) -> io::Result<TempDir> {
        let made = hidden().permissions(Permissions::from_mode(0o700)).tempdir_in(self.folder());
        // The cause's own text would name that folder.
        made.map_err(|cause| cause.kind().into())
    }

    /// Moves a file from the [workshop](Self::workshop) into place.
    pub fn publish(self, finished: &Path) -> io::Result<()> {
        self.permissions.clone().map(|old| fs::set_permissions(finished, old)).transpose()?;
        self.rename(TempPath::try_from_path(finished)?)
    }

    fn rename(&self, finished: TempPath) -> io::Result<()> {
        Ok(match self.existing {
            Existing::Keep => finished.persist_noclobber(&self.path),
            Existing::Replace => finished.persist(&self.path),
        }?)
    }
}

/// An output that is being written. If it is dropped, nothing is left of it.
#[derive(Debug)]
pub struct Draft {
    /// Open for reading and writing.
    pub file: File,
    /// A hidden name, on a file system that has no files without one.
    name: Option<TempPath>,
    destination: Destination,
}

impl Draft {
    /// The folder that the output will be in.
    pub fn folder(&self) -> &Path {
        self.destination.folder()
    }

    /// Gives it its name. Returns whether it took the place of another file.
    pub fn publish(self) -> io::Result<bool> {
        let Self { file, name, destination } = self;
        let link = |path: &Path| unnamed::link(&file, path);
        let name = match name {
            Some(name) => name,
            None => hidden().make_in(destination.folder(), link)?.into_temp_path(),
        };
        let is_replacement = destination.path.exists();
        destination.rename(name).map(|()| is_replacement)
    }
}

/// What is the same for every name of a file, so that an output can be told from its input.
pub fn identity(path: &Path) -> Option<(u64, u64)> {
    fs::metadata(path).ok().map(|it| (it.dev(), it.ino()))
}

fn hidden() -> Builder<'static, 'static> {
    let mut builder = Builder::new();
    builder.prefix(HIDDEN);
    builder
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn draft(path: &Path, existing: Existing) -> Draft {
        let mut draft = Destination::new(path, existing).unwrap().draft().unwrap();
        draft.file.write_all(b"new").unwrap();
        draft
    }

    #[test]
    fn a_file_that_comes_during_the_work_is_kept_and_nothing_else_is_left() {
        let folder = TempDir::new().unwrap();
        let path = folder.path().join("out");
        let late = draft(&path, Existing::Keep);
        fs::write(&path, "old").unwrap();
        assert_eq!(late.publish().unwrap_err().kind(), io::ErrorKind::AlreadyExists);
        drop(draft(&path, Existing::Replace));
        assert_eq!(fs::read(&path).unwrap(), b"old");
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    }

    #[test]
    fn a_link_stays_a_link_and_a_private_file_stays_private() {
        let folder = TempDir::new().unwrap();
        let [path, link] = ["out", "link"].map(|name| folder.path().join(name));
        fs::write(&path, "old").unwrap();
        fs::set_permissions(&path, Permissions::from_mode(0o600)).unwrap();
        std::os::unix::fs::symlink(&path, &link).unwrap();
        let state = || (fs::read(&path).unwrap(), path.metadata().unwrap().mode() & 0o777);

        assert!(draft(&link, Existing::Replace).publish().unwrap());
        assert_eq!(state(), (b"new".into(), 0o600));

        let destination = Destination::new(&link, Existing::Replace).unwrap();
        let workshop = destination.workshop().unwrap();
        let finished = workshop.path().join("finished");
        fs::write(&finished, "newer").unwrap();
        destination.publish(&finished).unwrap();
        assert_eq!(state(), (b"newer".into(), 0o600));
        assert!(link.is_symlink());
    }
}
