//! Keeps guests from a service.

use std::{
    convert::Infallible,
    future::{Ready, ready},
    task::{Context, Poll},
};

use futures::future::Either;
use jinni_net::{GrpcService, Peer, Role};
use tonic::{Status, body::Body, server::NamedService};

/// It stands outside any relay, which calls the next host with the broker's own credential.
#[derive(Clone)]
pub(crate) struct MembersOnly<S>(pub S);

impl<S: NamedService> NamedService for MembersOnly<S> {
    const NAME: &'static str = S::NAME;
}

impl<S: GrpcService> tower::Service<http::Request<Body>> for MembersOnly<S> {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = Either<S::Future, Ready<Result<Self::Response, Infallible>>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        self.0.poll_ready(cx)
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        if let Some(Peer { role: Role::Member | Role::Admin, .. }) = request.extensions().get() {
            return Either::Left(self.0.call(request));
        }
        let refusal = Status::permission_denied("a guest may not administer hosts");
        Either::Right(ready(Ok(refusal.into_http())))
    }
}

#[cfg(test)]
mod tests {
    use jinni_proto::{NodeId, UserId, v1::admin_server::AdminServer};
    use tonic::Code;
    use tower::ServiceExt;

    use super::*;
    use crate::admin::Admin;

    #[tokio::test]
    async fn members_and_the_admin_get_through_and_nobody_else() {
        let (through, refused) = (Code::Unimplemented, Code::PermissionDenied);
        let roles = [Some(Role::Admin), Some(Role::Member), Some(Role::Guest), None];
        for (role, expected) in roles.into_iter().zip([through, through, refused, refused]) {
            let mut request = http::Request::new(Body::empty());
            if let Some(role) = role {
                let peer = Peer { node: NodeId::random(), user: UserId::random(), role };
                request.extensions_mut().insert(peer);
            }
            let reply = MembersOnly(AdminServer::new(Admin(None))).oneshot(request).await.unwrap();
            assert_eq!(Status::from_header_map(reply.headers()).unwrap().code(), expected);
        }
    }
}
