//! Ctrl-C: the job stops at once, and what has ended is still printed and logged.

use std::{
    io,
    sync::{Arc, Mutex, OnceLock},
    thread,
    time::Duration,
};

use jinni::command::BatchControl;
use tokio::signal::unix::{SignalKind, signal};

/// A reader that has stopped reading must not keep the commands alive for longer.
const PATIENCE: Duration = Duration::from_secs(3);

/// The exit status for the signal that has come, if one has.
pub type Interruption = Arc<OnceLock<u8>>;

static DEFERRAL: Mutex<()> = Mutex::new(());

/// Does work that an exit would leave half done.
pub fn defer<T>(work: impl FnOnce() -> T) -> T {
    let _held = DEFERRAL.lock();
    work()
}

/// Aborts the batches on SIGINT or SIGTERM.
pub fn watch(batches: Vec<BatchControl>) -> io::Result<Interruption> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let _inside = runtime.enter();
    let kinds = [SignalKind::interrupt(), SignalKind::terminate()];
    let (mut interrupt, mut terminate) = (signal(kinds[0])?, signal(kinds[1])?);
    let interruption = Interruption::default();
    let status = interruption.clone();
    let watch = async move {
        let kind = tokio::select! {
            _ = interrupt.recv() => kinds[0],
            _ = terminate.recv() => kinds[1],
        };
        let status = *status.get_or_init(|| 128 + kind.as_raw_value() as u8);
        batches.iter().for_each(BatchControl::abort);
        let _ = tokio::time::timeout(PATIENCE, interrupt.recv()).await;
        defer(|| std::process::exit(status.into()));
    };
    thread::Builder::new().name("jinni-signals".into()).spawn(move || runtime.block_on(watch))?;
    Ok(interruption)
}
