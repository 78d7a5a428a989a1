//! Making blobs, and putting them on hosts ahead of any task.

use std::{fmt, io, os::unix::fs::FileExt, path::Path, time::Duration};

use jinni_store::{Claim, Content, Original, Terms, open_regular};

use super::{Blob, Bytes, lost};
use crate::{Error, Grid, Host, error::inert, runner::block_on};

/// Hashing this much takes less time than handing it to another thread.
const QUICK_BYTES: u64 = 256 << 10;

impl Grid {
    /// Gives a handle to `bytes`, which are hashed and not copied. Nothing is sent until a task
    /// needs it, and a host that has lost it is sent it again.
    ///
    /// # Errors
    ///
    /// [`Error::Blob`] if there are over 64 GiB.
    pub async fn put(&self, bytes: impl Into<Bytes>) -> Result<Blob, Error> {
        self.hash(Content::Memory(bytes.into().into())).await
    }

    /// Gives a handle to a file's bytes, which are read as they are needed. The file may then be
    /// renamed or deleted. If it is changed, a task that would be sent it fails.
    ///
    /// # Errors
    ///
    /// [`Error::Blob`] if it is not a regular file, cannot be read, or is over 64 GiB.
    pub async fn put_file(&self, path: impl AsRef<Path>) -> Result<Blob, Error> {
        let name = inert(&path.as_ref().display().to_string());
        let (file, facts) = open_regular(path.as_ref())
            .map_err(|cause| Error::Blob(format!("cannot read {name}: {cause}")))?;
        let read = move |offset, part: &mut [u8]| {
            let read = file.read_exact_at(part, offset);
            read.map_err(|cause| io::Error::other(format!("cannot read {name}: {cause}")))
        };
        self.put_with(facts.len(), read).await
    }

    /// Gives a handle to `size` bytes that are never in memory at once. `read` fills a buffer with
    /// those from an offset; it is called again whenever they are sent, and may block.
    ///
    /// # Errors
    ///
    /// [`Error::Blob`] if `read` fails while they are hashed, or there are over 64 GiB.
    pub async fn put_with(
        &self,
        size: u64,
        read: impl Fn(u64, &mut [u8]) -> io::Result<()> + Send + Sync + 'static,
    ) -> Result<Blob, Error> {
        self.hash(Content::Reader(size, std::sync::Arc::new(read))).await
    }

    /// [`Grid::put`], for code that is not async.
    pub fn put_blocking(&self, bytes: impl Into<Bytes>) -> Result<Blob, Error> {
        block_on(self.put(bytes))
    }

    /// [`Grid::put_file`], for code that is not async.
    pub fn put_file_blocking(&self, path: impl AsRef<Path>) -> Result<Blob, Error> {
        block_on(self.put_file(path))
    }

    /// [`Grid::put_with`], for code that is not async.
    pub fn put_with_blocking(
        &self,
        size: u64,
        read: impl Fn(u64, &mut [u8]) -> io::Result<()> + Send + Sync + 'static,
    ) -> Result<Blob, Error> {
        block_on(self.put_with(size, read))
    }

    async fn hash(&self, content: Content) -> Result<Blob, Error> {
        let hashed = match &content {
            Content::Memory(_) if content.size() <= QUICK_BYTES => Original::hash(content),
            _ => {
                let runtime = &self.engine().spawner().runtime;
                runtime.spawn_blocking(|| Original::hash(content)).await.map_err(Error::setup)?
            }
        };
        hashed.map(Blob::of).map_err(|cause| Error::Blob(cause.to_string()))
    }
}

/// A host's word that a blob is on its disk. Until this is dropped, the host does not evict it.
#[non_exhaustive]
pub struct Stored {
    /// How many of the blob's bytes the host lacked.
    pub received: u64,
    /// How many of those came from this process, and not from another host.
    pub emitted: u64,
    /// The time spent reading them, wherever they came from.
    pub read: Duration,
    /// From the host's first answer until it had them all.
    pub transfer: Duration,
    /// The time that the host spent writing and syncing them, mostly during the transfer.
    pub disk: Duration,
    _claim: Claim,
}

impl Host {
    /// Puts a blob on this host's disk now. Calls for several hosts at once are one group send.
    ///
    /// `on_progress` is told how many of the blob's bytes the host has. It must not block.
    ///
    /// # Errors
    ///
    /// [`Error::Blob`] if the blob is lost, or the host is out of reach or has no room.
    pub async fn send(
        &self,
        blob: &Blob,
        on_progress: impl Fn(u64) + Send + Sync + 'static,
    ) -> Result<Stored, Error> {
        let (courier, host) = (self.engine().route.courier.clone(), self.info().reference());
        let (blob, name) = (blob.clone(), inert(self.name()));
        let send = async move {
            let stored = async {
                let it = courier.deliver(blob.parcel(), &host, Terms::Durable, on_progress).await?;
                let _claim = courier.keep(&host, blob.id()).await?;
                let jinni_store::Delivery { received, emitted, read, transfer, disk, .. } = it;
                Ok(Stored { received, emitted, read, transfer, disk, _claim })
            };
            stored.await.map_err(|error| match error {
                jinni_store::Error::Lost(reason) => lost(blob.id(), &reason),
                other => {
                    Error::Blob(format!("cannot send to {name}: {}", inert(&other.to_string())))
                }
            })
        };
        self.engine().run(send).await
    }

    /// The rate from this process to the host, in Mbit/s. Unless both links are known well enough
    /// already, it is measured, with under 4 MiB. On an embedded grid it is infinite.
    ///
    /// # Errors
    ///
    /// [`Error::Unreachable`] if it must be measured, and the host does not answer.
    pub async fn bandwidth_mbit(&self) -> Result<f64, Error> {
        self.bandwidth(false).await
    }

    /// [`Host::bandwidth_mbit`], measured now whatever is known.
    #[doc(hidden)]
    pub async fn measure_bandwidth_mbit(&self) -> Result<f64, Error> {
        self.bandwidth(true).await
    }

    async fn bandwidth(&self, is_afresh: bool) -> Result<f64, Error> {
        if self.engine().route.is_embedded {
            return Ok(f64::INFINITY);
        }
        let (courier, mut host) = (self.engine().route.courier.clone(), self.info().reference());
        if is_afresh {
            host.bandwidth_mbit = 0.0;
        }
        let measure = async move {
            courier.bandwidth_mbit(&host).await.map_err(|cause| {
                Error::Unreachable(inert(&format!("cannot time the way to {}: {cause}", host.name)))
            })
        };
        self.engine().run(measure).await
    }
}

impl fmt::Debug for Stored {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stored").field("received", &self.received).finish_non_exhaustive()
    }
}
