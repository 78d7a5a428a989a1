//! What one lookup will hold. [`jinni_proto::limits`] has the limits on attributes and messages.

use std::time::Duration;

/// The most items.
pub const REGISTRATIONS: usize = 65_536;
/// The most that all items may take together, encoded.
pub const REGISTERED_BYTES: usize = 64 << 20;
/// The most watches and waiting queries together.
pub const WATCHES: usize = 16_384;
/// How many changes a watcher may fall behind before it gets a new snapshot in their place.
pub const WATCH_BACKLOG: usize = 1024;
/// The longest lease, and the longest that a query waits.
pub const LONGEST_LEASE: Duration = Duration::from_secs(600);
/// The most leases in one request to renew or cancel.
pub const LEASES_PER_BATCH: usize = 16_384;
/// The most other lookups that one refers its watchers to.
pub const REFERRALS: usize = 16;
/// The most service types on one item.
pub const TYPES: usize = 16;
/// The longest service type.
pub const TYPE_BYTES: usize = 128;
/// The longest address: a DNS name and a port.
pub const ADDRESS_BYTES: usize = 260;
