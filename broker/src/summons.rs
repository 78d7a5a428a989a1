//! When a broker gives up waiting for its own dial, and asks a host to call back.

use std::{collections::BTreeSet, convert::Infallible, sync::Arc, time::Duration};

use jinni_lookup::LEASE;
use jinni_net::{Callback, Connection, Dialer};
use jinni_proto::ServiceId;
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

/// A host that can be reached has answered long before this.
const PATIENCE: Duration = Duration::from_millis(500);
/// A host that was reached, and no longer is, has most likely died. Its lease says so by now.
const PATIENCE_AFTER_CONTACT: Duration = LEASE.saturating_add(Duration::from_secs(1));

/// The hosts that are being asked to call back.
pub(crate) type Unreached = watch::Sender<BTreeSet<ServiceId>>;

/// One host's place among them.
pub(crate) struct Summons {
    host: ServiceId,
    dialer: Dialer,
    unreached: Unreached,
    due: Instant,
    callback: Option<Arc<Callback>>,
}

impl Summons {
    pub fn new(host: ServiceId, dialer: Dialer, unreached: Unreached) -> Self {
        Self { host, dialer, unreached, due: Instant::now() + PATIENCE, callback: None }
    }

    /// Asks the host to call, once that is due, and waits until it has. Safe to cancel.
    pub async fn answer(&mut self) -> Connection {
        sleep_until(self.due).await;
        let callback = self.callback.get_or_insert_with(|| {
            let callback = self.dialer.expect_callback(self.host.into());
            self.unreached.send_if_modified(|hosts| hosts.insert(self.host));
            Arc::new(callback)
        });
        callback.connection().await
    }

    pub fn on_connected(&mut self, connection: &Connection) {
        if connection.is_direct() {
            self.withdraw();
            self.callback = None;
        }
    }

    /// If the host has called: keeps asking it to call for as long as its line for data is down.
    pub fn keep_data_line(&self) -> Option<impl Future<Output = Infallible> + use<>> {
        let (callback, unreached, host) =
            (self.callback.clone()?, self.unreached.clone(), self.host);
        Some(async move {
            loop {
                let closed = callback.data_connection().await.closed();
                unreached.send_if_modified(|hosts| hosts.remove(&host));
                closed.await;
                unreached.send_if_modified(|hosts| hosts.insert(host));
            }
        })
    }

    /// A host that had called is asked again after `backoff`.
    pub fn on_parted(&mut self, backoff: Duration) {
        self.withdraw();
        self.due =
            Instant::now() + self.callback.take().map_or(PATIENCE_AFTER_CONTACT, |_| backoff);
    }

    /// The host has restarted, or has other addresses.
    pub fn on_moved(&mut self) {
        self.due = self.due.min(Instant::now() + PATIENCE);
    }

    fn withdraw(&self) {
        self.unreached.send_if_modified(|hosts| hosts.remove(&self.host));
    }
}

impl Drop for Summons {
    fn drop(&mut self) {
        self.withdraw();
    }
}
