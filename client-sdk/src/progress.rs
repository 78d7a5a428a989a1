//! A progress bar on stderr.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use futures::{Stream, StreamExt};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::{Map, Submit};

/// The clock on the bar runs on while no result comes.
const TICK: Duration = Duration::from_millis(200);

/// A bar that is drawn only on a terminal, and clears itself when dropped. The `jinni` command's
/// bars are made here too. Panics if `template` is not one of indicatif's.
pub fn progress_bar(total: Option<u64>, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("templates are well formed");
    let bar = total.map_or_else(ProgressBar::no_length, ProgressBar::new);
    let bar = bar.with_style(style).with_finish(ProgressFinish::AndClear);
    if !bar.is_hidden() {
        bar.enable_steady_tick(TICK);
    }
    bar
}

/// One that counts results.
pub(crate) fn bar(total: Option<u64>) -> ProgressBar {
    let template = match total {
        Some(_) => "{wide_bar} {human_pos}/{human_len}, {eta} left",
        None => "{spinner} {human_pos} done in {elapsed}",
    };
    progress_bar(total, template)
}

/// The length that a size hint promises, if it is exact.
pub(crate) fn exact((least, most): (usize, Option<usize>)) -> Option<u64> {
    most.filter(|most| *most == least).map(|most| most as u64)
}

impl<I: Iterator<Item: Submit>> Map<I> {
    /// Counts the results on stderr as they are consumed, if that is a terminal.
    pub fn progress_bar(self) -> Progress<Self> {
        Progress { bar: bar(exact(self.size_hint())), results: self }
    }
}

/// A map with a progress bar.
#[must_use = "a map runs only as far as its results are consumed"]
#[derive(Debug)]
pub struct Progress<S> {
    results: S,
    bar: ProgressBar,
}

impl<S: Stream + Unpin> Progress<S> {
    /// The same results as an iterator, for programs with no async code.
    pub fn blocking(self) -> impl Iterator<Item = S::Item> {
        crate::runner::block_on_stream(self)
    }
}

impl<S: Stream + Unpin> Stream for Progress<S> {
    type Item = S::Item;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<S::Item>> {
        let next = ready!(self.results.poll_next_unpin(cx));
        match next {
            Some(_) => self.bar.inc(1),
            None => self.bar.finish_and_clear(),
        }
        Poll::Ready(next)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.results.size_hint()
    }
}
