//! Calling hosts' Admin services, for `jinni host` and the dashboard.

use std::{
    cmp::Reverse,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use anyhow::anyhow;
use jinni_lookup::{Discovery, Item, LookupCache, Template};
use jinni_net::Connection;
use jinni_proto::{
    Value, names, service,
    v1::{AttributeValue, ChangeRequest, HostReport, InspectRequest, admin_client::AdminClient},
};
use jinni_store::Courier;
use tokio::time::timeout;
use tonic::{Code, Response, Status};

use super::view::HostView;
use crate::{listing::printable, serve::parse_pair};

const PATIENCE: Duration = Duration::from_secs(10);
/// How many brokers are tried for a host that cannot be reached directly.
const RELAYS: usize = 3;

/// Reaches each host directly, or else through a broker. Clones share their connections.
#[derive(Clone)]
pub struct Remote {
    courier: Courier,
    brokers: LookupCache,
}

impl Remote {
    pub fn new(discovery: &Discovery) -> Self {
        let brokers = LookupCache::start(discovery, Template::of_type(service::BROKER));
        Self { courier: Courier::new(discovery.dialer().clone(), None), brokers }
    }

    pub async fn inspect(&self, host: &Item, in_full: bool) -> anyhow::Result<HostReport> {
        self.call(host, |mut admin| async move { admin.inspect(InspectRequest { in_full }).await })
            .await
            .map_err(|status| explain(host, &status))
    }

    pub async fn change(&self, host: &Item, change: ChangeRequest) -> anyhow::Result<HostView> {
        let sent = AtomicUsize::new(0);
        let answer = self.call(host, |mut admin| {
            sent.fetch_add(1, Relaxed);
            let change = change.clone();
            async move { admin.change(change).await }
        });
        let status = match answer.await {
            Ok(report) => return Ok(report.into()),
            Err(status) => status,
        };
        let failure = explain(host, &status);
        match (status.code(), sent.into_inner()) {
            // The change is in effect, and is not stored.
            (Code::DataLoss, _) => {
                let view = HostView::from(self.inspect(host, true).await?);
                Ok(HostView { warning: Some(failure.to_string()), ..view })
            }
            // An attempt whose answer was lost may have taken these edits back already.
            (Code::InvalidArgument, 2..) if change.set.is_empty() && change.state.is_none() => {
                let view = HostView::from(self.inspect(host, true).await?);
                let is_done = !change.unset.iter().any(|name| view.edits.contains_key(name));
                is_done.then_some(view).ok_or(failure)
            }
            (Code::Unavailable, 1..) => Err(anyhow!(
                "{failure}; the change was sent, so it may have been made, or may yet be"
            )),
            _ => Err(failure),
        }
    }

    async fn call<F: Future<Output = Result<Response<HostReport>, Status>>>(
        &self,
        host: &Item,
        call: impl Fn(AdminClient<Connection>) -> F,
    ) -> Result<HostReport, Status> {
        let reference = host.reference();
        // With no lookup in reach, there may still be a direct way.
        let _ = timeout(Duration::from_secs(1), self.brokers.settled()).await;
        let mut brokers = self.brokers.items();
        let reach = |it: &Item| it.attributes.get(names::BROKER_HOSTS).and_then(Value::as_number);
        brokers.sort_by_key(|broker| Reverse(reach(broker).unwrap_or(0.0) as u64));
        let others = brokers.iter().filter(|broker| broker.id != host.id).take(RELAYS);
        // The last is for a direct way that is only slow.
        let relays = others.map(|broker| Some(broker.reference())).chain([None]);

        let mut failure = Status::unavailable("");
        for relay in relays {
            let attempt = async {
                let connection = self.courier.connect(&reference, relay).await;
                call(AdminClient::new(
                    connection.map_err(|it| Status::unavailable(it.to_string()))?,
                ))
                .await
            };
            let silence = |_| Err(Status::unavailable(format!("no answer in {PATIENCE:?}")));
            let status = match timeout(PATIENCE, attempt).await.unwrap_or_else(silence) {
                Ok(report) => return Ok(report.into_inner()),
                Err(status) => status,
            };
            failure = match status.code() {
                Code::InvalidArgument
                | Code::PermissionDenied
                | Code::FailedPrecondition
                | Code::Aborted
                | Code::DataLoss => return Err(status),
                // That may be the broker's own answer, so the other ways are still tried.
                Code::Unimplemented => status,
                _ => Status::unavailable(status.message()),
            };
            self.courier.hang_up(&reference).await;
        }
        Err(failure)
    }
}

fn explain(host: &Item, status: &Status) -> anyhow::Error {
    let (name, cause) = (host.name(), printable(status.message()));
    match status.code() {
        Code::Unavailable => anyhow!("cannot reach {name}: {cause}"),
        Code::Unimplemented => anyhow!("{name} runs a release of Jinni that is too old for this"),
        Code::Aborted | Code::DataLoss => anyhow!("{name}: {cause}"),
        _ => anyhow!("{name} refuses: {cause}"),
    }
}

/// Reads `KEY=VALUE` as `--attr` does.
pub fn parse_edit(text: &str) -> anyhow::Result<(String, AttributeValue)> {
    parse_pair(text).map(|(name, value)| (name, value.into_wire()))
}
