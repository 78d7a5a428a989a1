//! When to dial something that has not answered.

use std::time::Duration;

use tokio::time::Instant;

const SHORTEST_DELAY: Duration = Duration::from_millis(50);
/// A dial into a cut link takes seconds to fail. While a lease is running out, fresh ones start
/// this often, so that one gets through soon after the link is back.
const OVERLAP_DELAY: Duration = Duration::from_millis(500);

/// The delay between dials is a quarter of the time that the trouble has lasted, up to a cap.
#[derive(Clone, Copy, Debug)]
pub(super) struct Retry {
    since: Instant,
    last: Option<Instant>,
    in_flight: usize,
    has_ended_once: bool,
    /// In thousandths. It keeps the nodes that lost one lookup from dialling it in step.
    jitter: u32,
}

impl Retry {
    /// The first dial is due at `since`.
    pub fn new(since: Instant) -> Self {
        let jitter = fastrand::u32(800..=1000);
        Self { since, last: None, in_flight: 0, has_ended_once: false, jitter }
    }

    /// Starts the back-off afresh. With `at_once`, not even the shortest delay comes first.
    pub fn restart(&mut self, now: Instant, at_once: bool) {
        *self = Self { since: now, last: (!at_once).then_some(now), ..*self };
    }

    /// Makes one dial due now, and keeps the back-off.
    pub fn hurry(&mut self) {
        if self.in_flight == 0 {
            self.last = None;
        }
    }

    pub fn due(&self, cap: Duration, overlap: bool) -> Option<Instant> {
        let Some(last) = self.last else { return Some(self.since) };
        let shortest = match self.in_flight {
            0 => SHORTEST_DELAY,
            _ if overlap => OVERLAP_DELAY,
            _ => return None,
        };
        Some(last + ((last - self.since) / 4).min(cap).max(shortest) * self.jitter / 1000)
    }

    pub fn on_dial(&mut self, now: Instant) {
        self.last = Some(now);
        self.in_flight += 1;
    }

    pub fn on_dial_ended(&mut self) {
        self.in_flight = self.in_flight.saturating_sub(1);
        self.has_ended_once = true;
    }

    /// When the latest dial began, if any is in flight.
    pub fn in_flight_since(&self) -> Option<Instant> {
        self.last.filter(|_| self.in_flight > 0)
    }

    /// Whether no dial has succeeded or failed yet.
    pub fn is_untried(&self) -> bool {
        !self.has_ended_once
    }

    pub fn age(&self, now: Instant) -> Duration {
        now - self.since
    }
}
