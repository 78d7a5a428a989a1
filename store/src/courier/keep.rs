//! Keeping blobs on a host for as long as this process has handles to them.

use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

use jinni_net::Outbox;
use jinni_proto::{
    BlobId, intern,
    v1::{HostRef, KeepRequest, store_client::StoreClient},
};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, oneshot},
    time::timeout,
};
use tokio_util::task::AbortOnDropHandle;

use super::Courier;
use crate::{Error, Pin};

const REDIAL_PAUSE: Duration = Duration::from_secs(5);

/// While it lives, a host keeps a blob.
pub struct Claim {
    remote: Option<(Arc<Keeper>, BlobId)>,
    _local: Option<Pin>,
}

/// All the claims on one host. They share one call, which is made anew if it breaks.
pub(super) struct Keeper {
    book: Arc<Book>,
    _caller: AbortOnDropHandle<Infallible>,
}

#[derive(Default)]
struct Book {
    state: Mutex<State>,
    /// Rung when someone waits, and there is no call.
    bell: Notify,
}

#[derive(Default)]
struct State {
    call: Option<Outbox<KeepRequest>>,
    claims: HashMap<BlobId, usize>,
    askers: HashMap<BlobId, Vec<oneshot::Sender<Result<(), Error>>>>,
}

impl Courier {
    /// Claims a blob that `host` has.
    pub async fn keep(&self, host: &HostRef, blob: BlobId) -> Result<Claim, Error> {
        if let Some(store) = &self.0.local {
            let pin = store.pin(self.user(), blob);
            return pin.is_here().then(|| pin.into()).ok_or_else(Error::absent);
        }
        let start = || {
            let book = Arc::<Book>::default();
            let caller = tokio::spawn(book.clone().keep_calling(self.clone(), host.clone()));
            Arc::new(Keeper { book, _caller: AbortOnDropHandle::new(caller) })
        };
        let keeper = intern(&mut self.0.keepers.lock(), self.link(host)?.node, start);
        let reply = keeper.book.claim(blob);
        let claim = Claim { remote: Some((keeper, blob)), _local: None };
        reply.await.map_err(|_| Error::broken_off())?.map(|()| claim)
    }
}

impl Book {
    fn claim(&self, blob: BlobId) -> oneshot::Receiver<Result<(), Error>> {
        let ((asker, reply), mut state) = (oneshot::channel(), self.state.lock());
        *state.claims.entry(blob).or_default() += 1;
        state.askers.entry(blob).or_default().push(asker);
        match &mut state.call {
            Some(call) => call.send(request(blob, false)),
            None => self.bell.notify_one(),
        }
        reply
    }

    fn let_go(&self, blob: BlobId) {
        let mut state = self.state.lock();
        match state.claims.remove(&blob) {
            Some(count @ 2..) => _ = state.claims.insert(blob, count - 1),
            _ => state.call.iter_mut().for_each(|call| call.send(request(blob, true))),
        }
    }

    async fn keep_calling(self: Arc<Self>, courier: Courier, host: HostRef) -> Infallible {
        loop {
            let Err(error) = self.call(&courier, &host).await;
            let askers = {
                let mut state = self.state.lock();
                state.call = None;
                std::mem::take(&mut state.askers)
            };
            askers.into_values().flatten().for_each(|asker| _ = asker.send(Err(error.clone())));
            let _ = timeout(REDIAL_PAUSE, self.bell.notified()).await;
        }
    }

    async fn call(&self, courier: &Courier, host: &HostRef) -> Result<Infallible, Error> {
        let (mut call, requests) = Outbox::new();
        {
            let mut state = self.state.lock();
            state.claims.keys().for_each(|blob| call.send(request(*blob, false)));
            state.call = Some(call);
        }
        let mut client = StoreClient::new(courier.connect(host, courier.relay()).await?);
        let mut replies = client.keep(requests).await?.into_inner();
        loop {
            let reply = replies.message().await?.ok_or_else(Error::broken_off)?;
            let askers = self.state.lock().askers.remove(&BlobId::from_wire(reply.blob.as_ref())?);
            for asker in askers.into_iter().flatten() {
                let _ = asker.send(reply.kept.then_some(()).ok_or_else(Error::absent));
            }
        }
    }
}

fn request(blob: BlobId, let_go: bool) -> KeepRequest {
    KeepRequest { blob: Some(blob.to_wire()), let_go }
}

impl From<Pin> for Claim {
    fn from(pin: Pin) -> Self {
        Self { remote: None, _local: Some(pin) }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if let Some((keeper, blob)) = &self.remote {
            keeper.book.let_go(*blob);
        }
    }
}
