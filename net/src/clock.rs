//! A clock that goes on while the machine is suspended, as every other machine's does.

use std::{
    sync::LazyLock,
    time::{Duration, Instant},
};

use rustix::time::{ClockId, clock_gettime};

static ORIGIN: LazyLock<(Instant, Duration)> = LazyLock::new(|| (Instant::now(), since_boot()));

/// The time since the machine started, which is the same in all its processes.
pub fn since_boot() -> Duration {
    clock_gettime(ClockId::Boottime).try_into().unwrap_or_default()
}

/// The time now. After a suspend it is ahead of [`Instant::now`], so the two must not be mixed.
pub fn now() -> Instant {
    let (instant, reading) = *ORIGIN;
    instant + since_boot().saturating_sub(reading)
}

/// What [`since_boot`] reads at `time`.
pub fn reading_at(time: Instant) -> Duration {
    ORIGIN.1 + time.saturating_duration_since(ORIGIN.0)
}
