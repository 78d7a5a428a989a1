//! Serves gRPC over mutual TLS, with health and reflection, within limits on connections.

use std::{collections::VecDeque, convert::Infallible, io, time::Duration};

use futures::future::{BoxFuture, Either, ready};
use hyper::{body::Incoming, server::conn::http2};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    task::{AbortHandle, JoinSet},
    time::{sleep, timeout},
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tonic::{body::Body, server::NamedService, service::Routes};
use tonic_health::ServingStatus;
use tower::ServiceExt;

use crate::{
    Doors, Identity, Listener, Peer, Revocations,
    connection::{CONNECTION_WINDOW_BYTES, FRAME_BYTES, STREAM_WINDOW_BYTES, UNSENT_BYTES},
    door::KNOCK,
    gate,
    listen::Accepted,
    origin::Origin,
};

/// Past this, a member's new connection is closed.
const MAX_CONNECTIONS: usize = 8192;
/// Past this, the oldest is dropped, so that strangers who connect and wait lock nobody out.
const MAX_HANDSHAKES: usize = 256;
const MAX_CALLS_PER_CONNECTION: u32 = 1024;
pub(crate) const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
/// A caller that falls silent, such as a closed laptop, is waited for this long.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(600);
const PING_INTERVAL: Duration = Duration::from_secs(30);
const TLS_HANDSHAKE_RECORD: u8 = 0x16;
const PLAIN_TEXT_REPLY: &str = "HTTP/1.1 400 Bad Request\r\nContent-Type: text/plain\r\n\
    Connection: close\r\n\r\nThis is a Jinni node. It speaks only gRPC over mutual TLS.\n\
    Join its grid with `jinni join TOKEN`, then use the `jinni` command or the SDK.\n";

type Secured = (TlsStream<BufReader<Accepted>>, Peer);

/// A `...Server` that tonic generated, with or without an interceptor.
pub trait GrpcService:
    tower::Service<
        http::Request<Body>,
        Response = http::Response<Body>,
        Error = Infallible,
        Future: Send,
    > + NamedService
    + Clone
    + Send
    + Sync
    + 'static
{
}

impl<S> GrpcService for S where
    S: tower::Service<
            http::Request<Body>,
            Response = http::Response<Body>,
            Error = Infallible,
            Future: Send,
        > + NamedService
        + Clone
        + Send
        + Sync
        + 'static
{
}

/// A set of gRPC services behind one identity. Each finds its caller with [`Peer::of`].
pub struct Server {
    acceptor: TlsAcceptor,
    doors: Doors,
    revocations: Revocations,
    routes: Routes,
    names: Vec<&'static str>,
}

impl Server {
    /// A server with only health, reflection and the list of revoked users.
    pub fn new(identity: &Identity) -> Self {
        let (acceptor, doors) = (identity.server.clone().into(), Doors::new(identity.peer().node));
        let revocations = identity.revocations().clone();
        let service = revocations.clone().into_server();
        Self { acceptor, doors, revocations, routes: Routes::default(), names: vec![] }
            .with(service)
    }

    /// Where it sends callers that knock.
    pub fn doors(&self) -> &Doors {
        &self.doors
    }

    /// Adds a generated `...Server`.
    pub fn with<S: GrpcService>(mut self, service: S) -> Self {
        self.routes = self.routes.add_service(service);
        self.names.push(S::NAME);
        self
    }

    /// Serves until the future is dropped, which closes every connection.
    pub fn serve(self, listener: Listener) -> BoxFuture<'static, Infallible> {
        Box::pin(self.accept(listener))
    }

    async fn accept(self, mut listener: Listener) -> Infallible {
        let routes = with_introspection(self.routes, &self.names).await.prepare();
        let mut handshakes = JoinSet::new();
        let mut by_age = VecDeque::<AbortHandle>::new();
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                accepted = listener.accept() => match accepted {
                    Ok(stream) => {
                        make_room(&mut by_age);
                        let handshake = secure(self.acceptor.clone(), self.doors.clone(), stream);
                        by_age.push_back(handshakes.spawn(timeout(HANDSHAKE_TIMEOUT, handshake)));
                    }
                    Err(error) => {
                        tracing::warn!("cannot accept a connection: {error}");
                        sleep(Duration::from_millis(100)).await;
                    }
                },
                Some(handshake) = handshakes.join_next() => match handshake {
                    Ok(Ok(Ok(Some(_)))) if connections.len() >= MAX_CONNECTIONS => {
                        tracing::warn!("closed a connection over the limit of {MAX_CONNECTIONS}");
                    }
                    Ok(Ok(Ok(Some(secured)))) => {
                        connections.spawn(answer(secured, routes.clone(), self.revocations.clone()));
                    }
                    Ok(Ok(Err(error))) => tracing::debug!("a handshake failed: {error}"),
                    _ => {}
                },
                Some(_) = connections.join_next() => {}
            }
        }
    }
}

