//! The output, which appears whole or not at all.

mod muxer;
mod pictures;
mod tracks;

use std::{
    fs::{self, File},
    io,
    os::{fd::AsFd, unix::fs::MetadataExt},
    path::{Path, PathBuf},
};

use tempfile::{TempDir, TempPath};

pub use self::{muxer::Muxer, pictures::Sink, tracks::Tracks};
use crate::{JobError, job::quoted};

pub struct Output {
    /// For messages.
    pub name: String,
    /// Where to write now. `None` is stdout.
    pub path: Option<PathBuf>,
    /// Where that moves at the end. A pipe or a device is written in place.
    target: Option<PathBuf>,
    may_replace: bool,
    /// Beside the target, so that the move is a rename.
    scratch: TempDir,
}

impl Output {
    /// `-` is stdout.
    pub fn create(path: &Path, may_replace: bool, input: &Path) -> Result<Self, JobError> {
        let is_stdout = path == "-";
        let name = if is_stdout { "stdout".into() } else { quoted(path) };
        let unwritable = JobError::writing(&name);
        let existing = fs::metadata(path).ok().filter(|_| !is_stdout);
        let input = fs::metadata(if input == "-" { Path::new("/dev/stdin") } else { input });
        let target = match existing {
            None if is_stdout => None,
            None if path.is_symlink() && !may_replace => {
                return Err(JobError::Exists(name.clone()));
            }
            None => Some(std::path::absolute(path).map_err(&unwritable)?),
            Some(it) if it.is_dir() => return Err(unwritable(io::ErrorKind::IsADirectory.into())),
            Some(it) if !it.is_file() => None,
            Some(it)
                if input.is_ok_and(|input| (input.dev(), input.ino()) == (it.dev(), it.ino())) =>
            {
                return Err(JobError::Options(format!("{name} is the input too")));
            }
            Some(_) if !may_replace => return Err(JobError::Exists(name.clone())),
            Some(_) => Some(fs::canonicalize(path).map_err(&unwritable)?),
        };
        let folder = target.as_deref().and_then(Path::parent).map(Path::to_owned);
        let scratch = TempDir::with_prefix_in(".jinni-", folder.unwrap_or_else(std::env::temp_dir));
        // The cause's own text would name the scratch folder.
        let scratch = scratch.map_err(|cause| unwritable(cause.kind().into()))?;
        let path = match &target {
            // ffmpeg chooses the container by the extension.
            Some(_) => Some(scratch.path().join("output").with_extension(extension(path))),
            None => (!is_stdout).then(|| path.into()),
        };
        drop(unwritable);
        Ok(Self { name, path, target, may_replace, scratch })
    }

    /// A folder that goes when this does.
    pub fn scratch(&self) -> &Path {
        self.scratch.path()
    }

    fn open(&self) -> Result<File, JobError> {
        let file = match &self.path {
            Some(path) => File::create(path),
            None => io::stdout().as_fd().try_clone_to_owned().map(File::from),
        };
        file.map_err(JobError::writing(&self.name))
    }

    /// Gives what was written its name.
    pub fn commit(self) -> Result<(), JobError> {
        let (Some(path), Some(target)) = (&self.path, &self.target) else { return Ok(()) };
        let moved = TempPath::try_from_path(path).and_then(|staged| match self.may_replace {
            true => Ok(staged.persist(target)?),
            false => Ok(staged.persist_noclobber(target)?),
        });
        moved.map_err(|cause| match cause.kind() {
            io::ErrorKind::AlreadyExists => JobError::Exists(self.name.clone()),
            _ => JobError::writing(&self.name)(cause),
        })
    }
}

/// In lower case, and empty if there is none.
pub fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}
