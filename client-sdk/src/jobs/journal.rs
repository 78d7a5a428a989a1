//! A detached job's journal and blobs as they come from its broker, which may restart meanwhile.

use std::{io::Write, sync::Arc, time::Duration};

use futures::{StreamExt, TryStreamExt};
use jinni_net::Connection;
use jinni_proto::{
    BlobId,
    v1::{CollectJob, Outcome, ReadResult, detached_client::DetachedClient, journal_entry::Entry},
};
use jinni_store::{Content, Original};
use tempfile::SpooledData;
use tokio::{sync::mpsc, time::sleep};
use tonic::{Code, Status};

use super::{Job, brokers::Brokers};
use crate::{
    Blob, Error,
    blob::Packed,
    client::{SPOOL_BYTES, notice},
    error::inert,
};

const REDIAL: Duration = Duration::from_millis(500);
const ENTRIES_AT_ONCE: usize = 16;

/// Used on the engine's thread.
#[derive(Clone)]
pub(super) struct Source {
    pub brokers: Arc<Brokers>,
    pub job: Arc<Job>,
    /// Whether to wait for the job's end, and for a broker that is down.
    pub follows: bool,
}

impl Source {
    /// Sends on every entry, once.
    pub async fn pump(self, sink: mpsc::Sender<Result<Vec<Entry>, Error>>) {
        let (job, follow) = (Some(self.job.reference()), self.follows);
        let mut request = CollectJob { job, follow, ..CollectJob::default() };
        let mut is_down = false;
        let pumped = async {
            loop {
                let attempt = async {
                    let call =
                        DetachedClient::new(self.connect().await?).collect(request.clone()).await;
                    let mut batches = call?.into_inner().try_ready_chunks(ENTRIES_AT_ONCE);
                    is_down = false;
                    while let Some(batch) = batches.next().await {
                        let (batch, fault) =
                            batch.map_or_else(|it| (it.0, Err(it.1)), |it| (it, Ok(())));
                        request.skip += batch.len() as u64;
                        let _ = sink
                            .send(Ok(batch.into_iter().flat_map(|it| it.entry).collect()))
                            .await;
                        fault?;
                    }
                    Ok(())
                };
                let Err(status) = attempt.await else { return };
                if let Err(error) = self.endure(status, &mut is_down).await {
                    return drop(sink.send(Err(error)).await);
                }
            }
        };
        tokio::select! {
            () = pumped => {}
            () = sink.closed() => {}
        }
    }

    /// An outcome's value, with the blobs that it names.
    pub async fn value(&self, outcome: Outcome, is_command: bool) -> Result<Packed, Error> {
        let bytes = match outcome.large_value {
            Some(blob) => self.blob(Some(*blob), true).await?.read().map_err(Error::setup)?,
            None => outcome.value,
        };
        let mut blobs = Vec::new();
        for handle in outcome.handles.into_iter().flat_map(|it| it.handles) {
            // `Bytes` must be in memory to be decoded.
            let in_memory = !is_command && handle.blob.as_ref().is_some_and(|it| it.transient);
            blobs.push(Blob::of(self.blob(handle.blob, in_memory).await?));
        }
        Ok(Packed { bytes, handles: blobs.into() })
    }

    async fn blob(
        &self,
        blob: Option<jinni_proto::v1::Blob>,
        in_memory: bool,
    ) -> Result<Original, Error> {
        let id = BlobId::from_wire(blob.as_ref()).map_err(Error::setup)?;
        let (request, mut is_down) = (ReadResult { job: Some(self.job.reference()), blob }, false);
        let spool = loop {
            let mut spool = tempfile::spooled_tempfile(if in_memory {
                usize::MAX
            } else {
                SPOOL_BYTES as usize
            });
            let attempt = async {
                let call = DetachedClient::new(self.connect().await?).read(request.clone()).await;
                let mut parts = call?.into_inner();
                while let Some(part) = parts.message().await? {
                    spool.write_all(&part.data).map_err(|cause| {
                        let folder = std::env::temp_dir();
                        Status::data_loss(format!("cannot write in {}: {cause}", folder.display()))
                    })?;
                }
                Ok(())
            };
            match attempt.await {
                Ok(()) => break spool,
                Err(status) => self.endure(status, &mut is_down).await?,
            }
        };
        let check = move || {
            let content = match spool.into_inner() {
                SpooledData::InMemory(bytes) => Content::Memory(bytes.into_inner().into()),
                SpooledData::OnDisk(file) => Content::of_file(file)?,
            };
            Original::verified(id, content)
        };
        let checked = tokio::task::spawn_blocking(check).await.map_err(Error::setup)?;
        checked.map_err(|cause| crate::blob::lost(id, &cause.to_string()))
    }

    /// A broker keeps its id when it restarts, but perhaps not its address.
    async fn connect(&self) -> Result<Connection, Status> {
        let listed =
            self.brokers.route.brokers.items().into_iter().find(|it| it.id == self.job.item.id);
        let item = listed.unwrap_or_else(|| self.job.item.clone());
        let connection = self.brokers.reach(&item).await;
        connection.map_err(|unanswered| Status::unavailable(unanswered.reason))
    }

    /// Returns when it is time to try again.
    async fn endure(&self, status: Status, is_down: &mut bool) -> Result<(), Error> {
        use Code::{Cancelled, Internal, Unavailable, Unknown};
        let (id, broker, reason) = (self.job.id.short(), &self.job.broker, inert(status.message()));
        if !matches!(status.code(), Cancelled | Internal | Unavailable | Unknown) {
            return Err(Error::Job(format!("cannot collect job {id} from {broker}: {reason}")));
        } else if !self.follows {
            return Err(Error::Unreachable(format!("the broker on {broker} failed: {reason}")));
        } else if !std::mem::replace(is_down, true) {
            notice(&format!("waiting for the broker on {broker}, which has job {id}: {reason}"));
        }
        sleep(REDIAL).await;
        Ok(())
    }
}
