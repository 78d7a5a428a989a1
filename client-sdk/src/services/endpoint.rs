//! One published gRPC server, as a tower service that is ready only while the server answers.

use std::{
    fmt,
    pin::pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use jinni_net::{Connection, DialError, Dialer};
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use tonic::{Status, body::Body};
use tower::{Service, ServiceExt};

use super::ServiceInfo;
use crate::client::Engine;

/// A pulled cable closes nothing, so the server is asked how it is this often.
const CHECK_INTERVAL: Duration = Duration::from_millis(500);
const CHECK_PATIENCE: Duration = Duration::from_secs(1);
const SHORTEST_REDIAL: Duration = Duration::from_millis(100);
const LONGEST_REDIAL: Duration = Duration::from_secs(2);

/// Why some server was last out of reach.
pub(super) type Trouble = Arc<Mutex<Option<String>>>;

/// The channel to one server, over the grid's mutual TLS.
///
/// It is not ready while the server is out of reach, so a balancer passes over it, and it redials
/// for as long as it is kept. A call that the connection fails ends as `UNAVAILABLE`.
///
/// # Panics
///
/// If it is called before it is ready, as any tower service may.
pub struct Endpoint {
    /// `None` while it is set aside. The link is watched until the last receiver is gone.
    link: watch::Receiver<Option<Link>>,
    waiting: Option<BoxFuture<'static, Option<Link>>>,
    ready: Option<Link>,
    engine: Arc<Engine>,
}

#[derive(Clone)]
struct Link {
    connection: Connection,
    /// Ends the calls in flight, which would otherwise wait for the connection's own pings.
    lost: CancellationToken,
}

impl Endpoint {
    /// `None` for a service that listens by itself.
    pub(super) fn new(engine: &Arc<Engine>, info: &ServiceInfo, trouble: &Trouble) -> Option<Self> {
        if info.node().is_none() {
            *trouble.lock() = Some("one that listens by itself needs `discover_with`".into());
            return None;
        }
        let (state, link) = watch::channel(None);
        let dialer = engine.route.discovery.dialer().clone();
        let minder = Minder { dialer, service: info.clone(), state, trouble: trouble.clone() };
        engine.spawner().runtime.spawn(async move {
            tokio::select! {
                () = minder.state.closed() => {}
                () = minder.keep_connected() => {}
            }
        });
        Some(Self { link, waiting: None, ready: None, engine: engine.clone() })
    }
}

impl Service<http::Request<Body>> for Endpoint {
    type Response = http::Response<Body>;
    type Error = Status;
    type Future = BoxFuture<'static, Result<Self::Response, Status>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Status>> {
        let is_usable = |link: &Option<Link>| link.iter().any(|it| !it.connection.is_closed());
        self.ready = Some(self.link.borrow().clone()).filter(is_usable).flatten();
        if self.ready.is_none() {
            let waiting = self.waiting.get_or_insert_with(|| {
                let mut link = self.link.clone();
                async move { link.wait_for(is_usable).await.ok()?.clone() }.boxed()
            });
            self.ready = ready!(waiting.poll_unpin(cx));
        }
        self.waiting = None;
        let stopped = || Status::unavailable(crate::Error::Stopped.to_string());
        Poll::Ready(self.ready.as_ref().map(drop).ok_or_else(stopped))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let Link { connection, lost } = self.ready.take().expect("`poll_ready` comes first");
        // A balancer drops an endpoint whose lease has ended, perhaps with calls in flight.
        let minded = (self.link.clone(), self.engine.clone());
        Box::pin(async move {
            let _minded = minded;
            let address = connection.address().to_owned();
            let cause = match lost.run_until_cancelled(connection.oneshot(request)).await {
                Some(Ok(response)) => return Ok(response.map(Body::new)),
                Some(Err(cause)) => cause.to_string(),
                None => "it no longer answers".into(),
            };
            Err(Status::unavailable(format!("lost the server at {address}: {cause}")))
        })
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpoint")
            .field("is_reachable", &self.link.borrow().is_some())
            .finish_non_exhaustive()
    }
}

/// Keeps an endpoint's link current.
struct Minder {
    dialer: Dialer,
    service: ServiceInfo,
    state: watch::Sender<Option<Link>>,
    trouble: Trouble,
}

impl Minder {
    async fn keep_connected(&self) {
        let mut pause = SHORTEST_REDIAL;
        loop {
            if let Ok(connection) = self.dial().await {
                let link = Link { connection, lost: CancellationToken::new() };
                tokio::select! {
                    () = link.connection.closed() => {}
                    () = self.offer_while_alive(&link) => link.lost.cancel(),
                }
                self.state.send_replace(None);
                pause = SHORTEST_REDIAL;
            }
            sleep(pause).await;
            pause = LONGEST_REDIAL.min(pause * 2);
        }
    }

    /// A slow answer turns new calls away at once. Calls in flight are given up only when a new
    /// connection fails too, since this one may merely be busy.
    async fn offer_while_alive(&self, link: &Link) {
        loop {
            self.state.send_replace(Some(link.clone()));
            sleep(CHECK_INTERVAL).await;
            let mut check = pin!(link.connection.answers(Duration::MAX));
            if timeout(CHECK_PATIENCE, &mut check).await.is_ok() {
                continue;
            }
            self.state.send_replace(None);
            let is_gone = async {
                while self.dial().await.is_ok() {
                    sleep(LONGEST_REDIAL).await;
                }
            };
            tokio::select! {
                _ = check => {}
                () = is_gone => return,
            }
        }
    }

    async fn dial(&self) -> Result<Connection, DialError> {
        // One process may serve on several ports, so no other way to it will do.
        let dialled = self.dialer.dial_exactly(self.service.addresses(), self.service.node()).await;
        dialled.inspect_err(|cause| *self.trouble.lock() = Some(cause.to_string()))
    }
}
