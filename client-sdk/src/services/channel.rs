//! A tonic channel that spreads calls over every matching server.

use std::{
    fmt,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures::future::BoxFuture;
use http::{Request, Response};
use tokio::{sync::Mutex, time::Sleep};
use tonic::{Status, body::Body};
use tower::{
    Service, ServiceExt,
    balance::p2c::Balance,
    load::{CompleteOnResponse, PendingRequestsDiscover},
};

use super::{
    Discovered, Endpoint, Template,
    endpoint::Trouble,
    replay::{capture, replay},
};
use crate::{Error, Lookup, client::Engine};

const DEFAULT_PATIENCE: Duration = Duration::from_secs(10);
/// A call that kills its server must not go on to kill them all.
const MAX_ATTEMPTS: usize = 4;
/// Gives the lost server's endpoint time to notice, so that it is not picked again.
const RETRY_PAUSE: Duration = Duration::from_millis(10);

/// The channel for any generated tonic client. Clones share its connections.
///
/// Each call goes to the less busy of two servers, picked at random among those that answer.
#[derive(Clone)]
pub struct Channel {
    shared: Arc<Shared>,
    patience: Duration,
    is_idempotent: bool,
}

struct Shared {
    /// Held until a server is picked, so calls wait in order for one to appear.
    balance: Mutex<Balance<PendingRequestsDiscover<Discovered<Endpoint>>, Request<Body>>>,
    /// What messages call the service.
    wanted: String,
    trouble: Trouble,
    engine: Arc<Engine>,
}

impl Lookup {
    /// A channel to the matching gRPC services, present and future. It connects at the first call.
    ///
    /// # Errors
    ///
    /// If the [template](Template#errors) is unsound.
    pub fn channel(&self, template: impl Into<Template>) -> Result<Channel, Error> {
        let (template, trouble): (Template, _) = (template.into(), Trouble::default());
        let wanted = template.types.first().map_or("service", String::as_str).to_owned();
        let endpoints = self.endpoints(template, trouble.clone())?;
        let loads = PendingRequestsDiscover::new(endpoints, CompleteOnResponse::default());
        let balance = Mutex::new(Balance::new(loads));
        let shared = Arc::new(Shared { balance, wanted, trouble, engine: self.engine.clone() });
        Ok(Channel { shared, patience: DEFAULT_PATIENCE, is_idempotent: false })
    }
}

impl Channel {
    /// How long a call waits while no server answers, before it fails as `UNAVAILABLE`. The default
    /// is ten seconds.
    #[must_use]
    pub fn patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// Says that calls are safe to repeat. One whose server is lost before it replies is then sent
    /// to another, up to three times, unless its request is still streaming or is over 4 MiB.
    #[must_use]
    pub fn idempotent(self) -> Self {
        Self { is_idempotent: true, ..self }
    }

    async fn send(self, request: Request<Body>) -> Result<Response<Body>, Status> {
        let (head, body) = request.into_parts();
        let last = match if self.is_idempotent { capture(body) } else { Err(body) } {
            Err(body) => body,
            Ok(data) => {
                for _ in 1..MAX_ATTEMPTS {
                    let request = Request::from_parts(head.clone(), replay(&data));
                    match self.start(request).await?.await {
                        Ok(response) => return Ok(response),
                        Err(_) => self.sleep(RETRY_PAUSE).await,
                    }
                }
                replay(&data)
            }
        };
        self.start(Request::from_parts(head, last)).await?.await.map_err(Status::from_error)
    }

    /// Waits for a server, and returns the call to it.
    async fn start(
        &self,
        request: Request<Body>,
    ) -> Result<BoxFuture<'static, Result<Response<Body>, tower::BoxError>>, Status> {
        let Shared { balance, wanted, trouble, .. } = &*self.shared;
        let start = async {
            let mut balance = balance.lock().await;
            Ok(balance.ready().await.map_err(Status::from_error)?.call(request))
        };
        tokio::select! {
            biased;
            call = start => call.map(|call| Box::pin(call) as _),
            () = self.sleep(self.patience) => {
                let reason = trouble.lock().clone();
                let reason = reason.map(|it| format!("; last trouble: {it}")).unwrap_or_default();
                let patience = self.patience;
                Err(Status::unavailable(format!(
                    "no matching {wanted} answered within {patience:?}{reason}"
                )))
            }
        }
    }

    /// On the client's own clock, so that the caller needs no Tokio runtime.
    fn sleep(&self, duration: Duration) -> Sleep {
        let _inside = self.shared.engine.spawner().runtime.enter();
        tokio::time::sleep(duration)
    }
}

impl Service<Request<Body>> for Channel {
    type Response = Response<Body>;
    type Error = Status;
    type Future = BoxFuture<'static, Result<Self::Response, Status>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Status>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        Box::pin(self.clone().send(request))
    }
}

impl fmt::Debug for Channel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Channel").field("service", &self.shared.wanted).finish_non_exhaustive()
    }
}
