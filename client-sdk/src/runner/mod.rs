//! A program's other life: on a host it serves tasks, and its `main` never runs.

mod executor;
mod fence;
mod luggage;
mod nest;
mod os;
mod reporter;
mod serve;
mod station;

use std::{
    env,
    sync::atomic::{AtomicBool, Ordering},
};

use jinni_compute::wire;

use self::serve::attempt;
pub(crate) use self::{
    executor::{block_on, block_on_stream},
    nest::Nest,
    serve::path,
    station::Station,
};

static HAS_ENTRY: AtomicBool = AtomicBool::new(false);

/// The first thing that `#[jinni::main]` does. On a host it does not return.
pub fn enter() {
    HAS_ENTRY.store(true, Ordering::Relaxed);
    serve_if_told(wire::IN_MAIN);
    crate::program::hold_builds();
}

/// Whether this program's `main` has the attribute.
pub(crate) fn has_entry() -> bool {
    os::keep_hook();
    HAS_ENTRY.load(Ordering::Relaxed)
}

fn serve_if_told(entry: &str) {
    if env::var_os(wire::RUNNER_VARIABLE).is_some_and(|value| value == entry) {
        let Err(cause) = serve::serve();
        eprintln!("jinni: the runner cannot go on: {cause}");
        std::process::exit(1);
    }
}
