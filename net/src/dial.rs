//! Reaching a node: every address is raced, and the first to prove the right identity wins.

use std::{io, sync::Arc, time::Duration};

use futures::{StreamExt, future::BoxFuture, stream::FuturesUnordered};
use jinni_proto::NodeId;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio_rustls::{TlsConnector, client::TlsStream};

use crate::{
    Connection, CredentialError, Identity, Interfaces, ListenError, Listener, Peer, Revoked, Role,
    Transport, Tunnel,
    identity::SERVER_NAME,
    interfaces::with_scopes,
    listen::{MEMORY, tune},
    switchboard::Switchboard,
    ways::Ways,
};

pub(crate) const TIMEOUT: Duration = Duration::from_secs(3);

/// Why a node could not be reached. With several addresses, the most telling cause is kept.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum DialError {
    /// There was no address to try.
    #[error("no address is known")]
    NoAddress,
    /// A runner's host could not connect for it.
    #[error("{0}")]
    ThroughHost(String),
    /// Another node of this grid has the address.
    #[error("another node answers at {0}")]
    WrongNode(String),
    /// The machine is there, and nothing listens on the port.
    #[error("{0}: connection refused")]
    Refused(String),
    /// No connection was made.
    #[error("{0}: {1}")]
    Unreachable(String, String),
    /// Nothing answered in time.
    #[error("no answer from {0} in {TIMEOUT:?}")]
    TimedOut(String),
    /// The other end is not Jinni.
    #[error("the program at {0} is not a Jinni node")]
    NotJinni(String),
    /// A guest is pretending to serve.
    #[error("the node at {0} holds a guest's credential, and may not serve")]
    Guest(String),
    /// The other end's user is revoked.
    #[error("the node at {0} holds a revoked token")]
    RevokedNode(String),
    /// The other end's certificate is from another authority.
    #[error("the node at {0} belongs to another grid")]
    ForeignGrid(String),
    /// The node answers, and none of its runners has opened the door.
    #[error("the door at {0} is not open")]
    DoorClosed(String),
    /// This end's user is revoked.
    #[error(transparent)]
    Revoked(#[from] Revoked),
}

/// Opens connections to other nodes of one grid.
#[derive(Clone)]
pub struct Dialer {
    identity: Identity,
    path: Path,
    pub(crate) ways: Arc<Ways>,
}

#[derive(Clone)]
enum Path {
    Network,
    Memory(Switchboard),
    Tunnel(Tunnel),
}

type Secured = (TlsStream<Box<dyn Transport>>, Peer);

impl Dialer {
    /// A dialer for the network.
    pub fn new(identity: Identity) -> Self {
        Self { identity, path: Path::Network, ways: Arc::default() }
    }

    pub(crate) fn in_memory(identity: Identity, switchboard: Switchboard) -> Self {
        Self { identity, path: Path::Memory(switchboard), ways: Arc::default() }
    }

    /// A dialer for a runner, whose host makes its connections. Its own identity proves nothing.
    pub fn through(tunnel: Tunnel) -> Result<Self, CredentialError> {
        Ok(Self {
            identity: Identity::keyless().map_err(|_| CredentialError::Damaged)?,
            path: Path::Tunnel(tunnel),
            ways: Arc::default(),
        })
    }

    /// Who this dialer is.
    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    /// A listener that the rest of this dialer's grid can reach: on `port`, or else in memory.
    pub fn listen(&self, port: u16) -> Result<Listener, ListenError> {
        match &self.path {
            Path::Network => Listener::bind(port, &Interfaces::default()),
            Path::Memory(switchboard) => {
                Ok(Listener::on(switchboard, format!("memory-{}:0", NodeId::random())))
            }
            Path::Tunnel(_) => Err(ListenError::InTask),
        }
    }

