//! The caller's side of a [door](crate::door).

use std::time::Duration;

use jinni_proto::NodeId;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::timeout,
};

use crate::{
    DialError, Dialer, Identity, Passage, Transport,
    dial::{TIMEOUT, first_success, secure, unreachable},
    door::{COME_IN, KNOCK, RIGHT_NODE},
    serve::HANDSHAKE_TIMEOUT,
};

/// A node gives up on a knock before this, unless it has fallen silent.
const PATIENCE: Duration = HANDSHAKE_TIMEOUT.saturating_add(Duration::from_secs(1));

impl Dialer {
    /// Connects to the runner on `node` that has opened the door of `key`'s authority. It waits a
    /// few seconds for that to happen, and then fails with [`DialError::DoorClosed`].
    pub async fn knock(
        &self,
        addresses: &[String],
        node: NodeId,
        key: &Identity,
    ) -> Result<Passage, DialError> {
        let door = &key.grid().to_wire();
        let attempts = addresses.iter().map(|address| async move {
            let reached = self.connect(address, |stream| announce(stream, address, node, door));
            let reached = timeout(TIMEOUT, reached).await;
            let stream = reached.unwrap_or_else(|_| Err(DialError::TimedOut(address.clone())))?;
            let entered = timeout(PATIENCE, enter(stream, address, key)).await;
            entered.unwrap_or_else(|_| Err(DialError::TimedOut(address.clone())))
        });
        first_success(attempts.collect()).await
    }
}

pub(crate) async fn announce<S: Transport>(
    mut stream: S,
    address: &str,
    node: NodeId,
    door: &[u8],
) -> Result<S, DialError> {
    let knock = [&[KNOCK][..], &node.to_wire(), door].concat();
    stream.write_all(&knock).await.map_err(unreachable(address))?;
    match stream.read_u8().await {
        Ok(RIGHT_NODE) => Ok(stream),
        _ => Err(DialError::WrongNode(address.into())),
    }
}

async fn enter(
    mut stream: Box<dyn Transport>,
    address: &str,
    key: &Identity,
) -> Result<Passage, DialError> {
    if !matches!(stream.read_u8().await, Ok(COME_IN)) {
        return Err(DialError::DoorClosed(address.into()));
    }
    Ok(Passage(secure(key, stream, address).await?.into()))
}
