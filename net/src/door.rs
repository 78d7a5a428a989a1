//! Doors: how runners are reached directly, through their host's one port.
//!
//! A caller sends, in the clear, a knock that names a node and a door. The node passes the socket
//! to the runner that opened that door, and takes no further part. The two ends then do mutual TLS
//! under an authority of their own, whose id is the door's name. A knock at a door that is not open
//! waits among the node's handshakes, and costs no more than they do.

use std::{
    collections::{HashMap, VecDeque},
    io,
    os::{fd::AsFd, unix::net::UnixStream as StdUnixStream},
    pin::Pin,
    sync::{Arc, OnceLock},
    task::{Context, Poll},
};

use jinni_proto::{GridId, NodeId};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, Interest, ReadBuf},
    net::{TcpStream, UnixStream},
    sync::watch,
    task::{AbortHandle, JoinSet},
    time::timeout,
};
use tokio_rustls::{TlsAcceptor, TlsStream};
use tokio_util::either::Either;

use crate::{
    Dialer, Identity, Transport,
    callback::Line,
    descriptors,
    listen::Accepted,
    serve::{HANDSHAKE_TIMEOUT, make_room},
    tunnel::into_async,
};

/// The first byte of a knock, with which neither TLS nor text begins. Two ids follow it.
pub(crate) const KNOCK: u8 = 0xf9;
/// From the node: it is the one that was named.
pub(crate) const RIGHT_NODE: u8 = 0xfa;
/// From the runner: it has the socket, and TLS may begin.
pub(crate) const COME_IN: u8 = 0xfb;

/// What kind of socket a node passes to a runner.
const TCP: u8 = 0;
const UNIX: u8 = 1;

/// The doors that a node's runners have open.
#[derive(Clone)]
pub struct Doors {
    node: NodeId,
    open: watch::Sender<HashMap<GridId, Arc<UnixStream>>>,
    callbacks: Arc<OnceLock<Dialer>>,
}

impl Doors {
    pub(crate) fn new(node: NodeId) -> Self {
        Self { node, open: watch::Sender::default(), callbacks: Arc::default() }
    }

    /// Lets in the hosts that `dialer` [expects](Dialer::expect_callback) to call back.
    pub fn take_callbacks(&self, dialer: &Dialer) {
        self.callbacks.get_or_init(|| dialer.clone());
    }

    /// Passes callers down `hall`, until the runner closes it or this future is dropped.
    pub(crate) async fn keep_open(&self, name: GridId, hall: UnixStream) -> io::Result<()> {
        struct Closer<'a>(&'a Doors, GridId);
        impl Drop for Closer<'_> {
            fn drop(&mut self) {
                self.0.open.send_modify(|open| drop(open.remove(&self.1)));
            }
        }

        let hall = Arc::new(hall);
        self.open.send_modify(|open| drop(open.insert(name, hall.clone())));
        let _closer = Closer(self, name);
        let read = || Ok(rustix::io::read(&*hall, &mut [0])?);
        hall.async_io(Interest::READABLE, read).await.map(drop)
    }

    /// Answers a caller whose first byte has been read, and was [`KNOCK`].
    pub(crate) async fn answer(&self, caller: Accepted) -> io::Result<()> {
        match caller {
            Either::Left(caller) => self.admit(caller, TCP).await,
            // A pipe in memory cannot be passed on. Only this process can have made it.
            Either::Right(mut pipe) => {
                let (mut near, far) = UnixStream::pair()?;
                tokio::spawn(
                    async move { tokio::io::copy_bidirectional(&mut pipe, &mut near).await },
                );
                self.admit_local(far).await
            }
        }
    }

    pub(crate) async fn admit_local(&self, caller: UnixStream) -> io::Result<()> {
        self.admit(caller, UNIX).await
    }

    async fn admit(&self, mut caller: impl Transport + AsFd + 'static, kind: u8) -> io::Result<()> {
        let mut ids = [[0; 16]; 2];
        caller.read_exact(ids.as_flattened_mut()).await?;
        if NodeId::from_wire(&ids[0]).ok() != Some(self.node) {
            return Err(io::Error::other("the knock was for another node"));
        }
        let name = GridId::from_wire(&ids[1]).map_err(io::Error::other)?;
        caller.write_u8(RIGHT_NODE).await?;
        if let (Some(line), Some(dialer)) = (Line::named(ids[1]), self.callbacks.get()) {
            return dialer.take_call(line, Box::new(caller)).await;
        }
        let mut doors = self.open.subscribe();
        let opened = async {
            let open = doors.wait_for(|open| open.contains_key(&name)).await;
            open.map(|open| open[&name].clone()).map_err(io::Error::other)
        };
        let hall = tokio::select! {
            hall = opened => hall?,
            _ = caller.read_u8() => return Err(io::Error::other("the caller did not wait")),
        };
        let socket = caller.as_fd();
        hall.async_io(Interest::WRITABLE, || descriptors::send(&*hall, &[kind], &[socket])).await
    }
}

