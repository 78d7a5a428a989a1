//! Large values for every member, which go by group send through the hosts' stores.

use std::{io, path::PathBuf, sync::Arc};

use bytes::Bytes;
use futures::future::try_join_all;
use jinni_proto::{
    BlobId,
    v1::{StoredValue, group_header::Kind},
};
use jinni_store::{Courier, Delivery, Original, Parcel, Terms};
use tokio_util::task::AbortOnDropHandle;

use super::{GroupError, Messenger, Party, frame::Frame, inbox::Topic};
use crate::Error;

pub(super) struct Freight {
    pub courier: Courier,
    /// A member's: the folder with its host's blobs.
    pub store: Option<PathBuf>,
}

impl Freight {
    /// The mapping outlasts the file, which goes once the sender hears of this.
    pub fn open(&self, value: &StoredValue) -> io::Result<Bytes> {
        let blob = BlobId::from_wire(value.blob.as_ref()).map_err(io::Error::other)?;
        let store = self.store.as_ref().ok_or(io::ErrorKind::Unsupported)?;
        jinni_store::map_file(&store.join(jinni_store::file_name(blob)))
    }
}

impl Messenger {
    /// Each member is told as soon as its own host has the value.
    pub(super) async fn group_send(&self, name: &str, frame: Frame) -> Result<(), Error> {
        let (messenger, name) = (self.clone(), name.to_owned());
        let send = async move {
            let parcel = Parcel::from(Original::transient(frame.body()));
            let to = |rank| messenger.consign(rank, &name, &frame, &parcel);
            tokio::select! {
                // Hosts keep the value until all have it, since they feed each other.
                sent = try_join_all((0..messenger.size()).map(to)) => sent.map(drop),
                fault = messenger.0.until(|state| state.inbox.fault().cloned()) => Err(fault),
            }
        };
        Ok(AbortOnDropHandle::new(self.0.runtime.spawn(send))
            .await
            .map_err(|_| Error::Stopped)??)
    }

    async fn consign(
        &self,
        rank: usize,
        name: &str,
        frame: &Frame,
        parcel: &Parcel,
    ) -> Result<Option<Arc<Delivery>>, GroupError> {
        let topic = || Topic::Named(name.into());
        let Some(outlet) = self.outlet_for(Party::Rank(rank), topic, frame).await? else {
            return Ok(None);
        };
        let (courier, host) = (&self.0.freight.courier, &self.0.hosts[rank]);
        let Ok(delivery) = courier.deliver(parcel, host, Terms::Plain, drop).await else {
            // The host's cache may be full. If the member is lost, its link will say so.
            outlet.push(frame);
            return Ok(None);
        };
        let (delivery, blob) = (Arc::new(delivery), parcel.blob());
        let stored = StoredValue { name: name.into(), blob: Some(blob.to_wire()) };
        outlet.lend(delivery.clone(), blob.size as usize, &Frame::signal(Kind::Stored(stored)));
        Ok(Some(delivery))
    }
}
