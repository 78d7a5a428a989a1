//! What is known of a host's copy of one blob.

use std::{
    fs::{self, File},
    os::unix::fs::MetadataExt,
    time::Instant,
};

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::{Error, tree::Tree};

#[derive(Default)]
pub(super) struct Copy {
    pub(super) state: watch::Sender<State>,
    /// Held during any work on the file. While it is filling, this is the only handle that writes.
    pub(super) writer: Mutex<Option<File>>,
}

#[derive(Default)]
pub(crate) struct State {
    pub(super) phase: Phase,
    pub tree: Option<Tree>,
    /// How many calls are bringing pieces.
    pub suppliers: usize,
    /// Linux reports a failed write once, and a second sync would seem to succeed.
    pub(super) sync_failure: Option<Error>,
}

#[derive(Default)]
pub(super) enum Phase {
    #[default]
    Absent,
    /// There is a partial file, in which any piece may be right.
    Leftover,
    /// There is a file with the blob's name.
    Unchecked,
    Filling {
        has: Vec<bool>,
        bytes: u64,
        has_leftovers: bool,
    },
    Whole {
        stamp: Stamp,
        checked: Instant,
    },
}

/// Changes when a file is touched in any way, and no program can set it back.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Stamp(u64, i64, i64);

impl Stamp {
    pub fn of(facts: &fs::Metadata) -> Self {
        Self(facts.len(), facts.ctime(), facts.ctime_nsec())
    }
}

impl Copy {
    /// Nothing uses it any more, so a file that is partial is closed.
    pub fn rest(&self) {
        if self.writer.lock().take().is_some() {
            self.state.send_modify(|state| state.phase = Phase::Leftover);
        }
    }
}

impl State {
    pub fn is_whole(&self) -> bool {
        matches!(self.phase, Phase::Whole { .. })
    }

    pub fn has(&self, index: u32) -> bool {
        match &self.phase {
            Phase::Filling { has, .. } => has.get(index as usize) == Some(&true),
            _ => self.is_whole(),
        }
    }
}
