//! A host's estimate of its own link, from probes and from the blobs that it receives.
//!
//! Any path is at most as fast as the link, so a faster one raises the estimate at once. A slower
//! one may be the other end's fault, and only casts doubt, which a new probe settles.

use std::time::Duration;

use tokio::sync::watch;

/// A transfer says nothing of the link unless it is this large.
pub const TELLING_BYTES: u64 = 4 << 20;

/// Whether one rate is below another by more than measuring could explain.
pub fn is_slower(rate: f64, other: f64) -> bool {
    rate < 0.7 * other
}

/// What is known of a link. Clones share it.
#[derive(Clone, Default)]
pub struct Meter(watch::Sender<Reading>);

/// A [`Meter`] at one time.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Reading {
    /// The rate in Mbit/s, once there is one.
    pub mbit: Option<f64>,
    /// Whether a transfer has been far slower than that.
    pub is_doubted: bool,
}

impl Meter {
    /// The reading, as it changes.
    pub fn watch(&self) -> watch::Receiver<Reading> {
        self.0.subscribe()
    }

    /// Replaces the estimate with what probes have just shown.
    pub fn settle(&self, mbit: f64) {
        self.0.send_replace(Reading { mbit: Some(mbit), is_doubted: false });
    }

    /// Some path has carried this rate.
    pub(crate) fn at_least(&self, mbit: f64) {
        self.0.send_if_modified(|reading| {
            let is_higher = mbit.is_finite() && mbit > reading.mbit.unwrap_or(0.0);
            reading.mbit = Some(mbit).filter(|_| is_higher).or(reading.mbit);
            is_higher
        });
    }

    pub(crate) fn on_transfer(&self, bytes: u64, took: Duration) {
        let rate = mbit(bytes, took);
        if bytes >= TELLING_BYTES {
            self.at_least(rate);
            self.0.send_if_modified(|reading| {
                let is_slow = reading.mbit.is_some_and(|mbit| rate < mbit / 2.0);
                is_slow && !std::mem::replace(&mut reading.is_doubted, true)
            });
        }
    }
}

/// A rate in Mbit/s.
pub fn mbit(bytes: u64, took: Duration) -> f64 {
    bytes as f64 * 8.0 / 1e6 / took.as_secs_f64()
}
