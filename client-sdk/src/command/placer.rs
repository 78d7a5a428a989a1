//! Puts returned files where they were asked for: whole, and over nothing that anyone would miss.

use std::{
    fs::{self, Metadata, Permissions},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Component, Path, PathBuf},
    time::SystemTime,
};

use jinni_proto::v1::{FileStamp, PackedFile, Return};
use rustc_hash::FxHashSet;
use tempfile::TempPath;

use super::{
    Command, CommandOutput, Contents,
    paths::{as_path, nanos_since_1970, shown, to_wire},
};

/// Why a command's files are not in place.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PlaceError {
    /// The host sent a path that was not asked for.
    #[error("{} is not among the files that it may return", name(.0))]
    Unasked(PathBuf),
    /// A link here is in the way, below a returned folder, or leads nowhere.
    #[error("{} is a symbolic link here, and is left as it is", name(.0))]
    Link(PathBuf),
    /// This placer has already put another command's file there.
    #[error("another task has returned {} too", name(.0))]
    Clash(PathBuf),
    /// The file here is not as it was when the command was made.
    #[error("{} has changed here since the task was submitted, and is left as it is", name(.0))]
    Changed(PathBuf),
    /// A job that is collected elsewhere would replace a different file.
    #[error("{} is another file here, and is left as it is", name(.0))]
    InTheWay(PathBuf),
    /// The file system refused.
    #[error("cannot write {}: {}", name(.0), .1)]
    Io(PathBuf, io::Error),
}

fn name(path: &Path) -> String {
    shown(&to_wire(path))
}

/// Places the files of one job's commands.
#[derive(Debug, Default)]
pub struct Placer {
    /// Device and inode of each file so far, since one file may have many paths.
    placed: FxHashSet<(u64, u64)>,
    /// When the job began.
    since: Option<i64>,
    is_elsewhere: bool,
}

/// A file that is written, and has only to take its name.
struct Staged<'a> {
    file: TempPath,
    identity: (u64, u64),
    target: Target<'a>,
}

struct Target<'a> {
    path: PathBuf,
    asked: &'a Return,
    /// Whether it is inside what was asked for.
    is_below: bool,
}

impl Placer {
    /// For a job that began at `start`, and makes its commands as it goes. A file that has changed
    /// since then is replaced only by a command that was sent it.
    #[doc(hidden)]
    pub fn since(start: SystemTime) -> Self {
        Self { since: Some(nanos_since_1970(start)), ..Self::default() }
    }

    /// For a job that may have been submitted on another machine, or been placed before. No file
    /// inside a returned folder is replaced, and a file that is there already counts as placed.
    pub fn elsewhere() -> Self {
        Self { is_elsewhere: true, ..Self::default() }
    }

    /// Puts each file that `command` [returns](Command::returns) in its place. If any of them is
    /// refused, none is placed.
    ///
    /// # Errors
    ///
    /// Each [`PlaceError`] names a file. Only after an `Io` can some be in place.
    pub fn place(&mut self, command: &Command, output: &CommandOutput) -> Result<(), PlaceError> {
        let entries = output.entries().map(|(path, contents, is_executable)| {
            Ok((destination(&command.message.returns, path)?, contents, is_executable))
        });
        let mut entries = entries.collect::<Result<Vec<_>, _>>()?;
        let mut seen = FxHashSet::default();
        entries.retain(|(target, ..)| seen.insert(Path::new(".").join(&target.path)));
        let (mut staged, mut folders) = (Vec::new(), Vec::new());
        for (target, contents, is_executable) in entries {
            match contents.map(|contents| stage(&target.path, contents, is_executable)) {
                Some(Ok((file, identity))) => staged.push(Staged { file, identity, target }),
                Some(Err(cause)) => return Err(PlaceError::Io(target.path, cause)),
                None => folders.push(target.path),
            }
        }
        // Only now, since writing may have taken long.
        let replaces =
            staged.iter().map(|it| self.check(command, it)).collect::<Result<Vec<_>, _>>()?;
        for folder in folders {
            fs::create_dir_all(&folder).map_err(|cause| PlaceError::Io(folder, cause))?;
        }
        for (Staged { file, identity, target }, replaces) in staged.into_iter().zip(replaces) {
            // The staged file's path is absolute, which can lead through another mount of the folder.
            let path = file.with_file_name(target.path.file_name().unwrap_or_default());
            let renamed = if replaces { file.persist(path) } else { file.persist_noclobber(path) };
            renamed.map_err(|failure| PlaceError::Io(target.path, failure.error))?;
            self.placed.insert(identity);
        }
        Ok(())
    }

