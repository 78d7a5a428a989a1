//! The Store service: a host's own blobs, and a broker's relay to hosts that a client cannot reach.

use std::{
    fs::File,
    io::{self, Read, Write},
    sync::Arc,
};

use futures::{
    Stream, StreamExt, future,
    stream::{self, BoxStream},
};
use jinni_net::{Connection, Dialer, Peer};
use jinni_proto::{
    BlobId, NodeId,
    limits::CHUNK_BYTES,
    v1::{
        BlobRequest, Chunk, PutRequest, PutResponse, WantsResponse,
        store_client::StoreClient,
        store_server::{self, StoreServer},
    },
};
use tokio::{sync::mpsc, task::spawn_blocking};
use tonic::{Request, Response, Status, Streaming};

use crate::{Kind, Pin, Store, transfer::Verifier};

/// Chunks between the network and the disk, so that each can work while the other does.
const PIPELINE_CHUNKS: usize = 4;

/// How a broker reaches its hosts on a client's behalf.
pub struct Relay {
    /// Bulk data gets a connection of its own, so that it never delays tasks.
    pub dialer: Dialer,
    /// A host's addresses; none if it is unknown.
    pub addresses: Arc<dyn Fn(NodeId) -> Vec<String> + Send + Sync>,
}

/// Serves the blobs of one node.
pub struct StoreService {
    /// This node.
    pub node: NodeId,
    /// Present if the node is a host.
    pub store: Option<Store>,
    /// Present if the node is a broker.
    pub relay: Option<Relay>,
}

enum Route {
    /// `None` if nothing here has or wants the blob.
    Here(Option<(Pin, Kind)>),
    Onward(Box<StoreClient<Connection>>, BlobRequest),
}

impl StoreService {
    /// The gRPC service.
    pub fn into_server(self) -> StoreServer<Self> {
        StoreServer::new(self)
    }

    async fn route(&self, caller: Peer, request: BlobRequest) -> Result<Route, Status> {
        let blob = BlobId::from_wire(request.blob.as_ref())?;
        let host = NodeId::from_wire(&request.host)?;
        let user = caller.user;
        match (&self.store, &self.relay) {
            (Some(store), _) if host == self.node => Ok(Route::Here(store.pin_known(user, blob))),
            (_, Some(relay)) if host != self.node => {
                let dialled = relay.dialer.dial(&(relay.addresses)(host), Some(host)).await;
                let connection = dialled.map_err(|cause| Status::unavailable(cause.to_string()))?;

                Ok(Route::Onward(StoreClient::new(connection.acting_for(user)).into(), request))
            }
            _ => Err(Status::not_found("this node is not that host, and does not relay to it")),
        }
    }
}

#[tonic::async_trait]
impl store_server::Store for StoreService {
    async fn wants(
        &self,
        request: Request<BlobRequest>,
    ) -> Result<Response<WantsResponse>, Status> {
        match self.route(Peer::of(&request)?, request.into_inner()).await? {
            Route::Here(known) => {
                let wanted = known.is_some_and(|(pin, _)| !pin.is_present());
                Ok(Response::new(WantsResponse { wanted }))
            }
            Route::Onward(mut host, request) => host.wants(request).await,
        }
    }

    async fn put(
        &self,
        request: Request<Streaming<PutRequest>>,
    ) -> Result<Response<PutResponse>, Status> {
        let caller = Peer::of(&request)?;
        let mut parts = request.into_inner();
        let header = parts.message().await?.and_then(|first| first.blob);
        let header = header.ok_or_else(|| Status::invalid_argument("no blob is named"))?;
        match self.route(caller, header).await? {
            Route::Here(Some((pin, kind))) if !pin.is_present() => {
                receive(pin, kind, parts).await?
            }
            // The task was cancelled meanwhile, or someone else was quicker.
            Route::Here(_) => {}
            Route::Onward(mut host, header) => return host.put(resend(header, parts)).await,
        }
        Ok(Response::new(PutResponse {}))
    }

    type GetStream = BoxStream<'static, Result<Chunk, Status>>;

    async fn get(
        &self,
        request: Request<BlobRequest>,
    ) -> Result<Response<Self::GetStream>, Status> {
        let chunks = match self.route(Peer::of(&request)?, request.into_inner()).await? {
            Route::Here(Some((pin, _))) if pin.is_present() => {
                read(File::open(pin.path()).map_err(disk_error)?)
            }
            Route::Here(_) => return Err(Status::not_found("the host does not have that blob")),
            Route::Onward(mut host, request) => host.get(request).await?.into_inner().boxed(),
        };
        Ok(Response::new(chunks))
    }
}

/// If the sender breaks off, the host finds the blob short and refuses it.
fn resend(header: BlobRequest, parts: Streaming<PutRequest>) -> impl Stream<Item = PutRequest> {
    let header = PutRequest { blob: Some(header), chunk: None };
    stream::iter([header]).chain(parts.scan((), |(), part| future::ready(part.ok())))
}

async fn receive(pin: Pin, kind: Kind, mut parts: Streaming<PutRequest>) -> Result<(), Status> {
    let (sender, mut chunks) = mpsc::channel(PIPELINE_CHUNKS);
    let writer = spawn_blocking(move || {
        let mut draft = pin.draft().map_err(disk_error)?;
        let mut verifier = Verifier::new(pin.blob());
        while let Some(chunk) = chunks.blocking_recv() {
            draft.write_all(&verifier.accept(chunk)?).map_err(disk_error)?;
        }
        verifier.finish()?;
        pin.publish(draft, kind).map_err(disk_error)
    });
    while let Some(part) = parts.message().await? {
        if sender.send(part.chunk.unwrap_or_default()).await.is_err() {
            break;
        }
    }
    drop(sender);
    writer.await.map_err(|cause| Status::internal(cause.to_string()))?
}

/// Each read is its own blocking call, so a reader that stalls holds no thread.
fn read(file: File) -> BoxStream<'static, Result<Chunk, Status>> {
    let next = |file: File| async {
        let read = spawn_blocking(move || {
            let mut data = Vec::with_capacity(CHUNK_BYTES);
            let count = (&file).take(CHUNK_BYTES as u64).read_to_end(&mut data)?;
            Ok((count > 0).then(|| (Chunk { data: data.into(), compressed: false }, file)))
        });
        read.await.unwrap_or_else(|cause| Err(io::Error::other(cause))).map_err(disk_error)
    };
    stream::try_unfold(file, next).boxed()
}

fn disk_error(cause: io::Error) -> Status {
    Status::resource_exhausted(format!("its disk refused: {cause}"))
}
