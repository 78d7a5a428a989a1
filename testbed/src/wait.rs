//! Waiting on conditions.

use std::{
    thread,
    time::{Duration, Instant},
};

/// How long any wait may last. It is there to catch a hang, and is far beyond a busy machine's needs.
pub const DEADLINE: Duration = Duration::from_secs(180);
const SHORTEST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

/// Polls until `probe` has a value, and panics at the [`DEADLINE`]. `what` completes "waiting for".
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        let waited = start.elapsed();
        assert!(waited < DEADLINE, "gave up waiting for {what} after {DEADLINE:?}");
        thread::sleep((waited / 10).clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
    }
}

/// Polls until `holds`, as [`wait_for`] does.
#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}
