//! A service that is about to be published.

use std::fmt;

use jinni_lookup::Item;
pub use jinni_net::GrpcService;
use jinni_net::Server;
use jinni_proto::{Attributes, ServiceId, Value};

use super::{info::NODE, refused};
use crate::Error;

/// Every server answers this one by itself.
const HEALTH: &str = "grpc.health.v1.Health";
const REFLECTION: &str = "grpc.reflection.v1.ServerReflection";

/// What to [publish](crate::Lookup::publish).
#[must_use = "an offer does nothing until it is published"]
pub struct Offer {
    item: Item,
    /// Each adds one gRPC service. With none, the service listens by itself.
    pub(super) mounts: Vec<Box<dyn FnOnce(Server) -> Server + Send>>,
    pub(super) port: u16,
}

impl Offer {
    /// A gRPC service for Jinni to serve, under the grid's mutual TLS. Its type is its full name.
    pub fn grpc(service: impl GrpcService) -> Self {
        Self::new(Vec::new(), Vec::new()).and_grpc(service)
    }

    /// A service of any protocol that listens by itself, at each `HOST:PORT` given. Jinni only
    /// lists it, and does nothing to protect it.
    pub fn at(service_type: &str, addresses: impl IntoIterator<Item: ToString>) -> Self {
        let addresses = addresses.into_iter().map(|address| address.to_string());
        Self::new(vec![service_type.into()], addresses.collect())
    }

    /// Serves another gRPC service on the same port, under the same lease.
    pub fn and_grpc<S: GrpcService>(mut self, service: S) -> Self {
        self.item.types.push(S::NAME.into());
        self.mounts.push(Box::new(|server| server.with(service)));
        self
    }

    /// Adds an attribute, for templates to match.
    pub fn attribute(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.item.attributes.insert(name.into(), value.into());
        self
    }

    /// Serves gRPC on this port, for a firewall's sake, and not on any that is free.
    pub fn port(self, port: u16) -> Self {
        Self { port, ..self }
    }

    fn new(types: Vec<String>, addresses: Vec<String>) -> Self {
        let item = Item { addresses, ..Item::new(ServiceId::random(), types) };
        Self { item, mounts: Vec::new(), port: 0 }
    }

    /// The item to list, if the offer is sound.
    pub(super) fn item(&self) -> Result<Item, Error> {
        let Item { types, addresses, attributes, .. } = &self.item;
        for (index, name) in types.iter().enumerate() {
            if name.starts_with("jinni.") || [HEALTH, REFLECTION].contains(&name.as_str()) {
                return Err(refused(format!("the service type {name} is Jinni's own")));
            }
            if types[..index].contains(name) {
                return Err(refused(format!("the service type {name} is offered twice")));
            }
        }
        if !self.mounts.is_empty() && !addresses.is_empty() {
            return Err(refused("a service that listens by itself cannot also be served by Jinni"));
        }
        check_own(attributes)?;
        self.item.check().map_err(refused)?;
        Ok(self.item.clone())
    }
}

impl fmt::Debug for Offer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Offer").field("types", &self.item.types).finish_non_exhaustive()
    }
}

/// Refuses the attribute that Jinni sets.
pub(super) fn check_own(attributes: &Attributes) -> Result<(), Error> {
    if attributes.contains_key(NODE) {
        return Err(refused(format!("the attribute {NODE} is Jinni's own")));
    }
    Ok(())
}
