//! How the services of a grid find each other.
//!
//! A [`LookupService`] lists [`Item`]s under leases. [`Discovery`] finds every lookup in reach. On
//! top of it, a [`JoinManager`] keeps one item listed, and a [`LookupCache`] keeps a local copy of
//! the items that match a [`Template`]. A [`Registrar`] makes single calls to one lookup.
//!
//! ```
//! use futures::StreamExt;
//! use jinni_lookup::*;
//! use jinni_net::{Authority, Identity, Listener, Role, Server};
//! use jinni_proto::ServiceId;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let identity = Identity::ephemeral(&Authority::generate()?.issue("me", Role::Admin)?)?;
//! let (listener, dialer) = Listener::in_memory(identity.clone());
//! let hints = listener.locator()();
//! tokio::spawn(Server::new(&identity).with(LookupService::start().into_server()).serve(listener));
//!
//! let discovery = Discovery::start(dialer, DiscoveryOptions { hints, ..Default::default() });
//! let mut printer = Item::new(ServiceId::random(), vec!["Printer".into()]);
//! printer.attributes.insert("dpi".into(), 1200.into());
//! let joined = JoinManager::start(&discovery, printer)?;
//!
//! let sharp = Template { filter: Filter::parse("dpi >= 600")?, ..Template::of_type("Printer") };
//! let mut events = LookupCache::start(&discovery, sharp).events();
//! assert!(matches!(events.next().await, Some(CacheEvent::Added(_))));
//! joined.stop().await;
//! assert!(matches!(events.next().await, Some(CacheEvent::Removed(_))));
//! # Ok(())
//! # }
//! ```

mod cache;
mod discovery;
mod filter;
mod item;
mod join;
mod lease;
pub mod limits;
mod registrar;
#[cfg(test)]
mod samples;
mod service;
mod template;
mod watch;

pub use cache::{CacheEvent, CacheEvents, LookupCache};
pub use discovery::{Discovery, DiscoveryOptions, NoLookup};
pub use filter::{Filter, FilterError};
pub use item::{Edit, Item, ItemError, Stamp};
pub use join::JoinManager;
pub use lease::{LEASE, Lease, LeaseError, LeaseId};
pub use registrar::{Facet, LookupError, Matches, Query, Registrar, Renewals};
pub use service::LookupService;
pub use template::Template;
pub use watch::{Change, Watch, WatchEvent};

/// The parts that have no sockets and are given the time, for simulation. They may change in any
/// release.
#[doc(hidden)]
pub mod cores {
    pub use crate::{
        cache::tracker::Tracker,
        service::registry::{After, Registry, Transition},
    };
}
