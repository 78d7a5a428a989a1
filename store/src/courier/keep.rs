//! Keeping blobs on a host for as long as this process has handles to them.

use std::{collections::VecDeque, sync::Arc};

use jinni_net::Outbox;
use jinni_proto::{
    BlobId,
    v1::{HostRef, KeepRequest, store_client::StoreClient},
};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;

use super::Courier;
use crate::{Error, Pin};

/// While it lives, a host keeps a blob.
pub struct Claim {
    remote: Option<(Arc<Keeper>, BlobId)>,
    _local: Option<Pin>,
}

/// Those who wait for the host's replies, in order; `None` once the call has ended.
type Askers = Mutex<Option<VecDeque<oneshot::Sender<bool>>>>;

/// One call, which carries all the claims on one host.
pub(super) struct Keeper {
    requests: Mutex<Outbox<KeepRequest>>,
    askers: Arc<Askers>,
    _reader: AbortOnDropHandle<()>,
}

impl Courier {
    /// Claims a blob that `host` has.
    pub async fn keep(&self, host: &HostRef, blob: BlobId) -> Result<Claim, Error> {
        if let Some(store) = &self.0.local {
            let pin = store.pin(self.user(), blob);
            return pin.is_here().then(|| pin.into()).ok_or_else(Error::absent);
        }
        let keeper = self.keeper(host).await?;
        let (asker, reply) = oneshot::channel();
        if let Some(askers) = &mut *keeper.askers.lock() {
            askers.push_back(asker);
            keeper.requests.lock().send(KeepRequest { blob: Some(blob.to_wire()), let_go: false });
        }
        let claim = Claim { remote: Some((keeper, blob)), _local: None };
        reply.await.map_err(|_| Error::broken_off())?.then_some(claim).ok_or_else(Error::absent)
    }

    async fn keeper(&self, host: &HostRef) -> Result<Arc<Keeper>, Error> {
        let link = self.link(host)?;
        let mut known = link.keeper.lock().await;
        if let Some(keeper) = known.upgrade().filter(|it| it.askers.lock().is_some()) {
            return Ok(keeper);
        }
        let (requests, outgoing) = Outbox::new();
        let mut client = StoreClient::new(self.connect(host, self.relay()).await?);
        let mut replies = client.keep(outgoing).await?.into_inner();
        let askers: Arc<Askers> = Arc::new(Some(VecDeque::new()).into());
        let waiting = askers.clone();
        let _reader = AbortOnDropHandle::new(tokio::spawn(async move {
            while let Ok(Some(reply)) = replies.message().await {
                let asker = waiting.lock().as_mut().and_then(VecDeque::pop_front);
                asker.map(|asker| asker.send(reply.kept));
            }
            *waiting.lock() = None;
        }));
        let keeper = Arc::new(Keeper { requests: requests.into(), askers, _reader });
        *known = Arc::downgrade(&keeper);
        Ok(keeper)
    }
}

impl From<Pin> for Claim {
    fn from(pin: Pin) -> Self {
        Self { remote: None, _local: Some(pin) }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if let Some((keeper, blob)) = &self.remote {
            keeper.requests.lock().send(KeepRequest { blob: Some(blob.to_wire()), let_go: true });
        }
    }
}