/// A runner's open door. Dropping it closes it.
pub struct Door {
    hall: UnixStream,
    acceptor: TlsAcceptor,
    handshakes: JoinSet<io::Result<Passage>>,
    by_age: VecDeque<AbortHandle>,
}

impl Door {
    pub(crate) fn new(hall: UnixStream, key: &Identity) -> Self {
        let (handshakes, by_age) = Default::default();
        Self { hall, acceptor: key.server.clone().into(), handshakes, by_age }
    }

    /// The next caller that has a key from the door's authority. Safe to cancel.
    ///
    /// A caller may come in by several addresses at once, and drop all but one.
    pub async fn accept(&mut self) -> io::Result<Passage> {
        loop {
            tokio::select! {
                caller = receive(&self.hall) => self.begin_handshake(caller?),
                Some(handshake) = self.handshakes.join_next() => {
                    if let Ok(Ok(passage)) = handshake {
                        return Ok(passage);
                    }
                }
            }
        }
    }

    fn begin_handshake(&mut self, mut caller: Box<dyn Transport>) {
        let acceptor = self.acceptor.clone();
        let handshake = async move {
            caller.write_u8(COME_IN).await?;
            Ok(Passage(timeout(HANDSHAKE_TIMEOUT, acceptor.accept(caller)).await??.into()))
        };
        make_room(&mut self.by_age);
        self.by_age.push_back(self.handshakes.spawn(handshake));
    }
}

async fn receive(hall: &UnixStream) -> io::Result<Box<dyn Transport>> {
    let mut kind = [0];
    let (_, [socket]) =
        hall.async_io(Interest::READABLE, || descriptors::receive(hall, &mut kind)).await?;
    Ok(match kind {
        [TCP] => Box::new(TcpStream::from_std(socket.into())?),
        _ => Box::new(into_async(StdUnixStream::from(socket))?),
    })
}

/// A stream through a door, under mutual TLS.
pub struct Passage(pub(crate) TlsStream<Box<dyn Transport>>);

impl AsyncRead for Passage {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Passage {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, data)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mangled_knock_is_answered_only_if_it_names_this_node() {
        let (node, mut builder) =
            (NodeId::of_key(&[1]), tokio::runtime::Builder::new_current_thread());
        let (runtime, doors) = (builder.enable_io().build().unwrap(), Doors::new(node));
        let knock = [node.to_wire(), GridId::of_key(&[2]).to_wire()].concat();
        let is_answered = async |bytes: &[u8]| {
            let (mut caller, far) = UnixStream::pair().unwrap();
            caller.write_all(bytes).await.unwrap();
            caller.shutdown().await.unwrap();
            assert!(doors.admit_local(far).await.is_err(), "no door is open");
            caller.read_u8().await.is_ok()
        };
        jinni_mangle::bytes(&[&knock], 500, |bytes| {
            let is_answered = runtime.block_on(is_answered(bytes));
            assert_eq!(is_answered, bytes.len() >= knock.len() && bytes[..16] == knock[..16]);
            is_answered
        });
    }
}