    /// Whether there is a file to replace. The new one gets its permissions.
    fn check(&self, command: &Command, staged: &Staged<'_>) -> Result<bool, PlaceError> {
        let Staged { file, target: Target { path: target, asked, is_below }, .. } = staged;
        let Ok(old) = target.symlink_metadata() else { return Ok(false) };
        let changed = nanos(old.ctime(), old.ctime_nsec());
        let is_asked = |input: &PackedFile| as_path(&asked.path).starts_with(as_path(&input.path));
        let was_sent = || command.message.inputs.iter().any(is_asked);
        // What a returned folder would hold was not known, so its files have no stamps.
        let is_as_asked = if *is_below {
            !self.is_elsewhere && changed < asked.asked
        } else {
            stamp(&old) == asked.replaces
        };
        let is_unchanged = is_as_asked && (self.since.is_none_or(|it| changed < it) || was_sent());
        if old.is_dir() {
            Err(PlaceError::Io(target.clone(), io::ErrorKind::IsADirectory.into()))
        } else if !old.is_file() {
            Err(PlaceError::Io(target.clone(), io::Error::other("it is not a regular file")))
        } else if self.placed.contains(&(old.dev(), old.ino())) {
            Err(PlaceError::Clash(target.clone()))
        } else if is_unchanged || (self.is_elsewhere && have_same_bytes(file, target)) {
            // A private file stays private. Some file systems have no permissions to set.
            if let Ok(new) = file.metadata() {
                let run_bits = new.mode() & (old.mode() >> 2) & 0o111;
                let _ = fs::set_permissions(
                    file,
                    Permissions::from_mode(old.mode() & 0o777 | run_bits),
                );
            }
            Ok(true)
        } else if self.is_elsewhere {
            Err(PlaceError::InTheWay(target.clone()))
        } else {
            Err(PlaceError::Changed(target.clone()))
        }
    }
}

/// Where the file that a host calls `path` belongs.
fn destination<'a>(returns: &'a [Return], path: &Path) -> Result<Target<'a>, PlaceError> {
    let below = |asked: &'a Return| Some((path.strip_prefix(as_path(&asked.path)).ok()?, asked));
    let nearest = returns.iter().filter_map(below).min_by_key(|(rest, _)| rest.as_os_str().len());
    let unasked = || PlaceError::Unasked(path.into());
    let (rest, asked) = nearest.ok_or_else(unasked)?;
    let mut target = as_path(&asked.destination).to_owned();
    // The user's own path may be a link, but none below it is followed or replaced.
    if target.is_symlink() {
        target = fs::canonicalize(&target).map_err(|_| PlaceError::Link(target))?;
    }
    for part in rest.components() {
        let Component::Normal(name) = part else { return Err(unasked()) };
        target.push(name);
        if target.is_symlink() {
            return Err(PlaceError::Link(target));
        }
    }
    Ok(Target { path: target, asked, is_below: !rest.as_os_str().is_empty() })
}

fn stage(
    target: &Path,
    contents: &Contents,
    is_executable: bool,
) -> io::Result<(TempPath, (u64, u64))> {
    let folder = target.parent().ok_or(io::ErrorKind::IsADirectory)?;
    let mut builder = tempfile::Builder::new();
    builder.prefix(".jinni-").permissions(Permissions::from_mode(match is_executable {
        true => 0o777,
        false => 0o666,
    }));
    let mut file = match builder.tempfile_in(folder) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
            fs::create_dir_all(folder).and_then(|()| builder.tempfile_in(folder))?
        }
        file => file?,
    };
    contents.copy_to(file.as_file_mut())?;
    let metadata = file.as_file().metadata()?;
    Ok((file.into_temp_path(), (metadata.dev(), metadata.ino())))
}

