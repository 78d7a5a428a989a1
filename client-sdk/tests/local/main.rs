//! The SDK on the embedded grid, with real runner processes.

mod blobs;
mod commands;
mod events;
mod failures;
mod functions;
mod groups;
mod loops;
mod maps;
mod misuse;
mod nested;
mod options;
mod output;
mod placement;
mod runners;
mod services;
mod tasks;
mod values;
mod warm;

use std::time::{Duration, Instant};

use jinni::Grid;

fn grid() -> Grid {
    Grid::local_blocking().unwrap()
}

#[track_caller]
fn wait_until(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "the condition never held");
        std::thread::sleep(Duration::from_millis(5));
    }
}
