//! Services, as those who look for them see them.

use std::sync::Arc;

use jinni_lookup::Item;
use jinni_proto::{Attributes, NodeId, ServiceId};

/// Names the node that must answer at a service's addresses. One process may publish many
/// services, so a service's own id cannot say that.
pub(super) const NODE: &str = "jinni_node";

/// What a service says of itself.
#[derive(Clone, Debug, PartialEq)]
pub struct ServiceInfo(pub(super) Arc<Item>);

/// A change among the services that match a template.
#[derive(Clone, Debug, PartialEq)]
pub enum ServiceEvent {
    /// It is new, or has begun to match.
    Added(ServiceInfo),
    /// Its attributes or addresses have changed.
    Changed(ServiceInfo),
    /// It was withdrawn, lost its lease, or no longer matches.
    Removed(ServiceId),
}

impl ServiceInfo {
    /// Its id, which lasts as long as its publication.
    pub fn id(&self) -> ServiceId {
        self.0.id
    }

    /// The types that it offers. A gRPC service's type is its full name.
    pub fn types(&self) -> &[String] {
        &self.0.types
    }

    /// Where it listens, as `HOST:PORT`, the likeliest first. Some may be out of reach.
    pub fn addresses(&self) -> &[String] {
        &self.0.addresses
    }

    /// All its attributes.
    pub fn attributes(&self) -> &Attributes {
        &self.0.attributes
    }

    /// `None` for a service that listens by itself.
    pub(super) fn node(&self) -> Option<NodeId> {
        self.attributes().get(NODE)?.as_text()?.parse().ok()
    }
}
