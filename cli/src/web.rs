//! Plain HTTP, for the dashboard and for metrics.

use std::{
    convert::Infallible,
    net::IpAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::{
    Router,
    http::{HeaderMap, header, uri::Authority},
};
use futures::TryFutureExt;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;
use tower::ServiceExt;

/// A further caller takes the place of the oldest that has not been [`Admitted`].
const CONNECTIONS: usize = 128;
/// How long a connection may take to begin a request.
const HEAD_PATIENCE: Duration = Duration::from_secs(10);

/// Marks a response to a caller who has shown a right to it, and so keeps its connection.
#[derive(Clone)]
pub struct Admitted;

struct Caller {
    task: AbortOnDropHandle<hyper::Result<()>>,
    is_admitted: Arc<AtomicBool>,
}

/// Serves until the future is dropped, which closes every connection.
pub async fn serve(listener: TcpListener, router: Router) -> Infallible {
    let mut callers = Vec::<Caller>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of descriptors, most likely, and trying again at once would spin.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        callers.retain(|caller| !caller.task.is_finished());
        if callers.len() == CONNECTIONS {
            let stranger = callers.iter().position(|caller| !caller.is_admitted.load(Relaxed));
            let Some(oldest) = stranger else { continue };
            callers.remove(oldest);
        }
        callers.push(attend(stream, router.clone()));
    }
}

fn attend(stream: TcpStream, router: Router) -> Caller {
    let _ = stream.set_nodelay(true);
    let is_admitted = Arc::new(AtomicBool::new(false));
    let mark = is_admitted.clone();
    let service = service_fn(move |request| {
        let mark = mark.clone();
        router.clone().oneshot(request).inspect_ok(move |response| {
            mark.fetch_or(response.extensions().get::<Admitted>().is_some(), Relaxed);
        })
    });
    let mut server = http1::Builder::new();
    server.timer(TokioTimer::new()).header_read_timeout(HEAD_PATIENCE);
    let task = tokio::spawn(server.serve_connection(TokioIo::new(stream), service));
    Caller { task: AbortOnDropHandle::new(task), is_admitted }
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

#[cfg(test)]
mod tests {
    use axum::{Extension, routing::get};
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    async fn is_answered(stream: &mut TcpStream, path: &str) -> bool {
        let request = format!("GET {path} HTTP/1.1\r\nhost: localhost\r\n\r\n");
        stream.write_all(request.as_bytes()).await.is_ok()
            && stream.read(&mut [0; 1024]).await.is_ok_and(|length| length > 0)
    }

    #[tokio::test]
    async fn strangers_make_room_for_new_callers_and_the_admitted_stay() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let router = Router::new().route("/in", get(async || Extension(Admitted)));
        let _server = AbortOnDropHandle::new(tokio::spawn(serve(listener, router)));
        let mut callers = Vec::new();
        for path in ["/in"].into_iter().chain(["/out"; CONNECTIONS]) {
            let mut stream = TcpStream::connect(address).await.unwrap();
            assert!(is_answered(&mut stream, path).await);
            callers.push(stream);
        }
        assert!(is_answered(&mut callers[0], "/in").await);
        assert!(!is_answered(&mut callers[1], "/out").await);
        assert!(is_answered(&mut callers[2], "/out").await);
    }
}
