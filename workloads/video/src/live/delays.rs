//! How long frames took, in memory that does not grow with their number.

use std::{collections::BTreeMap, time::Duration};

const GRAIN: Duration = Duration::from_micros(100);

/// A histogram of delays.
#[derive(Clone, Debug, Default)]
pub struct Delays {
    /// By the delay in grains, rounded up.
    counts: BTreeMap<u32, u64>,
}

impl Delays {
    pub(super) fn add(&mut self, delay: Duration) {
        *self.counts.entry(delay.div_duration_f64(GRAIN).ceil() as u32).or_default() += 1;
    }

    /// The delay that this share of the frames, from 0 to 1, did not exceed.
    pub fn quantile(&self, share: f64) -> Duration {
        let (wanted, mut seen) = (share * self.counts.values().sum::<u64>() as f64, 0);
        let reached = self.counts.iter().find(|(_, count)| {
            seen += **count;
            seen as f64 >= wanted
        });
        reached.map_or(Duration::ZERO, |(grains, _)| GRAIN * *grains)
    }
}
