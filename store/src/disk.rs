//! The blobs on a host's disk, and what keeps each one there.
//!
//! A blob is the file `<user>/<hash>`. Programs are executable, and outlast a restart.

use std::{
    collections::HashMap,
    fs::{self, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

use jinni_proto::{BlobId, UserId};
use parking_lot::Mutex;
use tempfile::NamedTempFile;
use tokio::sync::watch;

/// Past either, the unpinned programs that were used longest ago are deleted.
const PROGRAM_QUOTA_BYTES: u64 = 2 << 30;
const PROGRAM_QUOTA_COUNT: usize = 256;
const EXECUTABLE: u32 = 0o700;

/// What a blob is, which decides how long it stays.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// An executable. It stays cached after its last pin.
    Program,
    /// An argument or result. It goes with its last pin.
    Value,
}

type Key = (UserId, BlobId);

/// A folder of blobs, kept apart by user.
#[derive(Clone)]
pub struct Store(Arc<Shared>);

struct Shared {
    root: PathBuf,
    entries: Mutex<HashMap<Key, Entry>>,
}

struct Entry {
    kind: Kind,
    pins: usize,
    present: watch::Sender<bool>,
    used: SystemTime,
}

impl Entry {
    fn new(kind: Kind, present: bool, used: SystemTime) -> Self {
        Self { kind, pins: 0, present: watch::Sender::new(present), used }
    }

    fn is_cached_program(&self) -> bool {
        self.kind == Kind::Program && *self.present.borrow()
    }
}

/// A claim on a blob: while it lives, the store accepts the blob and then keeps it.
pub struct Pin {
    store: Store,
    key: Key,
    present: watch::Receiver<bool>,
}

impl Store {
    /// Opens the folder. Cached programs stay, and whatever else the last run left is deleted.
    pub fn open(root: PathBuf) -> io::Result<Self> {
        fs::create_dir_all(&root)?;
        let mut entries = HashMap::new();
        for folder in fs::read_dir(&root)? {
            let folder = folder?;
            let Ok(user) = folder.file_name().to_string_lossy().parse() else { continue };
            for file in fs::read_dir(folder.path())? {
                let file = file?;
                let facts = file.metadata()?;
                match blake3::Hash::from_hex(file.file_name().as_encoded_bytes()) {
                    Ok(hash) if facts.permissions().mode() & EXECUTABLE == EXECUTABLE => {
                        let entry = Entry::new(Kind::Program, true, facts.modified()?);
                        entries.insert((user, BlobId { hash, size: facts.len() }), entry);
                    }
                    _ => fs::remove_file(file.path())?,
                }
            }
        }
        Ok(Self(Arc::new(Shared { root, entries: Mutex::new(entries) })))
    }

    /// The folder in which each of this user's blobs is named by its hash.
    pub fn folder(&self, user: UserId) -> PathBuf {
        self.0.root.join(user.to_string())
    }

    /// Claims a blob, whether or not it is here yet.
    pub fn pin(&self, user: UserId, blob: BlobId, kind: Kind) -> Pin {
        let mut entries = self.0.entries.lock();
        let fresh = || Entry::new(kind, false, SystemTime::now());
        self.claim((user, blob), entries.entry((user, blob)).or_insert_with(fresh))
    }

    /// Moves a finished file on the same file system into the store, as a value.
    pub fn adopt(&self, user: UserId, blob: BlobId, file: &Path) -> io::Result<Pin> {
        let pin = self.pin(user, blob, Kind::Value);
        fs::create_dir_all(self.folder(user))?;
        fs::rename(file, pin.path())?;
        self.mark_present(pin.key);
        Ok(pin)
    }

    /// The programs that are here.
    pub fn programs(&self) -> Vec<(UserId, BlobId)> {
        let entries = self.0.entries.lock();
        entries.iter().filter(|(_, entry)| entry.is_cached_program()).map(|(key, _)| *key).collect()
    }

    /// Claims a blob only if it is here or wanted.
    pub(crate) fn pin_known(&self, user: UserId, blob: BlobId) -> Option<(Pin, Kind)> {
        let mut entries = self.0.entries.lock();
        let entry = entries.get_mut(&(user, blob))?;
        Some((self.claim((user, blob), entry), entry.kind))
    }

    fn claim(&self, key: Key, entry: &mut Entry) -> Pin {
        entry.pins += 1;
        Pin { store: self.clone(), key, present: entry.present.subscribe() }
    }

    fn mark_present(&self, key: Key) {
        if let Some(entry) = self.0.entries.lock().get(&key) {
            entry.present.send_replace(true);
        }
    }

    fn release(&self, key: Key) {
        let mut entries = self.0.entries.lock();
        let Some(entry) = entries.get_mut(&key) else { return };
        entry.pins -= 1;
        entry.used = SystemTime::now();
        let doomed = match (entry.pins, entry.is_cached_program()) {
            (0, true) => over_quota(&entries),
            (0, false) => vec![key],
            _ => Vec::new(),
        };
        for key in doomed {
            entries.remove(&key);
            // It may never have arrived. Any other leftover goes at the next start.
            let _ = fs::remove_file(self.path(key));
        }
    }

    fn path(&self, (user, blob): Key) -> PathBuf {
        self.folder(user).join(blob.to_string())
    }
}

fn over_quota(entries: &HashMap<Key, Entry>) -> Vec<Key> {
    let mut programs: Vec<_> = entries.iter().filter(|(_, it)| it.is_cached_program()).collect();
    programs.sort_by_key(|(_, entry)| std::cmp::Reverse(entry.used));
    let mut bytes = 0;
    let mut doomed = Vec::new();
    for (newer, (key, entry)) in programs.into_iter().enumerate() {
        bytes += key.1.size;
        if entry.pins == 0 && (bytes > PROGRAM_QUOTA_BYTES || newer >= PROGRAM_QUOTA_COUNT) {
            doomed.push(*key);
        }
    }
    doomed
}

impl Pin {
    /// Which blob this is.
    pub fn blob(&self) -> BlobId {
        self.key.1
    }

    /// Where the blob is, once present.
    pub fn path(&self) -> PathBuf {
        self.store.path(self.key)
    }

    /// Whether the whole blob is on disk.
    pub fn is_present(&self) -> bool {
        *self.present.borrow()
    }

    /// Resolves when the blob is present, or is no longer wanted. The future is not a claim.
    pub fn settled(&self) -> impl Future<Output = ()> + Send + use<> {
        let mut present = self.present.clone();
        async move {
            let _ = present.wait_for(|present| *present).await;
        }
    }

    /// A file to receive the blob into.
    pub(crate) fn draft(&self) -> io::Result<NamedTempFile> {
        let folder = self.store.folder(self.key.0);
        fs::create_dir_all(&folder)?;
        NamedTempFile::new_in(folder)
    }

    /// Makes a verified draft the blob.
    pub(crate) fn publish(&self, draft: NamedTempFile, kind: Kind) -> io::Result<()> {
        if kind == Kind::Program {
            draft.as_file().set_permissions(Permissions::from_mode(EXECUTABLE))?;
            // A program is trusted after a restart, so a power cut must not leave half of one.
            draft.as_file().sync_data()?;
        }
        // Closed first: a file that is open for writing cannot be run.
        draft.into_temp_path().persist(self.path())?;
        self.store.mark_present(self.key);
        Ok(())
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        self.store.release(self.key);
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn add(store: &Store, user: UserId, content: &[u8], kind: Kind) -> Pin {
        let pin = store.pin(user, BlobId::of(content), kind);
        let mut draft = pin.draft().unwrap();
        draft.write_all(content).unwrap();
        pin.publish(draft, kind).unwrap();
        pin
    }

    #[test]
    fn a_value_goes_with_its_last_pin() {
        let folder = tempfile::tempdir().unwrap();
        let (store, user) = (Store::open(folder.path().into()).unwrap(), UserId::random());
        let first = add(&store, user, b"value", Kind::Value);
        let second = store.pin(user, first.blob(), Kind::Value);
        let path = first.path();
        drop(first);
        assert_eq!(fs::read(&path).unwrap(), b"value");
        drop(second);
        assert!(!path.exists());
    }

    #[test]
    fn programs_outlast_a_restart_and_values_do_not() {
        let folder = tempfile::tempdir().unwrap();
        let (store, user) = (Store::open(folder.path().into()).unwrap(), UserId::random());
        let program = add(&store, user, b"program", Kind::Program);
        let value = add(&store, user, b"value", Kind::Value);
        let reopened = Store::open(folder.path().into()).unwrap();
        assert_eq!(reopened.programs(), [(user, program.blob())]);
        assert!(!value.path().exists());
        assert!(!reopened.pin(UserId::random(), program.blob(), Kind::Program).is_present());
    }

    #[test]
    fn the_quota_evicts_the_oldest_program_that_is_not_in_use() {
        let entry = |age: u64, pins| {
            let used = SystemTime::now() - std::time::Duration::from_secs(age);
            let blob = BlobId { size: PROGRAM_QUOTA_BYTES / 2, ..BlobId::of(&age.to_le_bytes()) };
            ((UserId::random(), blob), Entry { pins, ..Entry::new(Kind::Program, true, used) })
        };
        let entries = [entry(10, 0), entry(20, 0), entry(30, 0), entry(40, 1)];
        let oldest_unused = entries[2].0;
        assert_eq!(over_quota(&entries.into()), [oldest_unused]);
    }
}
