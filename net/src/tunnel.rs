//! How a runner, which holds no credential, reaches the grid: its host connects for it, and passes
//! on its calls as those of the user whose task it runs. It also opens [doors](crate::door) here.

use std::{
    io,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::net::UnixStream as StdUnixStream,
    },
    sync::Arc,
};

use futures::future::BoxFuture;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use jinni_proto::{
    GridId, NodeId, UserId,
    v1::{TunnelReply, TunnelRequest},
};
use prost::Message;
use rustix::net::{AddressFamily, SocketFlags, SocketType, socketpair};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, Interest},
    net::UnixStream,
    task::JoinSet,
};
use tokio_util::either::Either;
use tonic::body::Body;
use tower::ServiceExt;

use crate::{
    Connection, Dialer, Door, Doors, Identity, Peer, Role, descriptors, lent::Lent,
    serve::http2_server,
};

const REQUEST_BYTES: usize = 16 << 10;
/// Past this, a runner's new connection is closed.
const MAX_CONNECTIONS: usize = 1024;

/// The runner's end.
#[derive(Clone)]
pub struct Tunnel(Arc<OwnedFd>);

/// The host's end.
pub struct TunnelMouth(UnixStream);

impl Tunnel {
    /// Both ends of a new tunnel. It needs a Tokio runtime.
    pub fn pair() -> io::Result<(Self, TunnelMouth)> {
        let (runner, host) =
            socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        Ok((runner.into(), TunnelMouth(into_async(host.into())?)))
    }

    /// Lets in, through the host's port, callers that have a key from the same authority as `key`.
    /// It needs a Tokio runtime.
    pub fn open_door(&self, key: &Identity) -> io::Result<Door> {
        let request = TunnelRequest { door: key.grid().to_wire(), ..<_>::default() };
        Ok(Door::new(self.ask(&request)?, key))
    }

    /// A stream on which to knock at the host's own doors.
    pub(crate) fn to_doors(&self) -> io::Result<UnixStream> {
        self.ask(&TunnelRequest { knock: true, ..<_>::default() })
    }

    fn ask(&self, request: &TunnelRequest) -> io::Result<UnixStream> {
        let (ours, theirs) = StdUnixStream::pair()?;
        descriptors::send(self, &request.encode_length_delimited_to_vec(), &[theirs.as_fd()])?;
        into_async(ours)
    }

    pub(crate) async fn dial(
        &self,
        addresses: &[String],
        node: Option<NodeId>,
    ) -> io::Result<Connection> {
        let node = node.map(NodeId::to_wire).unwrap_or_default();
        let request = TunnelRequest { addresses: addresses.into(), node, ..<_>::default() };
        let mut stream = self.ask(&request)?;
        let mut reply = vec![0; stream.read_u16().await?.into()];
        stream.read_exact(&mut reply).await?;
        let TunnelReply { error, node, user, address } = TunnelReply::decode(&*reply)?;
        let (Ok(node), Ok(user)) = (NodeId::from_wire(&node), UserId::from_wire(&user)) else {
            return Err(io::Error::other(error));
        };
        let peer = Peer { node, user, role: Role::Member };
        Connection::open(Box::new(stream), peer, address, None).await.map_err(io::Error::other)
    }
}

impl From<OwnedFd> for Tunnel {
    fn from(descriptor: OwnedFd) -> Self {
        Self(Arc::new(descriptor))
    }
}

impl AsFd for Tunnel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl TunnelMouth {
    /// Connects for the runner until it closes the tunnel. Its connections end with this future.
    pub fn serve(
        self,
        dialer: Dialer,
        doors: Doors,
        user: UserId,
        role: Role,
    ) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            let mut connections = JoinSet::new();
            while let Ok((request, stream)) = self.next().await {
                while connections.try_join_next().is_some() {}
                if connections.len() < MAX_CONNECTIONS {
                    let (dialer, doors) = (dialer.clone(), doors.clone());
                    connections.spawn(attend(request, stream, dialer, doors, user, role));
                }
            }
        })
    }

    async fn next(&self) -> io::Result<(TunnelRequest, UnixStream)> {
        let receive = || {
            let mut data = [0; REQUEST_BYTES];
            let (length, [stream]) = descriptors::receive(&self.0, &mut data)?;
            Ok((
                TunnelRequest::decode_length_delimited(&data[..length])?,
                into_async(stream.into())?,
            ))
        };
        self.0.async_io(Interest::READABLE, receive).await
    }
}

async fn attend(
    request: TunnelRequest,
    mut stream: UnixStream,
    dialer: Dialer,
    doors: Doors,
    user: UserId,
    role: Role,
) -> io::Result<()> {
    if role == Role::Guest && (request.knock || !request.door.is_empty()) {
        // Doors serve groups, which a guest cannot have, and would give it a socket on the network.
        Err(io::ErrorKind::PermissionDenied.into())
    } else if let Ok(name) = GridId::from_wire(&request.door) {
        doors.keep_open(name, stream).await
    } else if request.knock {
        let _knock = stream.read_u8().await?;
        doors.admit_local(stream).await
    } else {
        relay(request, stream, dialer, user, role).await
    }
}

async fn relay(
    request: TunnelRequest,
    stream: UnixStream,
    dialer: Dialer,
    user: UserId,
    role: Role,
) -> io::Result<()> {
    let (is_guest, node) = (role == Role::Guest, NodeId::from_wire(&request.node).ok());
    let mut stream = if is_guest { Either::Left(Lent(stream)) } else { Either::Right(stream) };
    let dialled = match node {
        // The node would remember the guest's address as its own way to whoever answers there.
        None if is_guest => dialer.dial_exactly(&request.addresses, None).await,
        node => dialer.dial(&request.addresses, node).await,
    };
    let reply = match &dialled {
        Ok(connection) => TunnelReply {
            node: connection.peer().node.to_wire(),
            user: connection.peer().user.to_wire(),
            address: connection.address().into(),
            error: String::new(),
        },
        Err(cause) => TunnelReply { error: cause.to_string(), ..TunnelReply::default() },
    };
    stream.write_u16(reply.encoded_len() as u16).await?;
    stream.write_all(&reply.encode_to_vec()).await?;
    let connection = dialled.map_err(io::Error::other)?.acting_for(user, role);
    let closed = connection.closed();
    let forward = hyper::service::service_fn(move |request: http::Request<Incoming>| {
        connection.clone().oneshot(request.map(Body::new))
    });
    let served = http2_server().serve_connection(TokioIo::new(stream), forward);
    tokio::select! {
        served = served => served.map_err(io::Error::other),
        () = closed => Ok(()),
    }
}

pub(crate) fn into_async(stream: StdUnixStream) -> io::Result<UnixStream> {
    stream.set_nonblocking(true)?;
    UnixStream::from_std(stream)
}
