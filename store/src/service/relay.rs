//! A broker's part in transfers and direct calls: passing on those for hosts that the caller cannot reach.

use std::{
    convert::Infallible,
    future::{Ready, ready},
    marker::PhantomData,
    sync::Arc,
    task::{Context, Poll},
};

use futures::{FutureExt, future::BoxFuture};
use jinni_net::{GrpcService, HOST_HEADER, Peer};
use jinni_proto::{NodeId, v1::HostRef};
use tonic::{Status, body::Body, server::NamedService};
use tower::ServiceExt;

use crate::Courier;

/// Where a broker's hosts are; nowhere, for one that it does not know.
pub type Addresses = Arc<dyn Fn(NodeId) -> Vec<String> + Send + Sync>;

/// A service that passes on, unread, the calls that name another host.
#[derive(Clone)]
pub struct Relayed<S> {
    pub(super) local: S,
    pub(super) hosts: Option<Addresses>,
    pub(super) courier: Courier,
}

impl<S> Relayed<S> {
    /// Another service, whose calls are passed on in the same way.
    pub fn alongside<T>(&self, local: T) -> Relayed<T> {
        Relayed { local, hosts: self.hosts.clone(), courier: self.courier.clone() }
    }
}

impl<S: NamedService> NamedService for Relayed<S> {
    const NAME: &'static str = S::NAME;
}

impl<S: GrpcService> tower::Service<http::Request<Body>> for Relayed<S> {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        self.local.poll_ready(cx)
    }

    fn call(&mut self, mut request: http::Request<Body>) -> Self::Future {
        let Some(host) = request.headers_mut().remove(HOST_HEADER) else {
            return self.local.call(request).boxed();
        };
        let (hosts, courier) = (self.hosts.clone(), self.courier.clone());
        let pass_on = async move {
            let node: NodeId = host.to_str().unwrap_or_default().parse()?;
            let (Some(hosts), Some(caller)) = (hosts, request.extensions().get::<Peer>().copied())
            else {
                return Err(Status::unimplemented("this node is not a broker"));
            };
            let host = HostRef { id: node.to_wire(), addresses: hosts(node), ..HostRef::default() };
            let connection =
                courier.connect(&host, None).await?.acting_for(caller.user, caller.role);
            let response = connection.oneshot(request).await.map_err(Status::from_error)?;
            Ok(response.map(Body::new))
        };
        pass_on.map(|response| Ok(response.unwrap_or_else(Status::into_http))).boxed()
    }
}

/// Stands in for a host's service, on a broker that only passes its calls on.
#[derive(Clone)]
pub struct Absent<S>(PhantomData<fn() -> S>);

impl<S> Default for Absent<S> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<S: NamedService> NamedService for Absent<S> {
    const NAME: &'static str = S::NAME;
}

impl<S> tower::Service<http::Request<Body>> for Absent<S> {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = Ready<Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: http::Request<Body>) -> Self::Future {
        ready(Ok(Status::unimplemented("this node is not a host").into_http()))
    }
}
