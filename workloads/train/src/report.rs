//! What training reports: loss and accuracy, and where the time went.

use std::{collections::BTreeMap, ops::Range, time::Duration};

use serde::Serialize;

use crate::loss::Tally;

/// How a training run went.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The rows that were learned from.
    pub train_rows: usize,
    /// The rows that were held out.
    pub test_rows: usize,
    /// The blocks into which they were cut.
    pub blocks: usize,
    /// The number of values in the model's tensors.
    pub parameters: usize,
    /// The finished model's mean cross-entropy on the test split, if there is one.
    pub test_loss: Option<f64>,
    /// The fraction of the test split that it classifies correctly.
    pub test_accuracy: Option<f64>,
    /// Each epoch.
    pub epochs: Vec<Epoch>,
}

/// How one epoch went.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Epoch {
    /// Counted from 1.
    pub epoch: usize,
    /// The mean cross-entropy of the training rows, each scored just before it was learned from.
    pub train_loss: f64,
    /// The fraction of those that were classified correctly.
    pub train_accuracy: f64,
    /// The mean cross-entropy of the test split after this epoch, if there is a split.
    pub test_loss: Option<f64>,
    /// The fraction of it that was classified correctly.
    pub test_accuracy: Option<f64>,
    /// From sending the parameters out to having the next ones.
    pub seconds: f64,
    /// How long the busiest host computed, plus the client's last step in combining the results.
    pub compute_seconds: f64,
    /// The rest: moving parameters, blocks and results, and any wait for a host.
    pub transfer_seconds: f64,
    /// How many blocks each host worked on.
    pub hosts: BTreeMap<String, usize>,
}

/// When each host computed, by its own clock.
#[derive(Default)]
pub(crate) struct Timesheet(BTreeMap<String, Vec<Range<Duration>>>);

impl Timesheet {
    pub fn add(&mut self, host: String, began: Duration, took: Duration) {
        self.0.entry(host).or_default().push(began..began.saturating_add(took));
    }

    /// The longest that any host had at least one block under way.
    fn longest(&mut self) -> Duration {
        let busy = self.0.values_mut().map(|spans| {
            spans.sort_by_key(|span| span.start);
            let (mut total, mut until) = (Duration::ZERO, Duration::ZERO);
            for span in spans {
                total += span.end.saturating_sub(span.start.max(until));
                until = until.max(span.end);
            }
            total
        });
        busy.max().unwrap_or_default()
    }
}

impl Epoch {
    pub(crate) fn new(
        epoch: usize,
        training: Tally,
        mut timesheet: Timesheet,
        combining: Duration,
        took: Duration,
    ) -> Self {
        let compute = timesheet.longest().saturating_add(combining).min(took);
        Self {
            epoch,
            train_loss: training.mean_loss(),
            train_accuracy: training.accuracy(),
            test_loss: None,
            test_accuracy: None,
            seconds: took.as_secs_f64(),
            compute_seconds: compute.as_secs_f64(),
            transfer_seconds: (took - compute).as_secs_f64(),
            hosts: timesheet.0.into_iter().map(|(host, spans)| (host, spans.len())).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn compute_is_the_busiest_hosts_time_with_overlaps_counted_once() {
        let seconds = Duration::from_secs;
        let mut timesheet = Timesheet::default();
        for (host, began, took) in
            [("a", 7, 1), ("a", 0, 4), ("a", 1, 1), ("a", 3, 2), ("b", 3600, 5)]
        {
            timesheet.add(host.into(), seconds(began), seconds(took));
        }
        let epoch = Epoch::new(1, Tally::default(), timesheet, seconds(1), seconds(10));
        assert_eq!((epoch.compute_seconds, epoch.transfer_seconds), (7.0, 3.0));
        assert_eq!(Vec::from_iter(epoch.hosts.into_values()), [4, 1]);
    }
}
