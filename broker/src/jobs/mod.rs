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
    let (reply, answer) = tokio::sync::oneshot::channel();
    // Boxed, so that Tokio's machinery is compiled once and not for each caller.
    let work: Box<dyn FnOnce() + Send> = Box::new(move || drop(reply.send(work())));
    if let Err(Ok(panic)) =
        tokio::task::spawn_blocking(work).await.map_err(|it| it.try_into_panic())
    {
        std::panic::resume_unwind(panic);
    }
    match answer.await {
        Ok(outcome) => outcome,
        // The runtime is shutting down.
        Err(_) => std::future::pending().await,
    }
}

/// The time of day, which alone outlasts a restart.
fn unix_nanos() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_nanos() as u64)
}