fn have_same_bytes(one: &Path, other: &Path) -> bool {
    let hash = |path| {
        io::Result::Ok(blake3::Hasher::new().update_reader(fs::File::open(path)?)?.finalize())
    };
    matches!((hash(one), hash(other)), (Ok(one), Ok(other)) if one == other)
}

/// `None` for a folder.
pub(super) fn stamp(file: &Metadata) -> Option<FileStamp> {
    let modified = nanos(file.mtime(), file.mtime_nsec());
    (!file.is_dir()).then_some(FileStamp { size: file.len(), modified })
}

fn nanos(seconds: i64, nanos: i64) -> i64 {
    seconds.saturating_mul(1_000_000_000).saturating_add(nanos)
}

#[cfg(test)]
mod tests {
    use jinni_proto::v1::CommandResult;

    use super::*;

    fn returning(paths: &[&str]) -> CommandOutput {
        let content = Some(bytes::Bytes::from("new").into());
        let file =
            |path| PackedFile { path: to_wire(path), content: content.clone(), executable: false };
        let result = CommandResult { files: paths.iter().map(file).collect(), ..<_>::default() };
        CommandOutput::assemble(result, |_| None).unwrap()
    }

    #[test]
    fn nothing_is_written_outside_what_was_asked_for() {
        let folder = tempfile::tempdir().unwrap();
        let [out, elsewhere] = ["out", "elsewhere"].map(|name| folder.path().join(name));
        [&out, &elsewhere].into_iter().try_for_each(fs::create_dir).unwrap();
        std::os::unix::fs::symlink(&elsewhere, out.join("link")).unwrap();
        let command = Command::new("make").returns_to("out", &out);
        let absolute = elsewhere.join("a");
        for path in ["a", "outer", "out/../elsewhere/a", "out/link/a", absolute.to_str().unwrap()] {
            let placed = Placer::default().place(&command, &returning(&["out/fine", path]));
            assert!(
                matches!(placed, Err(PlaceError::Unasked(_) | PlaceError::Link(_))),
                "{path}: {placed:?}"
            );
        }
        let count = |folder: &Path| fs::read_dir(folder).unwrap().count();
        assert_eq!([folder.path(), &out, &elsewhere].map(count), [2, 1, 0]);
    }

    #[test]
    fn a_job_can_be_collected_twice_elsewhere_and_replaces_nothing_there() {
        let folder = tempfile::tempdir().unwrap();
        let older = folder.path().join("older");
        fs::write(&older, "mine").unwrap();
        let mut command = Command::new("make").returns_to("out", folder.path());
        command.message.returns[0].asked = i64::MAX;
        for _ in 0..2 {
            Placer::elsewhere().place(&command, &returning(&["out/a"])).unwrap();
        }
        let placed = Placer::elsewhere().place(&command, &returning(&["out/older"]));
        assert!(matches!(placed, Err(PlaceError::InTheWay(path)) if path == older));
        assert_eq!(fs::read(&older).unwrap(), b"mine");
    }

    #[test]
    fn one_refused_file_keeps_back_the_rest_and_leaves_no_litter() {
        let folder = tempfile::tempdir().unwrap();
        let [a, b] = ["a", "b"].map(|name| folder.path().join(name));
        let command = Command::new("make").returns_to("a", &a).returns_to("b", &b);
        fs::write(&b, "mine").unwrap();
        let placed = Placer::default().place(&command, &returning(&["a", "b"]));
        assert!(matches!(placed, Err(PlaceError::Changed(path)) if path == b));
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
        assert_eq!(fs::read(&b).unwrap(), b"mine");
    }
}
