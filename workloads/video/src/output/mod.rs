//! The output, which appears whole or not at all.

mod muxer;
mod pictures;
mod tracks;

use std::{
    fs::{self, File},
    io,
    os::fd::AsFd,
    path::{Path, PathBuf},
};

use jinni_files::{Destination, Existing, identity};
use tempfile::TempDir;

pub use self::{
    muxer::{IdleMuxer, Muxer},
    pictures::Sink,
    tracks::Tracks,
};
use crate::{JobError, job::quoted};

pub struct Output {
    /// For messages.
    pub name: String,
    /// Where to write now. `None` is stdout.
    pub path: Option<PathBuf>,
    /// Where that moves at the end. A pipe or a device is written in place.
    destination: Option<Destination>,
    scratch: TempDir,
}

impl Output {
    /// `-` is stdout.
    pub fn create(path: &Path, existing: Existing, input: &Path) -> Result<Self, JobError> {
        let is_stdout = path == "-";
        let name = if is_stdout { "stdout".into() } else { quoted(path) };
        if is_stdout || fs::metadata(path).is_ok_and(|it| !it.is_file() && !it.is_dir()) {
            let scratch = TempDir::new().map_err(JobError::writing("a scratch folder"))?;
            let path = (!is_stdout).then(|| path.into());
            return Ok(Self { name, path, destination: None, scratch });
        }
        let input = identity(if input == "-" { Path::new("/dev/stdin") } else { input });
        if input.is_some() && input == identity(path) {
            return Err(JobError::Options(format!("{name} is the input too")));
        }
        let destination = Destination::new(path, existing).map_err(|it| refusal(&name, it))?;
        let scratch = destination.workshop().map_err(JobError::writing(&name))?;
        // ffmpeg chooses the container by the extension.
        let path = Some(scratch.path().join("output").with_extension(extension(path)));
        Ok(Self { name, path, destination: Some(destination), scratch })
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
        let (Some(path), Some(destination)) = (&self.path, self.destination) else { return Ok(()) };
        destination.publish(path).map_err(|cause| refusal(&self.name, cause))
    }
}

fn refusal(name: &str, cause: io::Error) -> JobError {
    match cause.kind() {
        io::ErrorKind::AlreadyExists => JobError::Exists(name.into()),
        _ => JobError::writing(name)(cause),
    }
}

/// In lower case, and empty if there is none.
pub fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}
