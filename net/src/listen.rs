//! Where a server's connections come from: a TCP port, or dialers in the same process.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    task::Poll,
};

use socket2::{Domain, Socket, Type};
use tokio::{
    io::DuplexStream,
    net::{TcpListener, TcpStream},
    sync::mpsc,
};
use tokio_util::either::Either;

use crate::{
    Caller, Dialer, Identity, Interfaces, connection::UNSENT_BYTES, switchboard::Switchboard,
};

/// The port that a node serves on unless told otherwise.
pub const DEFAULT_PORT: u16 = 4160;
/// The address of a node in memory.
pub(crate) const MEMORY: &str = "memory:0";
const BACKLOG: i32 = 1024;

/// A port could not be opened.
#[derive(Debug, thiserror::Error)]
pub enum ListenError {
    /// Another process has it.
    #[error(
        "port {0} is in use. If Jinni has it, this machine is serving already; if not, choose \
         another port with --port"
    )]
    InUse(u16),
    /// The system refused.
    #[error("cannot listen on port {0}: {1}; choose another port with --port")]
    Refused(u16, io::Error),
    /// A runner has no credential to serve with.
    #[error("a task cannot serve, since it holds no credential; serve from a program")]
    InTask,
}

pub(crate) type Accepted = Either<TcpStream, DuplexStream>;

/// A source of connections.
pub struct Listener(Source);

enum Source {
    Tcp { sockets: Vec<TcpListener>, port: u16, caller: Caller, calls: mpsc::Receiver<TcpStream> },
    Memory(mpsc::Receiver<DuplexStream>, String),
}

impl Listener {
    /// Listens on `port`, over IPv4 and IPv6. Port 0 takes any free one.
    pub fn bind(mut port: u16, interfaces: &Interfaces) -> Result<Self, ListenError> {
        let mut devices: Vec<_> = interfaces.names().iter().map(|it| Some(it.as_str())).collect();
        if devices.is_empty() {
            devices.push(None);
        }
        let mut sockets = Vec::new();
        for device in devices {
            let (socket, bound) = open(port, device).map_err(|cause| match cause.kind() {
                io::ErrorKind::AddrInUse => ListenError::InUse(port),
                _ => ListenError::Refused(port, cause),
            })?;
            sockets.push(socket);
            port = bound;
        }
        let (accepted, calls) = mpsc::channel(1);
        let caller = Caller { accepted, interfaces: interfaces.clone() };
        Ok(Self(Source::Tcp { sockets, port, caller, calls }))
    }

    /// Listens on a free port that only this machine can reach.
    pub fn loopback() -> Result<Self, ListenError> {
        Self::bind(0, &Interfaces::loopback())
    }

    /// A listener with no socket, and the only dialer that reaches it.
    pub fn in_memory(identity: Identity) -> (Self, Dialer) {
        let switchboard = Switchboard::default();
        (Self::on(&switchboard, MEMORY.into()), Dialer::in_memory(identity, switchboard))
    }

    pub(crate) fn on(switchboard: &Switchboard, address: String) -> Self {
        Self(Source::Memory(switchboard.open(address.clone()), address))
    }

    /// The TCP port, if there is one.
    pub fn port(&self) -> Option<u16> {
        match self.0 {
            Source::Tcp { port, .. } => Some(port),
            Source::Memory(..) => None,
        }
    }

    /// What makes callbacks for this listener, if it is on the network.
    pub fn caller(&self) -> Option<Caller> {
        match &self.0 {
            Source::Tcp { caller, .. } => Some(caller.clone()),
            Source::Memory(..) => None,
        }
    }

    /// Returns a function that says where this listener can be reached at the time of each call.
    pub fn locator(&self) -> impl Fn() -> Vec<String> + Send + Sync + use<> {
        let place = match &self.0 {
            Source::Tcp { port, caller, .. } => Either::Left((*port, caller.interfaces.clone())),
            Source::Memory(_, address) => Either::Right(address.clone()),
        };
        move || match &place {
            Either::Left((port, links)) => {
                links.addresses(*port).iter().map(|it| it.to_string()).collect()
            }
            Either::Right(address) => vec![address.clone()],
        }
    }

    /// The next connection. Safe to cancel.
    pub(crate) async fn accept(&mut self) -> io::Result<Accepted> {
        match &mut self.0 {
            Source::Memory(receiver, _) => match receiver.recv().await {
                Some(stream) => Ok(Either::Right(stream)),
                None => std::future::pending().await,
            },
            Source::Tcp { sockets, calls, .. } => {
                let any = std::future::poll_fn(|cx| {
                    let mut polls = sockets.iter().map(|socket| socket.poll_accept(cx));
                    polls.find(Poll::is_ready).unwrap_or(Poll::Pending)
                });
                let stream = tokio::select! {
                    accepted = any => accepted?.0,
                    Some(call) = calls.recv() => call,
                };
                tune(&stream)?;
                Ok(Either::Left(stream))
            }
        }
    }
}

/// Small messages go out at once, and are sent again soon after a short break in the link. Little
/// waits in the kernel, where a transfer that is called off could no longer be stopped.
pub(crate) fn tune(stream: &TcpStream) -> io::Result<()> {
    let socket = socket2::SockRef::from(stream);
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_notsent_lowat(UNSENT_BYTES as u32)?;
    socket.set_tcp_thin_linear_timeouts(true)
}

/// Binding to a device, and not to its addresses, keeps working when those change.
fn open(port: u16, device: Option<&str>) -> io::Result<(TcpListener, u16)> {
    let (socket, any) = match Socket::new(Domain::IPV6, Type::STREAM, None) {
        Ok(socket) => {
            socket.set_only_v6(false)?;
            (socket, SocketAddr::from((Ipv6Addr::UNSPECIFIED, port)))
        }
        Err(_) => {
            (Socket::new(Domain::IPV4, Type::STREAM, None)?, (Ipv4Addr::UNSPECIFIED, port).into())
        }
    };
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    if let Some(device) = device {
        socket.bind_device(Some(device.as_bytes()))?;
    }
    socket.bind(&any.into())?;
    socket.listen(BACKLOG)?;
    let listener = TcpListener::from_std(socket.into())?;
    let port = listener.local_addr()?.port();
    Ok((listener, port))
}
