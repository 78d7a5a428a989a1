//! The submitting half of a job: its commands, less those that a job log excuses.

use std::{
    sync::{Arc, OnceLock, mpsc},
    thread,
};

use super::{
    joblog::Finished,
    recipe::{Draft, Recipe},
    sources::{Row, Rows},
};

/// How many rows are read from a pipe ahead of need, to learn the total.
const ROWS_AHEAD: usize = 1 << 16;
/// Rows that are longer than this are not read ahead.
const SHORT_ROW_BYTES: usize = 512;

pub struct Drafts {
    rows: Box<dyn Iterator<Item = anyhow::Result<Row>> + Send>,
    recipe: Recipe,
    finished: Finished,
    number: u64,
    pub tally: Arc<Tally>,
}

/// What becomes known of the arguments as they are read.
#[derive(Default)]
pub struct Tally {
    /// How many commands are to run.
    pub total: OnceLock<u64>,
    /// Why the arguments ended early.
    pub fault: OnceLock<anyhow::Error>,
    /// Set if there were none at all.
    pub is_empty: OnceLock<()>,
    /// A file that the first command names, and is not sent.
    pub unsent: OnceLock<String>,
}

impl Drafts {
    /// Arguments in files are all checked and counted now. With `is_watched`, those in a pipe are
    /// read well ahead.
    pub fn new(
        mut rows: Rows,
        recipe: Recipe,
        finished: Finished,
        is_watched: bool,
    ) -> anyhow::Result<Self> {
        let tally = Arc::<Tally>::default();
        if rows.can_rewind() {
            let mut total = rows.tally()?;
            if !finished.is_empty() {
                let mut finished = finished.clone();
                for (row, number) in rows.by_ref().zip(1..) {
                    total -= u64::from(finished.take(&recipe.draft(&row?, number).title));
                }
                rows.rewind();
            }
            tally.total.get_or_init(|| total);
        }
        let rows: Box<dyn Iterator<Item = _> + Send> = match tally.total.get() {
            None if is_watched && finished.is_empty() => Box::new(read_ahead(rows, tally.clone())),
            _ => Box::new(rows),
        };
        Ok(Self { rows, recipe, finished, number: 0, tally })
    }

    /// The command for one host of `--nonall`.
    pub fn without_arguments(&self, number: u64) -> Draft {
        self.recipe.draft(&Row::new(), number)
    }
}

fn read_ahead(rows: Rows, tally: Arc<Tally>) -> impl Iterator<Item = anyhow::Result<Row>> {
    let (sender, receiver) = mpsc::sync_channel(ROWS_AHEAD);
    thread::spawn(move || {
        let mut count = 0;
        for row in rows {
            let bytes: usize = row.iter().flatten().map(Vec::len).sum();
            // A long row takes up as many places as it is worth.
            let fillers = std::iter::repeat_with(|| None).take(bytes / SHORT_ROW_BYTES);
            fillers.chain([Some(row)]).try_for_each(|it| sender.send(it)).ok()?;
            count += 1;
        }
        tally.total.set(count).ok()
    });
    receiver.into_iter().flatten()
}

impl Iterator for Drafts {
    type Item = Draft;

    fn next(&mut self) -> Option<Draft> {
        loop {
            let Some(row) = self.rows.next() else {
                (self.number == 0).then(|| self.tally.is_empty.set(()));
                return None;
            };
            let row = row.map_err(|fault| self.tally.fault.set(fault)).ok()?;
            self.number += 1;
            if self.number == 1 {
                self.recipe.unsent_file(&row).map(|path| self.tally.unsent.set(path));
            }
            let draft = self.recipe.draft(&row, self.number);
            if !self.finished.take(&draft.title) {
                return Some(draft);
            }
        }
    }
}
