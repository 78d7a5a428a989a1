//! How long work outlives silence. Clients, brokers and hosts must agree on these.
//!
//! A command may run only on leave that begins with its client. Each hop sends a ping with its own
//! time and counts from then, not from when the echo arrives, so no delay can lengthen the leave.

use std::time::Duration;

/// How often a broker pings a client, and a host a broker.
pub const PULSE: Duration = Duration::from_secs(1);
/// How long a broker acts for a silent client.
pub const CLIENT_LEAVE: Duration = Duration::from_secs(6);
/// How long a command runs on one word from its broker. It outlasts a change of broker.
pub const HOST_LEAVE: Duration = Duration::from_secs(11);
/// How long a host keeps other tasks for a broker to claim.
pub const CUSTODY: Duration = Duration::from_secs(18);
/// Covers clocks that run at different rates, and the time that a kill takes.
const MARGIN: Duration = Duration::from_millis(500);
/// After this, no command runs on a host that its broker has stopped answering.
pub const HOST_FENCE: Duration = HOST_LEAVE.saturating_add(MARGIN);
/// After this, no command runs through a broker that its client has stopped answering.
pub const BROKER_FENCE: Duration = CLIENT_LEAVE.saturating_add(HOST_FENCE);
