//! The Store service: a host's side of every transfer.

mod read;
mod receive;
mod relay;

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::{StreamExt, TryStreamExt, future::ready, stream::BoxStream};
use jinni_net::{Peer, Role};
use jinni_proto::{
    BlobId,
    v1::{
        KeepReply, KeepRequest, Piece, ProbeReply, ProbeRequest, Progress, ReadRequest, Supply,
        store_server::{self, StoreServer},
    },
};
use tokio::sync::Mutex;
use tonic::{Request, Response, Status, Streaming};

pub use self::relay::{Absent, Addresses, Relayed};
use crate::{Courier, Meter, Pin, Store, Traffic};

/// A caller that stops in the middle of a probe must not keep others from theirs.
const PROBE_PATIENCE: Duration = Duration::from_secs(10);

type Replies<T> = BoxStream<'static, Result<T, Status>>;

/// Serves the blobs of one node.
#[derive(Clone)]
pub struct StoreService {
    /// Present if the node is a host.
    store: Option<Store>,
    courier: Courier,
    meter: Meter,
    probed: Arc<Mutex<()>>,
    traffic: Traffic,
}

impl StoreService {
    /// A node with no `store` still lets others time the way to it.
    pub fn new(store: Option<Store>, courier: Courier, meter: Meter) -> Self {
        Self { store, courier, meter, probed: Arc::default(), traffic: Traffic::default() }
    }

    /// The record of what it sends and receives.
    pub fn traffic(&self) -> Traffic {
        self.traffic.clone()
    }

    /// The gRPC service. With `hosts`, it passes on the calls that are for those.
    pub fn into_server(self, hosts: Option<Addresses>) -> Relayed<StoreServer<Self>> {
        Relayed { courier: self.courier.clone(), hosts, local: StoreServer::new(self) }
    }

    fn store(&self) -> Result<&Store, Status> {
        self.store.as_ref().ok_or_else(|| Status::unimplemented("this node is not a host"))
    }
}

#[tonic::async_trait]
impl store_server::Store for StoreService {
    type ReceiveStream = Replies<Progress>;

    async fn receive(
        &self,
        request: Request<Streaming<Supply>>,
    ) -> Result<Response<Self::ReceiveStream>, Status> {
        let caller = Peer::of(&request)?;
        receive::begin(self, caller, request.into_inner()).await.map(Response::new)
    }

    type ReadStream = Replies<Piece>;

    async fn read(
        &self,
        request: Request<ReadRequest>,
    ) -> Result<Response<Self::ReadStream>, Status> {
        let Peer { user, node, .. } = Peer::of(&request)?;
        let ReadRequest { blob, need, compress } = request.into_inner();
        let pin = self.store()?.pin(user, BlobId::from_wire(blob.as_ref())?);
        let transfer = self.traffic.begin(true, node, pin.blob().size);
        let pieces = read::pieces(pin, need.unwrap_or_default(), compress);
        let pieces = pieces.inspect_ok(move |piece| transfer.count(piece.data.len()));
        Ok(Response::new(pieces.err_into().boxed()))
    }

    type KeepStream = Replies<KeepReply>;

    async fn keep(
        &self,
        request: Request<Streaming<KeepRequest>>,
    ) -> Result<Response<Self::KeepStream>, Status> {
        let (user, store) = (Peer::of(&request)?.user, self.store()?.clone());
        let mut kept = HashMap::<BlobId, Pin>::new();
        let mut obey = move |KeepRequest { blob, let_go }| {
            let id = BlobId::from_wire(blob.as_ref())?;
            if let_go {
                return Ok(kept.remove(&id).and(None));
            }
            let pin = kept.entry(id).or_insert_with(|| store.pin(user, id));
            Ok(Some(KeepReply { kept: pin.is_here(), blob }))
        };
        Ok(Response::new(request.into_inner().try_filter_map(move |it| ready(obey(it))).boxed()))
    }

    type ProbeStream = Replies<ProbeReply>;

    async fn probe(
        &self,
        request: Request<Streaming<ProbeRequest>>,
    ) -> Result<Response<Self::ProbeStream>, Status> {
        let busy = |_| Status::aborted("another node is timing this link");
        let (turn, meter) =
            (self.probed.clone().try_lock_owned().map_err(busy)?, self.meter.clone());
        // The finding becomes an attribute that everyone's filters rely on.
        let is_believed = Peer::of(&request)?.role != Role::Guest;
        let answer = move |request: ProbeRequest| {
            let _turn = &turn;
            if is_believed {
                meter.at_least(request.mbit);
            }
            ready(Ok(request.last.then_some(ProbeReply {})))
        };
        let requests = request.into_inner().take_until(tokio::time::sleep(PROBE_PATIENCE));
        Ok(Response::new(requests.try_filter_map(answer).boxed()))
    }
}
