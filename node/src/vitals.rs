//! What a node can say of itself, for metrics.

use jinni_broker::Broker;
use jinni_lookup::Discovery;
use jinni_proto::v1::{HostReport, Usage};

use crate::admin::Steward;

/// Reads a node's figures when asked, and costs nothing in between.
#[derive(Clone)]
pub struct Vitals {
    pub(crate) discovery: Discovery,
    pub(crate) steward: Option<Steward>,
    pub(crate) broker: Option<Broker>,
}

impl Vitals {
    /// How many lookups the node is connected to.
    pub fn lookups(&self) -> usize {
        self.discovery.addresses().len()
    }

    /// Its full report, if it is a host.
    pub async fn host(&self) -> Option<HostReport> {
        Some(self.steward.as_ref()?.report(true).await)
    }

    /// How many hosts it reaches, and what each user has of them, if it is a broker.
    pub async fn broker(&self) -> Option<(usize, Vec<Usage>)> {
        let broker = self.broker.as_ref()?;
        let hosts = broker.standing().borrow().hosts;
        Some((hosts, broker.usage().await))
    }
}
