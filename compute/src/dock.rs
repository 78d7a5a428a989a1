//! Where a runner leaves the blobs that its tasks make, and how the host takes them from there.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

use jinni_proto::{
    BlobId,
    v1::{Blob, Outcome, Results, failure::Cause},
};
use tempfile::NamedTempFile;

use crate::wire;

#[derive(Clone)]
pub(crate) struct Dock {
    /// The runner writes here, and nowhere beside it.
    pub folder: PathBuf,
    /// Where a guest's files are copied to. No other file may enter the cache: a task can keep a
    /// descriptor, a mapping or a link, and through those write to a file wherever it is moved.
    copies: Option<PathBuf>,
}

impl Dock {
    pub fn create(scratch: &Path, is_guest: bool) -> io::Result<Self> {
        let (folder, copies) = (scratch.join("results"), is_guest.then(|| scratch.join("copies")));
        copies.iter().chain([&folder]).try_for_each(fs::create_dir)?;
        Ok(Self { folder, copies })
    }

    /// Whether these must be [copied](Self::copy) before their files can be taken.
    pub fn must_copy(&self, results: &Results) -> bool {
        self.copies.is_some() && results.outcomes.iter().any(Outcome::has_blobs)
    }

    /// Copies a guest's files, and fails the outcomes whose files are unfit. It blocks.
    pub fn copy(&self, results: &mut Results) {
        let Some(copies) = &self.copies else { return };
        for outcome in &mut results.outcomes {
            let copy = |blob| {
                let blob = BlobId::from_wire(Some(blob)).map_err(io::Error::other)?;
                let name = wire::result_name(outcome.id, blob);
                let held = self.folder.with_file_name("held");
                let Some(held) = take_file(&self.folder.join(&name), held, blob.size)? else {
                    return Ok(());
                };
                let original = File::open(&held);
                fs::remove_file(held)?;
                let mut copy = NamedTempFile::new_in(copies)?;
                io::copy(&mut original?.take(blob.size), copy.as_file_mut())?;
                copy.persist(copies.join(name)).map(drop).map_err(io::Error::from)
            };
            let copied = made_by(outcome).try_for_each(copy);
            if let Err(cause) = copied {
                *outcome = unstored(outcome.id, &cause);
            }
        }
    }

    /// The file with a blob that a task has made, if there is one.
    pub fn take(&self, task: u64, blob: BlobId) -> io::Result<Option<PathBuf>> {
        let left = self.copies.as_ref().unwrap_or(&self.folder).join(wire::result_name(task, blob));
        take_file(&left, self.folder.with_file_name("taken"), blob.size)
    }
}

/// The blobs that an outcome names, less those that are on other hosts.
pub(crate) fn made_by(outcome: &Outcome) -> impl Iterator<Item = &Blob> {
    let handles = outcome.handles.iter().flat_map(|it| &it.handles);
    let named = handles.filter(|it| it.holder.is_none()).filter_map(|it| it.blob.as_ref());
    outcome.large_value.as_deref().into_iter().chain(named)
}

pub(crate) fn unstored(task: u64, cause: &dyn std::error::Error) -> Outcome {
    Outcome::failed(task, Cause::Encoding, format!("its result could not be stored: {cause}"))
}

/// Moves the file that a runner has `left`, if it has, to where only the host can write.
///
/// It could be a link to one of the host's own files, or become one after a look. So the look
/// comes after the move.
fn take_file(left: &Path, taken: PathBuf, size: u64) -> io::Result<Option<PathBuf>> {
    match fs::rename(left, &taken) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
        moved => moved?,
    }
    let facts = taken.symlink_metadata()?;
    if !facts.is_file() || facts.len() != size {
        return Err(io::Error::other("it is not a plain file of the stated size"));
    }
    Ok(Some(taken))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    /// What the host gets of a guest's six-byte result, which `leave` has made.
    fn receive<T>(dock: &Dock, leave: impl FnOnce(&Path) -> T) -> (Option<PathBuf>, T) {
        let blob = BlobId::transient(6);
        let kept = leave(&dock.folder.join(wire::result_name(0, blob)));
        let outcome = Outcome { large_value: Some(blob.to_wire().into()), ..Outcome::default() };
        let mut results = Results { outcomes: vec![outcome], ..Results::default() };
        assert!(dock.must_copy(&results));
        dock.copy(&mut results);
        let taken = dock.take(0, blob).unwrap();
        assert_eq!(results.outcomes[0].failure.is_some(), taken.is_none());
        (taken, kept)
    }

    #[test]
    fn only_a_plain_file_of_the_stated_size_is_a_result() {
        let scratch = tempfile::tempdir().unwrap();
        let dock = Dock::create(scratch.path(), true).unwrap();
        // A link is as long as the name in it.
        fs::write(scratch.path().join("secret"), "secret").unwrap();
        let link = |left: &Path| std::os::unix::fs::symlink("secret", left).unwrap();
        assert_eq!(receive(&dock, link).0, None);
        assert_eq!(receive(&dock, |left| fs::write(left, "too long").unwrap()).0, None);
        assert!(receive(&dock, |left| fs::write(left, "result").unwrap()).0.is_some());
    }

    #[test]
    fn what_a_guest_writes_after_its_result_does_not_reach_the_cache() {
        let scratch = tempfile::tempdir().unwrap();
        let dock = Dock::create(scratch.path(), true).unwrap();
        let link = dock.folder.join("link");
        let (taken, mut open) = receive(&dock, |left| {
            fs::write(left, "result").unwrap();
            fs::hard_link(left, &link).unwrap();
            File::options().append(true).open(left).unwrap()
        });
        fs::write(link, "change").unwrap();
        open.write_all(b" and more").unwrap();
        assert_eq!(fs::read_to_string(taken.unwrap()).unwrap(), "result");
    }
}
