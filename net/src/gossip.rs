//! How the two ends of a connection keep their [`Revocations`] the same.
//!
//! The dialler keeps one call open, which the node answers when the lists differ. So news crosses
//! at once in either direction, and agreement costs no traffic.

use std::{collections::HashSet, convert::Infallible, time::Duration};

use bytes::Bytes;
use futures::FutureExt;
use jinni_proto::v1::{
    RevocationList, ShareRequest,
    revocations_client::RevocationsClient,
    revocations_server::{self, RevocationsServer},
};
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::{Request, Response, Status};

use crate::{Connection, Revocations};

/// So that even a connection whose one call is refused carries the lists.
const LINGER: Duration = Duration::from_secs(1);

impl Revocations {
    pub(crate) fn into_server(self) -> RevocationsServer<Self> {
        RevocationsServer::new(self)
    }

    /// Returns once the node at the other end has stored all of this list.
    pub async fn hand_to(&self, connection: Connection) -> Result<(), Status> {
        let request =
            ShareRequest { digest: Bytes::new(), entries: self.now().to_wire().collect() };
        RevocationsClient::new(connection).share(request).await.map(drop)
    }

    /// Keeps the two lists the same, until a moment after the guard is dropped.
    pub(crate) fn share_over(&self, connection: Connection) -> DropGuard {
        let (exchange, dropped) = (self.clone().exchange(connection), CancellationToken::new());
        let guard = dropped.clone().drop_guard();
        tokio::spawn(async move {
            tokio::select! {
                _ = exchange => {}
                () = dropped.cancelled().then(|()| tokio::time::sleep(LINGER)) => {}
            }
        });
        guard
    }

    /// Goes on until the connection fails, or its other end misbehaves.
    async fn exchange(self, connection: Connection) -> Result<Infallible, Status> {
        let mut client = RevocationsClient::new(connection);
        let mut theirs: Option<HashSet<Bytes>> = None;
        loop {
            let ours = self.now();
            let is_lacking = |user: &Bytes| theirs.as_ref().is_some_and(|it| !it.contains(user));
            let entries = ours.to_wire().filter(|entry| is_lacking(&entry.user)).collect();
            let call = client.share(ShareRequest { digest: ours.digest.clone(), entries });
            let RevocationList { entries } = tokio::select! {
                answer = call => answer?.into_inner(),
                _ = self.until(|list| list.digest != ours.digest) => continue,
            };
            self.learn(&entries).await.map_err(|it| Status::invalid_argument(it.to_string()))?;
            let users: HashSet<_> = entries.into_iter().map(|entry| entry.user).collect();
            if theirs.as_ref().is_some_and(|earlier| users.len() <= earlier.len()) {
                return Err(Status::unknown("it answers with nothing new"));
            }
            theirs = Some(users);
        }
    }
}

#[tonic::async_trait]
impl revocations_server::Revocations for Revocations {
    async fn share(
        &self,
        request: Request<ShareRequest>,
    ) -> Result<Response<RevocationList>, Status> {
        let ShareRequest { digest, entries } = request.into_inner();
        self.learn(&entries).await.map_err(|it| Status::invalid_argument(it.to_string()))?;
        // Only `hand_to` sends no digest. News must still spread through a node with a full disk.
        if digest.is_empty() && self.store().await.is_err() {
            return Err(Status::resource_exhausted("it cannot store the list of revoked users"));
        }
        // These would keep the call's buffer for as long as it waits.
        let theirs = digest.to_vec();
        drop((digest, entries));
        let list = self.until(|list| list.digest != theirs).await;
        Ok(Response::new(RevocationList { entries: list.to_wire().collect() }))
    }
}
