//! One HTTP/2 connection over mutual TLS, as the channel of any tonic client.

use std::{
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures::future::BoxFuture;
use hyper::{body::Incoming, client::conn::http2};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use jinni_proto::{NodeId, UserId};
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::body::Body;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

use crate::{
    Peer, Revocations, Role, Transport, gate, identity::SERVER_NAME, severable::Severable,
};

/// Large enough to fill a fast link. A connection's is larger, so that one unread stream does not
/// stall the rest.
pub(crate) const STREAM_WINDOW_BYTES: u32 = 8 << 20;
pub(crate) const CONNECTION_WINDOW_BYTES: u32 = 64 << 20;
pub(crate) const FRAME_BYTES: u32 = 1 << 20;
/// What a call, and then its socket, queue ahead of the wire. It cannot be called back.
pub(crate) const UNSENT_BYTES: usize = 256 << 10;

/// Names the host that a [relayed](Connection::bound_for) call is for.
pub const HOST_HEADER: &str = "jinni-host";

/// Leases decide who is alive. Pings end the calls to a silent server that no lease covers.
const PING_INTERVAL: Duration = Duration::from_secs(3);
const PING_TIMEOUT: Duration = Duration::from_secs(9);

/// A live connection to one node. It never redials: once it fails, every call on it does.
///
/// It closes soon after the last clone and the last call are gone.
#[derive(Clone)]
pub struct Connection {
    sender: http2::SendRequest<Body>,
    peer: Peer,
    address: Arc<str>,
    closed: CancellationToken,
    acting_for: Option<(UserId, Role)>,
    bound_for: Option<NodeId>,
    _gossip: Option<Arc<DropGuard>>,
}

impl Connection {
    /// With `revocations`, it shares them with the other end, and closes if that is revoked.
    pub(crate) async fn open(
        stream: Box<dyn Transport>,
        peer: Peer,
        address: String,
        revocations: Option<&Revocations>,
    ) -> hyper::Result<Self> {
        let stream = Severable::new(stream, revocations.map(|it| it.ousting(peer.user)));
        let (sender, driver) = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .max_frame_size(FRAME_BYTES)
            .max_send_buf_size(UNSENT_BYTES)
            .keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT)
            .handshake(TokioIo::new(stream))
            .await?;
        let closed = CancellationToken::new();
        let guard = closed.clone().drop_guard();
        tokio::spawn(async move {
            let _guard = guard;
            // The calls in flight report the error.
            let _ = driver.await;
        });
        let connection = Self {
            sender,
            peer,
            address: address.into(),
            closed,
            acting_for: None,
            bound_for: None,
            _gossip: None,
        };
        let gossip = revocations.map(|it| Arc::new(it.share_over(connection.clone())));
        Ok(Self { _gossip: gossip, ..connection })
    }

    /// Makes its calls count as `user`'s, with the rights of `role`, or at most a member's.
    pub fn acting_for(self, user: UserId, role: Role) -> Self {
        Self { acting_for: Some((user, role)), ..self }
    }

    /// Asks the broker at the other end to pass its calls on to `host`.
    pub fn bound_for(self, host: NodeId) -> Self {
        Self { bound_for: Some(host), ..self }
    }

    pub(crate) fn is_relayed(&self) -> bool {
        self.bound_for.is_some()
    }

    /// Resolves when the connection has failed.
    pub fn closed(&self) -> impl Future<Output = ()> + use<> {
        self.closed.clone().cancelled_owned()
    }

    /// The node at the other end.
    pub fn peer(&self) -> Peer {
        self.peer
    }

    /// The address that answered, as it was given to the dialer.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Whether the other end replies to a health check within `patience`.
    pub async fn answers(&self, patience: Duration) -> bool {
        let mut health = HealthClient::new(self.clone());
        let check = health.check(HealthCheckRequest::default());
        matches!(tokio::time::timeout(patience, check).await, Ok(Ok(_)))
    }

    /// Whether the connection is known to have failed.
    pub fn is_closed(&self) -> bool {
        self.closed.is_cancelled()
    }
}

impl tower::Service<http::Request<Body>> for Connection {
    type Response = http::Response<Incoming>;
    type Error = tower::BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, Self::Error>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.sender.poll_ready(cx).map_err(Into::into)
    }

    fn call(&mut self, mut request: http::Request<Body>) -> Self::Future {
        let uri = http::uri::Builder::from(request.uri().clone());
        match uri.scheme("https").authority(SERVER_NAME).build() {
            Ok(uri) => *request.uri_mut() = uri,
            Err(error) => return Box::pin(std::future::ready(Err(error.into()))),
        }
        gate::stamp(request.headers_mut(), self.acting_for);
        if let Some(Ok(host)) = self.bound_for.map(|host| host.to_string().parse()) {
            request.headers_mut().insert(HOST_HEADER, host);
        }
        let response = self.sender.send_request(request);
        Box::pin(async { Ok(response.await?) })
    }
}