/// Makes room for one more handshake.
pub(crate) fn make_room(by_age: &mut VecDeque<AbortHandle>) {
    by_age.retain(|handshake| !handshake.is_finished());
    if by_age.len() >= MAX_HANDSHAKES
        && let Some(oldest) = by_age.pop_front()
    {
        oldest.abort();
    }
}

async fn with_introspection(routes: Routes, names: &[&'static str]) -> Routes {
    let (reporter, health) = tonic_health::server::health_reporter();
    for name in names {
        reporter.set_service_status(name, ServingStatus::Serving).await;
    }
    let mut reflection = tonic_reflection::server::Builder::configure()
        .register_encoded_file_descriptor_set(jinni_proto::DESCRIPTORS)
        .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        .with_service_name(tonic_health::pb::health_server::SERVICE_NAME);
    for name in names {
        reflection = reflection.with_service_name(*name);
    }
    let reflection = reflection.build_v1().expect("the descriptors were made at build time");
    routes.add_service(health).add_service(reflection)
}

/// `None` if the caller was passed to a runner.
async fn secure(
    acceptor: TlsAcceptor,
    doors: Doors,
    stream: Accepted,
) -> io::Result<Option<Secured>> {
    // One byte of buffer is enough to peek, and longer reads bypass it.
    let mut stream = BufReader::with_capacity(1, stream);
    let first = stream.fill_buf().await?.first().copied();
    if first == Some(KNOCK) {
        return doors.answer(stream.into_inner()).await.map(|()| None);
    }
    if first.is_some_and(|byte| byte != TLS_HANDSHAKE_RECORD) {
        stream.write_all(PLAIN_TEXT_REPLY.as_bytes()).await?;
        stream.shutdown().await?;
        // Closing with unread input would reset the connection, and lose the reply.
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await?;
        return Err(io::Error::other("the caller spoke plain text"));
    }
    let stream = acceptor.accept(stream).await?;
    let peer = Peer::of_session(stream.get_ref().1);
    Ok(Some((stream, peer.ok_or_else(|| io::Error::other("the certificates are not a node's"))?)))
}

async fn answer((stream, peer): Secured, routes: Routes, revocations: Revocations) {
    let ousting = revocations.ousting(peer.user);
    let origin = Origin::of_stream(stream.get_ref().0.get_ref());
    let service = hyper::service::service_fn(move |mut request: http::Request<Incoming>| {
        match gate::admit(peer, request.uri().path(), request.headers(), &revocations) {
            Ok(caller) => request.extensions_mut().insert(caller),
            Err(refusal) => return Either::Left(ready(Ok(refusal.into_http()))),
        };
        if let Some(origin) = origin {
            request.extensions_mut().insert(origin);
        }
        Either::Right(routes.clone().oneshot(request))
    });
    let node = peer.node.short();
    tokio::select! {
        served = http2_server().serve_connection(TokioIo::new(stream), service) => {
            served.unwrap_or_else(|error| tracing::debug!("the connection from node {node} ended: {error}"));
        }
        _ = ousting => tracing::debug!("closed the connection from node {node}, whose user is revoked"),
    }
}

pub(crate) fn http2_server() -> http2::Builder<TokioExecutor> {
    let mut server = http2::Builder::new(TokioExecutor::new());
    server
        .timer(TokioTimer::new())
        .auto_date_header(false)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_frame_size(FRAME_BYTES)
        .max_send_buf_size(UNSENT_BYTES)
        .max_concurrent_streams(MAX_CALLS_PER_CONNECTION)
        .keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(SILENCE_TIMEOUT);
    server
}
