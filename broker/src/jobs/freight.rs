//! A detached job's blobs: inputs from the broker's disk to hosts, and results the other way.

use std::{
    collections::HashMap,
    fs,
    io::{self, Write},
    sync::Arc,
};

use futures::{FutureExt, StreamExt, stream};
use jinni_proto::{
    BlobId,
    v1::{Blob, HostRef, Outcome},
};
use jinni_store::{Content, Courier, Error, Original, Parcel, Terms};
use tempfile::NamedTempFile;
use tokio::{runtime::Handle, sync::OnceCell, task::JoinSet};

use super::{
    folder::{self, Folder},
    kept::Kept,
    off_thread,
    steward::DISK_RETRY,
};

/// Inputs that no host is waiting for stay open, so that they are not hashed again.
const OPEN_INPUTS: usize = 64;
const FETCHES_AT_ONCE: usize = 8;

pub(super) enum Transferred {
    Delivered(HostRef, BlobId, Result<(), Error>),
    /// With the tasks whose blobs could not be had.
    Fetched(HostRef, Vec<(u64, Error)>),
}

pub(super) struct Freight {
    courier: Courier,
    job: Arc<Kept>,
    parcels: HashMap<BlobId, Arc<OnceCell<Parcel>>>,
    running: JoinSet<Transferred>,
}

impl Freight {
    pub fn new(courier: Courier, job: Arc<Kept>) -> Self {
        Self { courier, job, parcels: HashMap::new(), running: JoinSet::new() }
    }

    /// The next transfer to end; `None` if none is running. Safe to cancel.
    pub async fn next(&mut self) -> Option<Transferred> {
        self.running.join_next().await?.ok()
    }

    fn start(&mut self, transfer: impl Future<Output = Transferred> + Send + 'static) {
        self.running.spawn(transfer.boxed());
    }

    pub fn deliver(&mut self, host: HostRef, blob: BlobId, is_program: bool) {
        if self.parcels.len() >= OPEN_INPUTS {
            self.parcels.retain(|_, parcel| Arc::strong_count(parcel) > 1);
        }
        let parcel = self.parcels.entry(blob).or_default().clone();
        let (courier, folder) = (self.courier.clone(), self.job.folder.clone());
        self.start(async move {
            let open = || off_thread(move || open(&folder, blob, is_program));
            let delivered = async {
                let parcel = parcel.get_or_try_init(open).await?;
                courier.deliver(parcel, &host, Terms::ForTasks, drop).await.map(drop)
            };
            let outcome = delivered.await;
            Transferred::Delivered(host, blob, outcome)
        });
    }

    pub fn fetch(&mut self, host: HostRef, outcomes: Vec<Outcome>) {
        let mut wanted = Vec::new();
        for Outcome { id, large_value, handles, .. } in outcomes {
            wanted.extend(large_value.map(|blob| (id, Some(*blob), None)));
            let handles = handles.into_iter().flat_map(|it| it.handles);
            wanted.extend(handles.map(|handle| (id, handle.blob, handle.holder)));
        }
        let (courier, job) = (self.courier.clone(), self.job.clone());
        self.start(async move {
            let has_blobs = !wanted.is_empty();
            let fetch = |(id, blob, holder): (u64, Option<Blob>, Option<HostRef>)| {
                let (courier, job, host) = (&courier, &job, &host);
                async move {
                    let saved = loop {
                        let source = holder.as_ref().unwrap_or(host);
                        match save(courier, &job.folder, source, blob.clone()).await {
                            // The host keeps the only copy for as long as it has no receipt.
                            Err(Error::NoRoom(reason)) => pause(job, reason).await,
                            saved => break saved,
                        }
                    };
                    saved.err().map(|fault| match fault {
                        // Another host's failure is no reason to leave this one out.
                        Error::Host(reason) if holder.is_some() => (id, Error::Lost(reason)),
                        fault => (id, fault),
                    })
                }
            };
            let fetches = stream::iter(wanted).map(fetch).buffer_unordered(FETCHES_AT_ONCE);
            let lost: Vec<_> = fetches.filter_map(std::future::ready).collect().await;
            let sync = || {
                let results = job.folder.results();
                off_thread(move || folder::sync(&results))
            };
            while has_blobs && let Err(cause) = sync().await {
                pause(&job, folder::refusal(&cause)).await;
            }
            Transferred::Fetched(host, lost)
        });
    }
}

async fn pause(job: &Kept, reason: String) {
    job.report(format!("{reason}; it goes on when that is mended"));
    tokio::time::sleep(DISK_RETRY).await;
}

fn open(folder: &Folder, blob: BlobId, is_program: bool) -> Result<Parcel, Error> {
    let path = folder.input(blob);
    let original = folder::open_blob(&path)
        .and_then(Content::of_file)
        .and_then(|it| Original::verified(blob, it));
    let unreadable = |cause| Error::Lost(format!("cannot read {}: {cause}", path.display()));
    let parcel = Parcel::from(original.map_err(unreadable)?);
    Ok(if is_program { parcel.compressible() } else { parcel })
}

/// A blob gets its name only once it is whole and synced.
async fn save(
    courier: &Courier,
    folder: &Folder,
    host: &HostRef,
    blob: Option<Blob>,
) -> Result<(), Error> {
    let blob = BlobId::from_wire(blob.as_ref())?;
    let (input, path, results) = (folder.input(blob), folder.result(blob), folder.results());
    let (courier, host, runtime) = (courier.clone(), host.clone(), Handle::current());
    off_thread(move || {
        if path.exists() || fs::hard_link(input, &path).is_ok() {
            return Ok(());
        }
        folder::need_room(&results, blob.size).map_err(unwritten)?;
        let file = NamedTempFile::with_prefix_in(folder::SCRAP, results).map_err(unwritten)?;
        let mut draft = Draft { file, hasher: blake3::Hasher::new(), fault: None };
        let downloaded = runtime.block_on(courier.download(&host, blob, &mut draft));
        draft.fault.map_or(downloaded, |cause| Err(unwritten(cause)))?;
        draft.file.as_file().sync_data().map_err(unwritten)?;
        if blob.is_transient {
            folder::vouch(&path, draft.hasher.finalize()).map_err(unwritten)?;
        }
        draft.file.into_temp_path().persist(path).map_err(|failure| unwritten(failure.error))
    })
    .await
}

/// Remembers its own failure, so that no host is blamed for it.
struct Draft {
    file: NamedTempFile,
    hasher: blake3::Hasher,
    fault: Option<io::Error>,
}

impl Write for Draft {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.hasher.update(data);
        let written = self.file.write_all(data).map(|()| data.len());
        written.map_err(|cause| self.fault.insert(cause).kind().into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn unwritten(cause: io::Error) -> Error {
    Error::NoRoom(folder::refusal(&cause))
}
