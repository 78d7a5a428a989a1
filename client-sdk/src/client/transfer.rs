//! A job's transfers: blobs to the hosts that want them, and large results back.

use std::sync::{Arc, Weak};

use futures::future::{OptionFuture, try_join_all};
use jinni_proto::{
    BlobId,
    v1::{Handle, HostRef, Outcome},
};
use jinni_store::{Courier, Error, Original, Parcel, Terms};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::Engine;
use crate::{Blob, blob::Packed};

/// From this size, a command's output waits in a temporary file and not in memory.
pub(crate) const SPOOL_BYTES: u64 = 4 << 20;

/// How a transfer for one lane, to or from one host, has ended.
pub(super) struct Transferred {
    pub lane: u64,
    pub host: HostRef,
    pub ending: Ending,
}

pub(super) enum Ending {
    Delivered(BlobId, Result<(), Error>),
    /// The result of the task with this id.
    Collected(u64, Result<Packed, Error>),
}

pub(super) struct Transfers {
    courier: Courier,
    running: JoinSet<Option<Transferred>>,
}

impl Transfers {
    pub fn new(courier: Courier) -> Self {
        Self { courier, running: JoinSet::new() }
    }

    /// The next transfer to end; `None` if none is running. Safe to cancel.
    pub async fn next(&mut self) -> Option<Transferred> {
        loop {
            if let Ok(Some(transferred)) = self.running.join_next().await? {
                return Some(transferred);
            }
        }
    }

    pub fn deliver(
        &mut self,
        (lane, closed): (u64, &CancellationToken),
        host: HostRef,
        parcel: Arc<Parcel>,
    ) {
        let courier = self.courier.clone();
        self.running.spawn(closed.clone().run_until_cancelled_owned(async move {
            let delivered = courier.deliver(&parcel, &host, Terms::ForTasks, drop).await;
            Transferred {
                lane,
                host,
                ending: Ending::Delivered(parcel.blob(), delivered.map(drop)),
            }
        }));
    }

    /// Fetches a large value, and has hosts keep the blobs that the value names.
    pub fn collect(
        &mut self,
        (lane, closed): (u64, &CancellationToken),
        host: HostRef,
        outcome: Outcome,
        engine: Weak<Engine>,
        may_spool: bool,
    ) {
        let courier = self.courier.clone();
        let Outcome { id, value, large_value, handles, .. } = outcome;
        self.running.spawn(closed.clone().run_until_cancelled_owned(async move {
            let collected = async {
                let large = large_value.map(|it| BlobId::from_wire(Some(&it))).transpose()?;
                let fetched = OptionFuture::from(large.map(|it| courier.fetch(&host, it))).await;
                let bytes = fetched.transpose()?.unwrap_or(value);
                let keep = |handle| keep(&courier, &host, handle, &engine, may_spool);
                let blobs = try_join_all(handles.unwrap_or_default().handles.into_iter().map(keep));
                Ok(Packed { bytes, handles: blobs.await?.into() })
            };
            Transferred { lane, ending: Ending::Collected(id, collected.await), host }
        }));
    }
}

async fn keep(
    courier: &Courier,
    host: &HostRef,
    Handle { blob, holder }: Handle,
    engine: &Weak<Engine>,
    may_spool: bool,
) -> Result<Blob, Error> {
    let blob = Blob::named(BlobId::from_wire(blob.as_ref())?);
    if blob.id().is_transient && may_spool && blob.len() >= SPOOL_BYTES {
        blob.parcel().fill(courier.spool(host, blob.id()).await?);
        return Ok(blob);
    }
    if blob.id().is_transient {
        let bytes = courier.fetch(host, blob.id()).await?;
        blob.parcel().fill(Original::named(blob.id(), bytes));
    }
    // Bytes in memory can always be sent again.
    if !blob.parcel().original().is_some_and(|original| original.is_in_memory()) {
        let claim = courier.keep(holder.as_ref().unwrap_or(host), blob.id()).await;
        // Another host's failure is no reason to leave this one out.
        let blame =
            |error: Error| if holder.is_some() { Error::Lost(error.to_string()) } else { error };
        blob.kept_by(holder.as_ref().unwrap_or(host), claim.map_err(blame)?, engine);
    }
    Ok(blob)
}
