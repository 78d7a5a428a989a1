//! The blobs on a host's disk, and what keeps each one there.
//!
//! A blob is the file `<user>/<hash>-<size>`, with `.part` added until all of it has come. No file
//! is trusted until it has been hashed, so nothing need be synced, and no index can go stale.

mod copy;
mod fill;
mod ledger;
mod pin;
#[cfg(test)]
mod tests;

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use bytesize::ByteSize;
use jinni_proto::{
    BlobId, UserId,
    v1::{DiskRoom, Stock},
};
use parking_lot::Mutex;
use tokio::{runtime::Handle, sync::Notify};

pub(crate) use self::copy::State;
use self::ledger::{Key, Ledger};
pub use self::pin::Pin;
use crate::Error;

const PARTIAL: &str = "part";
const TRANSIENT: &str = "once";
/// A small disk keeps only this share of itself free.
const RESERVE_DIVISOR: u64 = 20;

/// How much of a disk a store may take.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The most that its blobs take in all.
    pub quota: u64,
    /// The most that unused ones take.
    pub spare: u64,
    /// What it leaves free on the disk, unless that is over a twentieth of the disk.
    pub reserve: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self { quota: 20 << 30, spare: u64::MAX, reserve: 2 << 30 }
    }
}

/// A folder of blobs, kept apart by user.
#[derive(Clone)]
pub struct Store(Arc<Shared>);

struct Shared {
    root: PathBuf,
    limits: Limits,
    /// Files are unlinked under this lock, so that none goes after its blob has been pinned anew.
    ledger: Mutex<Ledger>,
    /// Held from finding room on the disk until taking it.
    allotment: Mutex<()>,
    news: Notify,
}

impl Store {
    /// Opens the folder, with what an earlier run left in it.
    pub fn open(root: PathBuf, limits: Limits) -> io::Result<Self> {
        fs::create_dir_all(&root)?;
        let mut found = Vec::new();
        for folder in fs::read_dir(&root)? {
            let folder = folder?;
            let Ok(user) = folder.file_name().to_string_lossy().parse() else { continue };
            for file in fs::read_dir(folder.path())? {
                let path = file?.path();
                let is_whole = path.extension().is_none();
                match named_by(&path) {
                    Some(blob) if is_whole || path.extension() == Some(PARTIAL.as_ref()) => {
                        found.push((path.metadata()?.modified()?, (user, blob), is_whole));
                    }
                    _ => fs::remove_file(path)?,
                }
            }
        }
        let (ledger, allotment, news) = Default::default();
        let store = Self(Arc::new(Shared { root, limits, ledger, allotment, news }));
        found.sort_by_key(|(used, ..)| *used);
        for (_, (user, blob), is_whole) in found {
            store.pin(user, blob).rediscover(is_whole);
        }
        // The quota may have been lowered.
        let _ = store.make_room(0, 0);
        Ok(store)
    }

    /// The folder in which each of this user's blobs has its [name](file_name).
    pub fn folder(&self, user: UserId) -> PathBuf {
        self.0.root.join(user.to_string())
    }

    /// Claims a blob, whether or not it is here yet.
    pub fn pin(&self, user: UserId, blob: BlobId) -> Pin {
        let copy = self.0.ledger.lock().pin((user, blob));
        Pin::new(self.clone(), (user, blob), copy)
    }

    /// Every blob that is whole, as far as is known.
    pub fn stock(&self) -> Stock {
        self.0.ledger.lock().stock()
    }

    /// How many bytes its blobs take, and the most that they may.
    pub fn usage(&self) -> (u64, u64) {
        (self.0.ledger.lock().bytes, self.0.limits.quota)
    }

    /// The next change in the [stock](Self::stock). Safe to cancel.
    pub async fn news(&self) -> Stock {
        self.0.news.notified().await;
        self.0.ledger.lock().take_news()
    }

    /// Whether there would be room for a blob if no other were in use.
    pub fn could_hold(&self, blob: BlobId) -> bool {
        let room =
            |(free, reserve): (u64, u64)| free + self.0.ledger.lock().bytes - reserve.min(free);
        blob.size <= self.disk().map_or(0, room).min(self.0.limits.quota)
    }

