//! Callbacks: how a broker gets connections to a host that accepts none.
//!
//! The host opens a socket to the broker and knocks at a [door](crate::door) that is the broker's
//! own. From there on the roles are reversed: the broker is the TLS client, and the host's server
//! takes the socket as if it had accepted it. So each end checks the other just as on any other
//! connection, and only a member can call back.

use std::{collections::HashMap, io, sync::Arc};

use jinni_proto::NodeId;
use tokio::{
    net::TcpStream,
    sync::{mpsc, watch},
    time::timeout,
};

use crate::{
    Connection, DialError, Dialer, Interfaces, Transport,
    dial::{TIMEOUT, connect_tcp, first_success},
    knock::announce,
    ways::lock,
};

/// Stands for the address of a connection that the other end opened.
const ADDRESS: &str = "callback:0";

/// A host opens two connections, so that bulk data never delays tasks.
#[derive(Clone, Copy)]
pub(crate) enum Line {
    Tasks = 0,
    Data = 1,
}

impl Line {
    /// Its door's name, which is not the id of any key.
    fn name(self) -> [u8; 16] {
        [self as u8; 16]
    }

    pub(crate) fn named(name: [u8; 16]) -> Option<Self> {
        [Self::Tasks, Self::Data].into_iter().find(|line| line.name() == name)
    }
}

type Lines = [Option<Connection>; 2];

/// The hosts whose calls are expected, and the connections that they have opened.
pub(crate) type Callers = HashMap<NodeId, Arc<watch::Sender<Lines>>>;

/// While this lasts, one host may call back, and [`Dialer::dial`] uses its call.
pub struct Callback {
    dialer: Dialer,
    host: NodeId,
    lines: Arc<watch::Sender<Lines>>,
}

impl Callback {
    /// The connection for tasks, once the host has called. Safe to cancel.
    pub async fn connection(&self) -> Connection {
        self.line(Line::Tasks, |_| true).await
    }

    /// The connection for data, once the host has opened one that has not failed. Safe to cancel.
    pub async fn data_connection(&self) -> Connection {
        self.line(Line::Data, |connection| !connection.is_closed()).await
    }

    async fn line(&self, line: Line, is_fit: fn(&Connection) -> bool) -> Connection {
        let mut lines = self.lines.subscribe();
        loop {
            let opened = lines.borrow_and_update()[line as usize].clone();
            match opened.filter(is_fit) {
                Some(connection) => return connection,
                // The sender is right here, so this cannot fail.
                None => _ = lines.changed().await,
            }
        }
    }
}

impl Drop for Callback {
    fn drop(&mut self) {
        let mut callers = lock(&self.dialer.ways.callers);
        if callers.get(&self.host).is_some_and(|lines| Arc::ptr_eq(lines, &self.lines)) {
            callers.remove(&self.host);
        }
    }
}

impl Dialer {
    /// Lets `host` call back, at the [doors](crate::Doors::take_callbacks) that have this dialer.
    pub fn expect_callback(&self, host: NodeId) -> Callback {
        let lines = Arc::<watch::Sender<Lines>>::default();
        lock(&self.ways.callers).insert(host, lines.clone());
        Callback { dialer: self.clone(), host, lines }
    }

    /// A live connection that `host` has opened to this node.
    pub(crate) fn called_by(&self, host: NodeId) -> Option<Connection> {
        let lines = lock(&self.ways.callers).get(&host)?.borrow().clone();
        lines.into_iter().rev().flatten().find(|connection| !connection.is_closed())
    }

    pub(crate) async fn take_call(&self, line: Line, stream: Box<dyn Transport>) -> io::Result<()> {
        let (stream, peer) =
            self.identify(stream, ADDRESS, None).await.map_err(io::Error::other)?;
        let lines = lock(&self.ways.callers).get(&peer.node).cloned();
        let lines = lines.ok_or_else(|| io::Error::other("no call was expected from this node"))?;
        let revocations = Some(self.identity().revocations());
        let opened = Connection::open(Box::new(stream), peer, ADDRESS.into(), revocations).await;
        let connection = opened.map_err(io::Error::other)?;
        lines.send_modify(|lines| lines[line as usize] = Some(connection));
        Ok(())
    }
}

impl Connection {
    /// Whether this end opened it, to the very node that answers its calls.
    pub fn is_direct(&self) -> bool {
        self.address() != ADDRESS && !self.is_relayed()
    }
}

/// Opens connections for a [`Listener`](crate::Listener) to accept.
#[derive(Clone)]
pub struct Caller {
    pub(crate) accepted: mpsc::Sender<TcpStream>,
    pub(crate) interfaces: Interfaces,
}

impl Caller {
    /// Calls back the broker at `addresses`, or wherever else `dialer` has found it.
    pub async fn call(
        &self,
        dialer: &Dialer,
        addresses: &[String],
        broker: NodeId,
    ) -> Result<(), DialError> {
        let addresses = dialer.ways.with_alias(addresses, broker);
        let open = |line| self.open(line, &addresses, broker);
        tokio::try_join!(open(Line::Data), open(Line::Tasks)).map(drop)
    }

    async fn open(&self, line: Line, addresses: &[String], node: NodeId) -> Result<(), DialError> {
        let attempts = addresses.iter().map(|address| async move {
            let greet = |stream: TcpStream| async move {
                if !stream.local_addr().is_ok_and(|own| self.interfaces.include(own.ip())) {
                    let cause = "the way there is over a link that --interface leaves out";
                    return Err(DialError::Unreachable(address.clone(), cause.into()));
                }
                announce(stream, address, node, &line.name()).await
            };
            let attempt = timeout(TIMEOUT, connect_tcp(address, greet)).await;
            attempt.unwrap_or_else(|_| Err(DialError::TimedOut(address.clone())))
        });
        let stream = first_success(attempts.collect()).await?;
        // It fails only once the node has stopped serving.
        let _ = self.accepted.send(stream).await;
        Ok(())
    }
}
