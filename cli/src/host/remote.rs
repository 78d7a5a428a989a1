//! Calling hosts' Admin services, for `jinni host` and the dashboard.

use std::{cmp::Reverse, time::Duration};

use anyhow::{Context, anyhow};
use jinni_lookup::{Discovery, Item, LookupCache, Template};
use jinni_net::Connection;
use jinni_proto::{
    Value, check_attribute, names, service,
    v1::{AttributeValue, ChangeRequest, HostReport, InspectRequest, admin_client::AdminClient},
};
use jinni_store::Courier;
use tokio::time::timeout;
use tonic::{Code, Response, Status};

use crate::listing::printable;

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
    }

    pub async fn change(&self, host: &Item, change: ChangeRequest) -> anyhow::Result<HostReport> {
        self.call(host, |mut admin| {
            let change = change.clone();
            async move { admin.change(change).await }
        })
        .await
    }

    async fn call<F: Future<Output = Result<Response<HostReport>, Status>>>(
        &self,
        host: &Item,
        call: impl Fn(AdminClient<Connection>) -> F,
    ) -> anyhow::Result<HostReport> {
        let (name, reference) = (host.name(), host.reference());
        // With no lookup in reach, there may still be a direct way.
        let _ = timeout(Duration::from_secs(1), self.brokers.settled()).await;
        let mut brokers = self.brokers.items();
        let reach = |it: &Item| it.attributes.get(names::BROKER_HOSTS).and_then(Value::as_number);
        brokers.sort_by_key(|broker| Reverse(reach(broker).unwrap_or(0.0) as u64));
        let others = brokers.iter().filter(|broker| broker.id != host.id).take(RELAYS);
        // The last is for a direct way that is only slow.
        let relays = others.map(|broker| Some(broker.reference())).chain([None]);

        let mut cause = String::new();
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
            cause = printable(status.message());
            match status.code() {
                Code::InvalidArgument | Code::PermissionDenied | Code::FailedPrecondition => {
                    return Err(anyhow!("{name} refuses: {cause}"));
                }
                Code::Aborted => return Err(anyhow!("{name}: {cause}")),
                _ => self.courier.hang_up(&reference).await,
            }
        }
        Err(anyhow!("cannot reach {name}: {cause}"))
    }
}

/// Reads `KEY=VALUE` as `--attr` does.
pub fn parse_edit(text: &str) -> anyhow::Result<(String, AttributeValue)> {
    let (name, value) = text.split_once('=').context("expected KEY=VALUE, such as room=lab")?;
    let (name, value) = (name.trim(), Value::infer(value.trim()));
    check_attribute(name, &value)?;
    Ok((name.to_owned(), value.into_wire()))
}
