//! Plain HTTP, for the dashboard and for metrics.

use std::{convert::Infallible, net::IpAddr, time::Duration};

use axum::{
    Router,
    http::{HeaderMap, header, uri::Authority},
};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{net::TcpListener, task::JoinSet};
use tower::ServiceExt;

/// Further callers wait until one of these has ended.
const CONNECTIONS: usize = 128;
/// How long a connection may take to begin a request.
const HEAD_PATIENCE: Duration = Duration::from_secs(10);

/// Serves until the future is dropped, which closes every connection.
pub async fn serve(listener: TcpListener, router: Router) -> Infallible {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            Some(_) = connections.join_next() => {}
            accepted = listener.accept(), if connections.len() < CONNECTIONS => {
                let Ok((stream, _)) = accepted else {
                    // Out of descriptors, most likely, and trying again at once would spin.
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    continue;
                };
                let _ = stream.set_nodelay(true);
                let router = router.clone();
                let service = service_fn(move |request| router.clone().oneshot(request));
                let mut server = http1::Builder::new();
                server.timer(TokioTimer::new()).header_read_timeout(HEAD_PATIENCE);
                connections.spawn(server.serve_connection(TokioIo::new(stream), service));
            }
        }
    }
}

/// Whether the caller asked for this machine by a name that no web site can give itself, as one
/// does by pointing its own name at loopback. Any port will do, since ssh may forward another.
pub fn names_loopback(headers: &HeaderMap) -> bool {
    let authority = headers.get(header::HOST).and_then(|it| it.to_str().ok()?.parse().ok());
    authority.is_some_and(|authority: Authority| {
        let host = authority.host().trim_matches(['[', ']']);
        host.eq_ignore_ascii_case("localhost")
            || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    })
}