    /// How much room its disk has, and whether that takes a new file. It blocks.
    pub fn examine(&self) -> DiskRoom {
        let room = self.disk().and_then(|(free, reserve)| {
            tempfile::tempfile_in(&self.0.root)?;
            Ok((free + self.0.ledger.lock().bytes).saturating_sub(reserve))
        });
        DiskRoom {
            folder: self.0.root.display().to_string(),
            fault: room.as_ref().err().map(ToString::to_string).unwrap_or_default(),
            usable_bytes: room.unwrap_or(0),
        }
    }

    /// How much of the disk is free, and how much must stay so.
    fn disk(&self) -> io::Result<(u64, u64)> {
        let disk = rustix::fs::statvfs(&self.0.root)?;
        let reserve = self.0.limits.reserve.min(disk.f_blocks * disk.f_frsize / RESERVE_DIVISOR);
        Ok((disk.f_bavail * disk.f_frsize, reserve))
    }

    /// Evicts until the quota has room for `bytes` more, and the disk for `unwritten` more.
    fn make_room(&self, bytes: u64, unwritten: u64) -> Result<(), Error> {
        let (quota, (free, reserve)) = (self.0.limits.quota, self.disk()?);
        let doomed = self.edit(|ledger| {
            let over_quota = (ledger.bytes + bytes).saturating_sub(quota);
            let over_reserve = (unwritten + reserve).saturating_sub(free);
            let [size, in_use] = [bytes, ledger.bytes - ledger.unused_bytes].map(ByteSize);
            if over_quota > ledger.unused_bytes {
                return Err(Error::NoRoom(format!(
                    "its cache has no room for {size}: it may hold {}, and {in_use} is in use; \
                     raise the host's --cache-size",
                    ByteSize(quota)
                )));
            }
            if over_reserve > ledger.unused_bytes {
                return Err(Error::NoRoom(format!(
                    "its disk has no room for {size}: {} is free, and {} must stay so",
                    ByteSize(free + ledger.unused_bytes),
                    ByteSize(reserve)
                )));
            }
            let goal = ledger.bytes - over_quota.max(over_reserve);
            Ok(self.evict_while(ledger, |ledger| ledger.bytes > goal))
        });
        doomed.map(drop)
    }

    fn release(&self, key: Key) {
        let doomed = self.edit(|ledger| {
            let mut doomed = if ledger.unpin(key) { self.unlink(key) } else { Vec::new() };
            let spare = self.0.limits.spare;
            doomed.extend(self.evict_while(ledger, |ledger| ledger.has_too_many_unused(spare)));
            doomed
        });
        if let (false, Ok(runtime)) = (doomed.is_empty(), Handle::try_current()) {
            runtime.spawn_blocking(|| drop(doomed));
        }
    }

    fn evict_while(&self, ledger: &mut Ledger, is_over: impl Fn(&Ledger) -> bool) -> Vec<File> {
        let evicted = std::iter::from_fn(|| is_over(ledger).then(|| ledger.evict())?);
        evicted.flat_map(|key| self.unlink(key)).collect()
    }

    /// Freeing a large file takes a while, and happens when the returned handle is closed.
    fn unlink(&self, key: Key) -> Vec<File> {
        const LARGE_BYTES: u64 = 16 << 20;
        let unlink = |path: PathBuf| {
            let file = (key.1.size >= LARGE_BYTES).then(|| File::open(&path).ok()).flatten();
            fs::remove_file(path).ok().and(file)
        };
        self.paths(key).into_iter().filter_map(unlink).collect()
    }

    fn edit<T>(&self, edit: impl FnOnce(&mut Ledger) -> T) -> T {
        let mut ledger = self.0.ledger.lock();
        let outcome = edit(&mut ledger);
        if ledger.has_news() {
            self.0.news.notify_one();
        }
        outcome
    }

    /// While it is partial, and once it is whole.
    fn paths(&self, (user, blob): Key) -> [PathBuf; 2] {
        let whole = self.folder(user).join(file_name(blob));
        [whole.with_added_extension(PARTIAL), whole]
    }
}

/// What a whole blob is called in its user's [folder](Store::folder).
pub fn file_name(blob: BlobId) -> PathBuf {
    let extension = if blob.is_transient { TRANSIENT } else { "" };
    Path::new(&format!("{blob}-{}", blob.size)).with_extension(extension)
}

fn named_by(file: &Path) -> Option<BlobId> {
    let (hash, size) = file.file_stem()?.to_str()?.split_once('-')?;
    Some(BlobId { hash: hash.parse().ok()?, size: size.parse().ok()?, is_transient: false })
}
