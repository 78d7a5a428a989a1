//! Reaching a node that is not simply at its listed addresses, and remembering how.

use std::{
    borrow::Cow,
    collections::HashMap,
    pin::pin,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use jinni_proto::{NodeId, v1::HostRef};
use tokio::time::{Instant, timeout};

use crate::{Connection, DialError, Dialer, callback::Callers, dial::TIMEOUT};

/// A host that has not answered by now is taken to be out of direct reach.
const NEAR: Duration = Duration::from_millis(500);
/// How long such a host is waited for from then on.
const GLANCE: Duration = Duration::from_millis(20);
/// After this long with no dial, nothing is held against it.
const SILENCE_REMEMBERED: Duration = Duration::from_secs(60);

/// What a dialer and its clones have learned.
#[derive(Default)]
pub(crate) struct Ways {
    pub callers: Arc<Mutex<Callers>>,
    /// Where a node answered a locator. Behind a forwarded port, it does not list that address.
    aliases: Arc<Mutex<HashMap<NodeId, String>>>,
    /// The hosts that left their latest dial unanswered, and when.
    silent: Mutex<HashMap<NodeId, Instant>>,
}

impl Ways {
    pub fn with_alias<'a>(&self, addresses: &'a [String], node: NodeId) -> Cow<'a, [String]> {
        match lock(&self.aliases).get(&node).filter(|alias| !addresses.contains(alias)) {
            Some(alias) => addresses.iter().chain([alias]).cloned().collect(),
            None => addresses.into(),
        }
    }
}

impl Dialer {
    /// One for addresses that may be false. Their silence is not held against a host by the rest.
    pub fn apart(&self) -> Self {
        let (callers, aliases) = (self.ways.callers.clone(), self.ways.aliases.clone());
        let mut dialer = self.clone();
        dialer.ways = Arc::new(Ways { callers, aliases, silent: Mutex::default() });
        dialer
    }

    /// Connects to the first of `addresses` (each `HOST:PORT`) at which a member of the grid
    /// answers. With `expected`, it must be that node, and any other way to it may be used too.
    pub async fn dial(
        &self,
        addresses: &[String],
        expected: Option<NodeId>,
    ) -> Result<Connection, DialError> {
        let Some(node) = expected else {
            let connection = self.dial_exactly(addresses, None).await?;
            lock(&self.ways.aliases).insert(connection.peer().node, connection.address().into());
            return Ok(connection);
        };
        match self.called_by(node) {
            Some(connection) => Ok(connection),
            None => self.dial_exactly(&self.ways.with_alias(addresses, node), expected).await,
        }
    }

    /// Connects to a host: directly, or else through `relay`, which is one of its brokers.
    pub async fn dial_host(
        &self,
        addresses: &[String],
        host: NodeId,
        relay: Option<HostRef>,
    ) -> Result<Connection, DialError> {
        let relay = relay.and_then(|it| Some((NodeId::from_wire(&it.id).ok()?, it.addresses)));
        let Some((broker, broker_addresses)) = relay.filter(|(broker, _)| *broker != host) else {
            return self.dial(addresses, Some(host)).await;
        };
        if let Ok(connection) = self.dial_if_near(addresses, host).await {
            return Ok(connection);
        }
        match self.dial(&broker_addresses, Some(broker)).await {
            Ok(connection) => Ok(connection.bound_for(host)),
            // The host may only have been slow.
            Err(_) => self.dial(addresses, Some(host)).await,
        }
    }

    /// For a caller that has another way to the host. It waits half a second, and only once.
    pub async fn dial_if_near(
        &self,
        addresses: &[String],
        host: NodeId,
    ) -> Result<Connection, DialError> {
        self.dial_within(NEAR, addresses, host).await
    }

    /// For a caller that can do without the host. It waits out the time-out only once.
    pub async fn dial_unless_silent(
        &self,
        addresses: &[String],
        host: NodeId,
    ) -> Result<Connection, DialError> {
        self.dial_within(TIMEOUT, addresses, host).await
    }

    /// The dial goes on after the wait has ended, so a host that answers again is soon forgiven.
    async fn dial_within(
        &self,
        patience: Duration,
        addresses: &[String],
        host: NodeId,
    ) -> Result<Connection, DialError> {
        let patience = match lock(&self.ways.silent).get(&host) {
            Some(since) if since.elapsed() < SILENCE_REMEMBERED => GLANCE,
            _ => patience,
        };
        let (dialer, owned) = (self.clone(), addresses.to_vec());
        let attempt = tokio::spawn(async move {
            let (mut dial, silent) = (pin!(dialer.dial(&owned, Some(host))), &dialer.ways.silent);
            let outcome = match timeout(NEAR, &mut dial).await {
                Ok(outcome) => outcome,
                Err(_) => {
                    lock(silent).insert(host, Instant::now());
                    Ok(dial.await?)
                }
            };
            lock(silent).remove(&host);
            outcome
        });
        if let Ok(Ok(outcome)) = timeout(patience, attempt).await {
            return outcome;
        }
        let address = addresses.first().cloned().unwrap_or_default();
        Err(DialError::Unreachable(
            address,
            "no answer; NAT or a firewall may be in the way".into(),
        ))
    }
}

pub(crate) fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}
