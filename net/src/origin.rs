//! Where a call came from.

use std::net::SocketAddr;

use tokio_util::either::Either;

use crate::{gate::USER_HEADER, listen::Accepted};

/// The far end of the caller's own socket. A call that another node passed on has none.
#[derive(Clone, Copy, Debug)]
pub struct Origin(SocketAddr);

impl Origin {
    /// Of a call that a [`Server`](crate::Server) received.
    pub fn of<T>(request: &tonic::Request<T>) -> Option<Self> {
        request
            .extensions()
            .get()
            .copied()
            .filter(|_| !request.metadata().contains_key(USER_HEADER))
    }

    /// Another port at the same address, as `IP:PORT`.
    pub fn with_port(mut self, port: u16) -> String {
        self.0.set_ip(self.0.ip().to_canonical());
        self.0.set_port(port);
        self.0.to_string()
    }

    pub(crate) fn of_stream(stream: &Accepted) -> Option<Self> {
        match stream {
            Either::Left(socket) => socket.peer_addr().ok().map(Self),
            Either::Right(_) => None,
        }
    }
}
