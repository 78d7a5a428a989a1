//! A broker's jobs as people see and manage them, and those that it runs from its own disk.
//!
//! A detached job's client is a [`steward`] in the broker's process. To the scheduler that is a
//! client like any other, and after a restart it is one that has come from another broker.

mod collect;
mod flow;
mod folder;
mod freight;
mod intake;
mod journal;
mod keeper;
mod kept;
mod ledger;
mod service;
mod steward;
#[cfg(test)]
mod tests;

use std::time::SystemTime;

pub use keeper::Keeper;
pub use service::JobsService;

/// Runs work that waits for the disk.
async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(|it| it.try_into_panic()) {
        Ok(outcome) => outcome,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        Err(Err(_)) => std::future::pending().await,
    }
}

/// The time of day, which alone outlasts a restart.
fn unix_nanos() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_nanos() as u64)
}
