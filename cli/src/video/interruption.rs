//! What Ctrl-C and other signals do to `jinni video`.

use std::{
    fs,
    io::{self, Write},
    path::PathBuf,
    sync::Arc,
    thread,
};

use futures::future::OptionFuture;
use parking_lot::Mutex;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::serve::Signals;

const INTERRUPTED: i32 = 130;

/// The first signal ends a live stream in good order, and any other exits and leaves
/// no file behind.
#[derive(Clone, Default)]
pub struct Interruption(Arc<Mutex<Steps>>);

#[derive(Default)]
pub struct Steps {
    pub stopper: Option<Box<dyn FnOnce() + Send>>,
    pub scratch: Option<PathBuf>,
}

impl Interruption {
    pub fn watch() -> anyhow::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
        let mut signals = runtime.block_on(async { Signals::catch() })?;
        let hangup = || runtime.block_on(async { signal(SignalKind::hangup()) });
        let mut hangup = heeds_hangup().then(hangup).transpose()?;
        let interruption = Self::default();
        let watched = interruption.clone();
        thread::spawn(move || {
            loop {
                runtime.block_on(async {
                    let hangup = OptionFuture::from(hangup.as_mut().map(Signal::recv));
                    tokio::select! {
                        () = signals.next() => {}
                        Some(_) = hangup => {}
                    }
                });
                watched.set(Steps::take_next);
            }
        });
        Ok(interruption)
    }

    pub fn set(&self, change: impl FnOnce(&mut Steps)) {
        change(&mut self.0.lock());
    }
}

/// Under `nohup` it does not, and catching the signal would undo that.
fn heeds_hangup() -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    ignored.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok()).is_some_and(|it| it & 1 == 0)
}

impl Steps {
    fn take_next(&mut self) {
        if let Some(stop) = self.stopper.take() {
            let _ =
                writeln!(io::stderr(), "jinni: ending at the next frame; signal again to stop now");
            return stop();
        }
        if let Some(scratch) = &self.scratch {
            let _ = fs::remove_dir_all(scratch);
        }
        std::process::exit(INTERRUPTED);
    }
}
