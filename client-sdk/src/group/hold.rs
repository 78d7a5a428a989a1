//! An owner's side of the Holds service: finding a host free, claiming it, and keeping it.

use std::{convert::Infallible, time::Duration};

use jinni_lookup::LEASE;
use jinni_net::{Dialer, Outbox};
use jinni_proto::v1::{HoldReply, HoldRequest, hold_reply::State, holds_client::HoldsClient};
use tokio::{sync::watch, time::timeout};
use tokio_util::sync::CancellationToken;
use tonic::Streaming;

use crate::{HostInfo, error::inert};

const RENEWAL: Duration = Duration::from_secs(1);

/// A conversation with one host. Errors are reasons, for a person.
pub(super) struct Enquiry {
    requests: Outbox<HoldRequest>,
    replies: Streaming<HoldReply>,
}

impl Enquiry {
    /// Also says whether the host is free.
    pub async fn open(dialer: &Dialer, host: &HostInfo) -> Result<(Self, bool), String> {
        let dialled = dialer.dial_unless_silent(host.addresses(), host.service_id().into()).await;
        let mut client = HoldsClient::new(
            dialled
                .map_err(|cause| format!("a group's members must accept connections ({cause})"))?,
        );
        let (requests, outgoing) = Outbox::new();
        let replies = client.hold(outgoing).await.map_err(|status| inert(status.message()))?;
        let mut enquiry = Self { requests, replies: replies.into_inner() };
        let is_free = enquiry.hear().await? == State::Free;
        Ok((enquiry, is_free))
    }

    /// Resolves when a host that was taken is free, or gone.
    pub async fn until_changed(mut self) {
        let _ = self.hear().await;
    }

    /// `None` if a rival has the host.
    pub async fn claim(mut self) -> Result<Option<Hold>, String> {
        self.requests.send(HoldRequest { keep: false });
        Ok((self.hear().await? == State::Granted).then(|| Hold::start(self)))
    }

    async fn hear(&mut self) -> Result<State, String> {
        let reply = self.replies.message().await.map_err(|_| "its connection broke")?;
        Ok(reply.ok_or("it has ended the hold")?.state())
    }

    async fn renew(mut self, keep: CancellationToken) -> Result<Infallible, String> {
        let mut is_kept = false;
        loop {
            tokio::select! {
                () = tokio::time::sleep(RENEWAL) => {}
                () = keep.cancelled(), if !is_kept => is_kept = true,
            }
            self.requests.send(HoldRequest { keep: is_kept });
            let reply = timeout(LEASE - RENEWAL, self.hear()).await;
            reply.map_err(|_| format!("it has been silent for {LEASE:?}"))??;
        }
    }
}

/// A host that is held until this is dropped.
pub(super) struct Hold {
    keep: CancellationToken,
    loss: watch::Receiver<Option<String>>,
}

impl Hold {
    fn start(enquiry: Enquiry) -> Self {
        let (keep, (report, loss)) = (CancellationToken::new(), watch::channel(None));
        let renewals = enquiry.renew(keep.clone());
        tokio::spawn(async move {
            tokio::select! {
                Err(reason) = renewals => drop(report.send_replace(Some(reason))),
                () = report.closed() => {}
            }
        });
        Self { keep, loss }
    }

    /// Tells the host that the whole group has been claimed.
    pub fn keep(&self) {
        self.keep.cancel();
    }

    /// Resolves, with the reason, once the host is no longer held.
    pub fn lost(&self) -> impl Future<Output = String> + use<> {
        let mut loss = self.loss.clone();
        async move {
            let reason = loss.wait_for(Option::is_some).await.ok().and_then(|it| it.clone());
            reason.unwrap_or_default()
        }
    }
}
