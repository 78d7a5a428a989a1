//! Hosts, as a program sees them and calls them directly.
//!
//! [`Grid::hosts`] asks the broker for them. [`Lookup::hosts`](crate::Lookup::hosts) asks the
//! lookups, and works on a grid that has no broker.
//!
//! ```
//! #[jinni::task]
//! fn whereabouts(cx: jinni::TaskContext) -> String {
//!     cx.host_name().into()
//! }
//!
//! for host in jinni::Grid::local_blocking()?.hosts_blocking()? {
//!     assert_eq!(host.submit(whereabouts()).wait()?, host.name());
//! }
//! # Ok::<(), jinni::Error>(())
//! ```

use std::{fmt, ops::Deref, sync::Arc};

use jinni_lookup::Item;
pub use jinni_proto::{Attributes, Value};
use jinni_proto::{ServiceId, names};

use crate::Grid;
pub use crate::blob::Stored;

/// What a host says of itself.
#[derive(Clone)]
pub struct HostInfo {
    item: Arc<Item>,
    name: String,
}

impl HostInfo {
    pub(crate) fn new(item: Arc<Item>) -> Self {
        Self { name: item.name(), item }
    }

    /// Its name, which other hosts may share.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its id, which is its own and lasts across restarts.
    pub fn id(&self) -> String {
        self.item.id.to_string()
    }

    /// How many tasks it runs at once: none while it is paused or drained.
    pub fn slots(&self) -> usize {
        let is_active = !self.attributes().contains_key(names::HOST_STATE);
        self.number(names::SLOTS).filter(|_| is_active).unwrap_or(0.0) as usize
    }

    /// All its attributes.
    pub fn attributes(&self) -> &Attributes {
        &self.item.attributes
    }

    /// An attribute, if the host has it and it is a number.
    pub fn number(&self, attribute: &str) -> Option<f64> {
        self.attributes().get(attribute).and_then(Value::as_number)
    }

    /// An attribute, if the host has it and it is text.
    pub fn text(&self, attribute: &str) -> Option<&str> {
        self.attributes().get(attribute).and_then(Value::as_text)
    }

    pub(crate) fn addresses(&self) -> &[String] {
        &self.item.addresses
    }

    pub(crate) fn reference(&self) -> jinni_proto::v1::HostRef {
        self.item.reference()
    }

    pub(crate) fn service_id(&self) -> ServiceId {
        self.item.id
    }
}

impl fmt::Debug for HostInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HostInfo").field("name", &self.name).finish_non_exhaustive()
    }
}

/// A proxy for one host. It is a [`Grid`] of that host alone, with no broker in the path:
/// `host.submit(task)`, `host.map(tasks)` and every option work on it.
///
/// If the host is lost, its tasks fail; nothing moves them to another.
#[derive(Clone, Debug)]
pub struct Host {
    pub(crate) info: HostInfo,
    pub(crate) grid: Grid,
}

impl Host {
    /// The host's name.
    pub fn name(&self) -> &str {
        self.info.name()
    }

    /// What the host said of itself when this proxy was made.
    pub fn info(&self) -> &HostInfo {
        &self.info
    }
}

impl Deref for Host {
    type Target = Grid;

    fn deref(&self) -> &Grid {
        &self.grid
    }
}
