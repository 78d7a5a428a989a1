//! Data that tasks name by a handle, and that travels and is cached apart from them.

mod bytes;
mod packed;
mod put;
mod shared;

use std::{
    collections::HashMap,
    fmt,
    path::PathBuf,
    sync::{Arc, LazyLock, OnceLock, Weak},
};

use jinni_proto::{BlobId, intern, v1};
use jinni_store::{Claim, Original, Parcel};
use parking_lot::Mutex;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

pub use self::{
    bytes::Bytes,
    packed::{Handles, Packed},
    put::Stored,
    shared::Shared,
};
use crate::{Error, client::Engine, error::inert, runner::block_on};

/// Every blob that this process has a handle to. Handles to equal content are one handle.
static KNOWN: LazyLock<Mutex<HashMap<BlobId, Weak<Known>>>> = LazyLock::new(Mutex::default);

/// A handle to bytes, from [`Grid::put`](crate::Grid::put) or from a task's output.
///
/// Put it anywhere in a task. That task's host gets the bytes before the task starts, unless it has
/// them already, and the scheduler prefers a host that has. Clones are cheap.
///
/// ```no_run
/// # use jinni::{Blob, prelude::*};
/// #[jinni::task]
/// async fn count(text: Blob, byte: u8) -> TaskResult<usize> {
///     Ok(text.read().await?.iter().filter(|it| **it == byte).count())
/// }
///
/// # async fn vowels(grid: Grid) -> Result<(), jinni::Error> {
/// let text = grid.put_file("corpus.txt").await?;
/// let counts: Vec<_> = grid.map(b"aeiou".map(|it| count(text.clone(), it))).try_collect().await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Blob(Arc<Known>);

struct Known {
    parcel: Arc<Parcel>,
    /// In a runner that has been given the blob: where its host has it.
    file: OnceLock<PathBuf>,
    /// The way to the hosts that keep it for this process.
    engine: Mutex<Option<Arc<Engine>>>,
}

impl Blob {
    /// Its size in bytes.
    pub fn len(&self) -> u64 {
        self.id().size
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The BLAKE3 of its bytes, in hex, as `b3sum` prints it.
    pub fn hash(&self) -> String {
        self.id().to_string()
    }

    /// Its bytes. In a task that was given the handle, they are a read-only memory map of the
    /// host's copy. Elsewhere they are read into memory, from a host if need be.
    ///
    /// # Errors
    ///
    /// [`Error::Blob`] if nobody has the bytes any more, or its file has changed.
    pub async fn read(&self) -> Result<Bytes, Error> {
        let mut trouble = match self.read_here() {
            Ok(bytes) => return Ok(bytes.into()),
            Err(trouble) => trouble,
        };
        let engine = self.0.engine.lock().clone();
        for (engine, host) in engine.iter().cycle().zip(self.parcel().holders()) {
            let (courier, blob, name) =
                (engine.route.courier.clone(), self.id(), host.name.clone());
            let fetch = async move { Ok(courier.fetch(&host, blob).await) };
            match engine.run(fetch).await? {
                Ok(bytes) => return Ok(bytes.into()),
                Err(cause) => trouble = format!("it cannot be read from {name}: {cause}"),
            }
        }
        Err(lost(self.id(), &trouble))
    }

    /// [`Blob::read`], for code that is not async.
    pub fn read_blocking(&self) -> Result<Bytes, Error> {
        block_on(self.read())
    }

    fn read_here(&self) -> Result<::bytes::Bytes, String> {
        match (self.0.file.get().map(|file| jinni_store::map_file(file)), self.parcel().original())
        {
            (Some(Ok(mapped)), _) => Ok(mapped),
            (_, Some(original)) => original.read().map_err(|cause| cause.to_string()),
            (Some(Err(cause)), None) => Err(format!("this host's copy cannot be read: {cause}")),
            (None, None) => Err("no host is known to have it".into()),
        }
    }

    /// Whoever holds a serialized value holds its [`Handles`] too, so this finds them.
    fn known<E: de::Error>(id: BlobId) -> Result<Self, E> {
        let known = KNOWN.lock().get(&id).and_then(Weak::upgrade);
        known.map(Self).ok_or_else(|| E::custom("it names a blob that did not come with it"))
    }

    pub(crate) fn named(id: BlobId) -> Self {
        let (file, engine) = Default::default();
        let unknown = || Arc::new(Known { parcel: Parcel::new(id).into(), file, engine });
        Self(intern(&mut KNOWN.lock(), id, unknown))
    }

    pub(crate) fn of(original: Original) -> Self {
        let blob = Self::named(original.blob());
        blob.parcel().fill(original);
        blob
    }

    /// One that this runner's host has.
    pub(crate) fn at_hand(id: BlobId, file: impl FnOnce() -> PathBuf, host: &v1::HostRef) -> Self {
        let blob = Self::named(id);
        blob.0.file.get_or_init(file);
        blob.parcel().held_by(host, None);
        blob
    }

    pub(crate) fn kept_by(&self, host: &v1::HostRef, claim: Claim, engine: &Weak<Engine>) {
        self.parcel().held_by(host, Some(claim));
        let _earlier = std::mem::replace(&mut *self.0.engine.lock(), engine.upgrade());
    }

    pub(crate) fn id(&self) -> BlobId {
        self.parcel().blob()
    }

    pub(crate) fn parcel(&self) -> &Arc<Parcel> {
        &self.0.parcel
    }
}

pub(crate) fn lost(blob: BlobId, reason: &str) -> Error {
    let (hash, size) = (blob.to_string(), blob.size);
    Error::Blob(format!("blob {hash:.12} of {size} bytes is lost: {}", inert(reason)))
}

/// Handles are equal if their bytes are.
impl PartialEq for Blob {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

impl Eq for Blob {}

impl std::hash::Hash for Blob {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.id().hash(state);
    }
}

impl fmt::Debug for Blob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Blob({:.12}, {} bytes)", self.id().to_string(), self.len())
    }
}

impl Serialize for Blob {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Handles::mention(self).map_err(ser::Error::custom)?;
        (self.id().hash.as_bytes(), self.len(), self.id().is_transient).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Blob {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (hash, size, is_transient): ([u8; 32], _, _) = Deserialize::deserialize(deserializer)?;
        Self::known(BlobId { hash: hash.into(), size, is_transient })
    }
}
