//! An estimate of how long a lane's tasks take, from which brokers and hosts size their queues.

use std::time::Duration;

use crate::v1;

/// The recent time for one task.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pace(Option<Duration>);

impl Pace {
    /// Learns from a batch. A slowdown counts at once and a speed-up by degrees, because a queue
    /// that is too long costs more than one that is too short.
    pub fn observe(&mut self, results: &v1::Results) {
        // A crash is reported with no time.
        if results.busy_nanos > 0 && !results.outcomes.is_empty() {
            let sample = Duration::from_nanos(results.busy_nanos / results.outcomes.len() as u64);
            self.0 = Some(self.0.map_or(sample, |old| sample.max((old + sample) / 2)));
        }
    }

    /// The estimate, held between `least` and `most`. It is `most` until a task has finished.
    pub fn within(self, least: Duration, most: Duration) -> Duration {
        self.0.map_or(most, |time| time.clamp(least, most))
    }
}
