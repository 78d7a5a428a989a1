//! When discovery asks by mDNS, and how long it waits for the answers.

use std::time::Duration;

use jinni_net::{Identity, Interfaces, Mdns, Sighting, has_subnet_without};
use tokio::time::Instant;

/// A search sends its queries after 0, 1, 3 and 7 seconds, and ever more rarely from then on.
const SEARCH_INTERVAL_WHILE_ALONE: Duration = Duration::from_secs(8);
const SEARCH_INTERVAL: Duration = Duration::from_secs(300);
/// Both a query and its answer are held back by up to 50 ms.
const ANSWER_TIME: Duration = Duration::from_millis(250);

pub(super) struct Multicast {
    mdns: Mdns,
    searched_at: Instant,
    /// `None` once the first answers are in, or are known not to be needed.
    answers_due: Option<Instant>,
}

impl Multicast {
    /// `None`, with a warning, where mDNS does not work: locators and hints still do.
    pub fn start(interfaces: &Interfaces, identity: &Identity, port: Option<u16>) -> Option<Self> {
        let started = Mdns::start(interfaces).and_then(|mdns| {
            port.map(|port| mdns.announce(identity.grid(), identity.peer().node, port))
                .transpose()?;
            Ok(mdns)
        });
        let mdns = started.inspect_err(|error| tracing::warn!("{error}; use --lookup")).ok()?;
        let now = Instant::now();
        Some(Self { mdns, searched_at: now, answers_due: Some(now + ANSWER_TIME) })
    }

    pub async fn next(&mut self) -> Sighting {
        self.mdns.next().await
    }

    /// Searches again if that is due, and returns when to call next.
    pub fn poll(&mut self, is_alone: bool, now: Instant) -> Instant {
        let interval = if is_alone { SEARCH_INTERVAL_WHILE_ALONE } else { SEARCH_INTERVAL };
        if now >= self.searched_at + interval {
            self.searched_at = now;
            if let Err(error) = self.mdns.search_again() {
                tracing::debug!("{error}");
            }
        }
        self.answers_due.take_if(|due| *due <= now);
        self.answers_due.unwrap_or(self.searched_at + interval)
    }

    /// Whether the first answers could still reveal lookups that those in reach know nothing of.
    pub fn may_find_more(&mut self, in_reach: impl FnOnce() -> Vec<String>) -> bool {
        self.answers_due.take_if(|_| !has_subnet_without(&in_reach()));
        self.answers_due.is_some()
    }

    pub async fn shutdown(self) {
        self.mdns.shutdown().await;
    }
}
