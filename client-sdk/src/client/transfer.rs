//! Moves the program and large values between the client and hosts: directly where the client
//! can reach a host, and through the broker where it cannot.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use bytes::Bytes;
use jinni_net::{Connection, Dialer};
use jinni_proto::{
    BlobId, NodeId,
    v1::{Blob, Chunk, HostRef},
};
use tokio::{
    sync::Mutex,
    task::{JoinSet, spawn_blocking},
    time::timeout,
};
use tokio_util::sync::CancellationToken;
use tonic::Status;

use super::{route::Code, submission::Submission};
use crate::program::Executable;

/// A host that has not answered by now is reached through the broker.
const DIRECT_PATIENCE: Duration = Duration::from_millis(500);

/// A transfer has ended.
pub(super) struct Transferred {
    pub host: HostRef,
    /// The lane and task, if it was the download of a result.
    pub result_of: Option<(u64, u64)>,
    /// What was downloaded; empty for an upload.
    pub outcome: Result<Bytes, Status>,
}

pub(super) struct Transfers {
    dialer: Dialer,
    broker: Option<(NodeId, String)>,
    executable: Option<Arc<Executable>>,
    /// Each is apart from the task stream, so that bulk data never delays tasks.
    connections: HashMap<Bytes, Arc<Mutex<Option<Connection>>>>,
    /// Held during an upload, so that a host that asks twice is not sent the blob twice at once.
    uploads: HashMap<(Bytes, BlobId), Weak<Mutex<bool>>>,
    running: JoinSet<Option<Transferred>>,
}

impl Transfers {
    pub fn new(dialer: &Dialer, code: &Code, broker: Option<&Connection>) -> Self {
        Self {
            dialer: dialer.clone(),
            broker: broker.map(|broker| (broker.peer().node, broker.address().to_owned())),
            executable: code.executable.clone(),
            connections: HashMap::new(),
            uploads: HashMap::new(),
            running: JoinSet::new(),
        }
    }

    /// The next transfer to end; `None` if none is running. Safe to cancel.
    pub async fn next(&mut self) -> Option<Transferred> {
        loop {
            if let Ok(Some(transferred)) = self.running.join_next().await? {
                return Some(transferred);
            }
        }
    }

    pub fn send_program(&mut self, host: &HostRef) {
        if let Some(executable) = self.executable.clone() {
            self.upload(
                host,
                executable.blob,
                move || executable.chunks(),
                &CancellationToken::new(),
            );
        }
    }

    pub fn send_body(&mut self, host: &HostRef, task: &Submission, closed: &CancellationToken) {
        if let Some(blob) = &task.blob {
            let body = task.body.clone();
            self.upload(host, **blob, move || jinni_store::plain_chunks(&body), closed);
        }
    }

    pub fn fetch(
        &mut self,
        host: &HostRef,
        blob: &Blob,
        task: (u64, u64),
        closed: &CancellationToken,
    ) {
        let blob = BlobId::from_wire(Some(blob));
        let get = move |via, node| async move { jinni_store::get(via, node, blob?).await };
        self.start(host, Some(task), closed, get);
    }

    fn upload(
        &mut self,
        host: &HostRef,
        blob: BlobId,
        chunks: impl FnOnce() -> Vec<Chunk> + Send + 'static,
        closed: &CancellationToken,
    ) {
        self.uploads.retain(|_, upload| upload.strong_count() > 0);
        let known = self.uploads.entry((host.id.clone(), blob)).or_default();
        let upload = known.upgrade().unwrap_or_default();
        *known = Arc::downgrade(&upload);
        self.start(host, None, closed, move |via, node| async move {
            let mut was_sent = upload.lock().await;
            if !*was_sent || jinni_store::wants(via.clone(), node, blob).await? {
                let chunks = spawn_blocking(chunks).await;
                let chunks = chunks.map_err(|cause| Status::internal(cause.to_string()))?;
                jinni_store::put(via, node, blob, chunks).await?;
                *was_sent = true;
            }
            Ok(Bytes::new())
        });
    }

    fn start<F: Future<Output = Result<Bytes, Status>> + Send>(
        &mut self,
        host: &HostRef,
        result_of: Option<(u64, u64)>,
        closed: &CancellationToken,
        transfer: impl FnOnce(Connection, NodeId) -> F + Send + 'static,
    ) {
        let kept = self.connections.entry(host.id.clone()).or_default().clone();
        let (dialer, broker, host) = (self.dialer.clone(), self.broker.clone(), host.clone());
        self.running.spawn(closed.clone().run_until_cancelled_owned(async move {
            let outcome = async {
                let node = NodeId::from_wire(&host.id)?;
                let mut kept = kept.lock().await;
                let via = match kept.take().filter(|connection| !connection.is_closed()) {
                    Some(connection) => connection,
                    None => reach(&dialer, (node, &host.addresses), broker).await?,
                };
                *kept = Some(via.clone());
                drop(kept);
                transfer(via, node).await
            };
            Transferred { outcome: outcome.await, host, result_of }
        }));
    }
}

async fn reach(
    dialer: &Dialer,
    (host, addresses): (NodeId, &[String]),
    relay: Option<(NodeId, String)>,
) -> Result<Connection, Status> {
    let direct = dialer.dial(addresses, Some(host));
    let dialled = match relay {
        None => direct.await,
        Some((broker, address)) => match timeout(DIRECT_PATIENCE, direct).await {
            Ok(Ok(connection)) => Ok(connection),
            _ => dialer.dial(&[address], Some(broker)).await,
        },
    };
    dialled.map_err(|cause| Status::unavailable(cause.to_string()))
}