    /// [`Dialer::dial`], with a new connection to one of these very addresses.
    ///
    /// The future is boxed so that TLS and HTTP/2 are compiled here, and not in every caller.
    pub fn dial_exactly<'a>(
        &'a self,
        addresses: &'a [String],
        expected: Option<NodeId>,
    ) -> BoxFuture<'a, Result<Connection, DialError>> {
        Box::pin(async move {
            if let Path::Tunnel(tunnel) = &self.path {
                let dialled = tunnel.dial(addresses, expected).await;
                return dialled.map_err(|cause| DialError::ThroughHost(cause.to_string()));
            }
            let revocations = self.identity.revocations();
            if revocations.contains(self.identity.peer().user) {
                return Err(Revoked.into());
            }
            let attempts = addresses.iter().map(|address| async move {
                let attempt =
                    self.connect(address, |stream| self.identify(stream, address, expected));
                let attempt = tokio::time::timeout(TIMEOUT, attempt);
                let secured = attempt.await.unwrap_or(Err(DialError::TimedOut(address.clone())))?;
                Ok((secured, address))
            });
            let ((stream, peer), address) = first_success(attempts.collect()).await?;
            // A grid in memory has one user.
            let revocations = matches!(self.path, Path::Network).then_some(revocations);
            Connection::open(Box::new(stream), peer, address.clone(), revocations)
                .await
                .map_err(unreachable(address))
        })
    }

    /// Opens a stream to each socket that `address` stands for, until `greet` accepts one.
    pub(crate) async fn connect<T, F: Future<Output = Result<T, DialError>>>(
        &self,
        address: &str,
        greet: impl Fn(Box<dyn Transport>) -> F,
    ) -> Result<T, DialError> {
        if let (Path::Tunnel(tunnel), MEMORY) = (&self.path, address) {
            return greet(Box::new(tunnel.to_doors().map_err(unreachable(address))?)).await;
        }
        if let Path::Memory(switchboard) = &self.path {
            let ours = switchboard.connect(address).await.map_err(unreachable(address))?;
            return greet(Box::new(ours)).await;
        }
        connect_tcp(address, |stream| greet(Box::new(stream))).await
    }

    pub(crate) async fn identify(
        &self,
        stream: Box<dyn Transport>,
        address: &str,
        expected: Option<NodeId>,
    ) -> Result<Secured, DialError> {
        let stream = secure(&self.identity, stream, address).await?;
        match Peer::of_session(stream.get_ref().1) {
            None => Err(DialError::NotJinni(address.into())),
            Some(Peer { role: Role::Guest, .. }) => Err(DialError::Guest(address.into())),
            Some(peer) if self.identity.revocations().contains(peer.user) => {
                Err(DialError::RevokedNode(address.into()))
            }
            Some(peer) if expected.is_some_and(|node| node != peer.node) => {
                Err(DialError::WrongNode(address.into()))
            }
            Some(peer) => Ok((stream, peer)),
        }
    }
}

/// Opens a socket to each place that `address` stands for, until `greet` accepts one.
pub(crate) async fn connect_tcp<T, F: Future<Output = Result<T, DialError>>>(
    address: &str,
    greet: impl Fn(TcpStream) -> F,
) -> Result<T, DialError> {
    let resolved = tokio::net::lookup_host(address).await.map_err(unreachable(address))?;
    let greet = &greet;
    let attempts = resolved.flat_map(with_scopes).map(|socket| async move {
        let stream = TcpStream::connect(socket).await.map_err(|cause| match cause.kind() {
            io::ErrorKind::ConnectionRefused => DialError::Refused(address.into()),
            _ => unreachable(address)(cause),
        })?;
        tune(&stream).map_err(unreachable(address))?;
        greet(stream).await
    });
    first_success(attempts.collect()).await
}

pub(crate) async fn secure(
    identity: &Identity,
    stream: Box<dyn Transport>,
    address: &str,
) -> Result<TlsStream<Box<dyn Transport>>, DialError> {
    let name = ServerName::try_from(SERVER_NAME).map_err(unreachable(address))?;
    let handshake = TlsConnector::from(identity.client.clone()).connect(name, stream);
    handshake.await.map_err(|cause| handshake_error(address, &cause))
}

pub(crate) async fn first_success<T>(
    mut attempts: FuturesUnordered<impl Future<Output = Result<T, DialError>>>,
) -> Result<T, DialError> {
    let mut most_telling = DialError::NoAddress;
    while let Some(attempt) = attempts.next().await {
        match attempt {
            Ok(winner) => return Ok(winner),
            Err(error) => most_telling = most_telling.max(error),
        }
    }
    Err(most_telling)
}

fn handshake_error(address: &str, cause: &io::Error) -> DialError {
    match cause.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(_)) => DialError::ForeignGrid(address.into()),
        Some(_) => DialError::NotJinni(address.into()),
        None => unreachable(address)(cause),
    }
}

pub(crate) fn unreachable<E: ToString>(address: &str) -> impl Fn(E) -> DialError {
    move |cause| DialError::Unreachable(address.into(), cause.to_string())
}
