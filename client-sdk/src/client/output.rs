//! Prints tasks' output, and the client's own notices.
//!
//! Both bypass the locks of `std::io`, which the program may hold while it waits for results.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, Write},
    os::fd::AsFd,
};

use jinni_proto::v1::{Outcome, Output, output::Kind};

use crate::{Error, error::inert};

/// A longer line is printed in parts.
const LINE_BYTES: usize = 64 << 10;

/// Tells the user something, on stderr.
pub(crate) fn notice(text: &str) {
    let _ = write(true, format!("jinni: {}\n", inert(text)).as_bytes());
}

/// Prints whole lines, so that tasks that run at once do not garble each other's.
#[derive(Default)]
pub(super) struct Printer {
    /// Unfinished lines, by lane, task, and whether they are for stderr.
    partial: BTreeMap<(u64, u64, bool), Vec<u8>>,
}

impl Printer {
    pub async fn print(&mut self, output: Output) -> Result<(), Error> {
        let Ok(kind @ (Kind::Stdout | Kind::Stderr)) = Kind::try_from(output.kind) else {
            return Ok(());
        };
        let (Output { lane, task, data, .. }, stderr) = (output, kind == Kind::Stderr);
        let mut text = self.partial.remove(&(lane, task, stderr)).unwrap_or_default();
        text.extend_from_slice(&data);
        // A carriage return ends a progress bar's line.
        let whole = memchr::memrchr2(b'\n', b'\r', &text).map_or(0, |end| end + 1);
        if (1..LINE_BYTES).contains(&(text.len() - whole)) {
            self.partial.insert((lane, task, stderr), text.split_off(whole));
        }
        match write_aside(stderr, text).await {
            // As `println!` would in a local task. An endless job must not outlive its reader.
            Err(cause) if !stderr => Err(Error::Stdout(cause.to_string())),
            _ => Ok(()),
        }
    }

    /// Prints what is left of tasks that have ended.
    pub async fn finish(&mut self, lane: u64, outcomes: &[Outcome]) {
        if self.partial.is_empty() {
            return;
        }
        let keys = |outcome: &Outcome| [false, true].map(|stderr| (lane, outcome.id, stderr));
        for key in outcomes.iter().flat_map(keys).collect::<Vec<_>>() {
            if let Some(text) = self.partial.remove(&key) {
                let _ = write_aside(key.2, text).await;
            }
        }
    }

    pub fn forget(&mut self, lane: u64) {
        self.partial.retain(|key, _| key.0 != lane);
    }
}

/// A full pipe holds up the job's results, and must not hold up its connections.
async fn write_aside(stderr: bool, text: Vec<u8>) -> io::Result<()> {
    if text.is_empty() {
        return Ok(());
    }
    tokio::task::spawn_blocking(move || write(stderr, &text)).await?
}

fn write(stderr: bool, text: &[u8]) -> io::Result<()> {
    let stream = match stderr {
        true => io::stderr().as_fd().try_clone_to_owned(),
        false => io::stdout().as_fd().try_clone_to_owned(),
    };
    File::from(stream?).write_all(text)
}
