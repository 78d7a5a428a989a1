//! What a job's tasks have done, within fixed bounds, for people to read.

use std::{collections::VecDeque, time::Duration};

use jinni_proto::v1::{FailedTask, Stint};
use rustc_hash::FxHashMap;

const SPANS: usize = 2000;
const FAILURES: usize = 50;
const OUTPUT_BYTES: usize = 64 << 10;
const TEXT_CHARS: usize = 2000;
/// Shorter tasks that follow each other on a host share a span, up to `LONGEST_RUN`.
const SHORT_SPAN: Duration = Duration::from_millis(50);
const LONGEST_RUN: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct History {
    pub succeeded: u64,
    pub failed: u64,
    pub busy: Duration,
    pub hosts: FxHashMap<String, HostTally>,
    pub timeline: VecDeque<Stint>,
    /// How many spans have left the front of `timeline`.
    spans_dropped: usize,
    pub failures: VecDeque<FailedTask>,
    pub output: VecDeque<u8>,
    pub output_offset: u64,
}

#[derive(Default)]
pub(super) struct HostTally {
    pub succeeded: u64,
    pub failed: u64,
    /// The number of the span that its short tasks are added to.
    run: Option<usize>,
}

impl History {
    pub fn note_failure(&mut self, task: u64, host: &str, message: &str) {
        self.failed += 1;
        self.failures.drain(..self.failures.len().saturating_sub(FAILURES - 1));
        self.failures.push_back(FailedTask { task, host: host.into(), message: shorten(message) });
    }

    /// Notes tasks that ran one after another, and have just ended. Failures are noted apart too.
    pub fn note_run(
        &mut self,
        host: &str,
        [succeeded, failed]: [u64; 2],
        took: Duration,
        end: Duration,
    ) {
        self.succeeded += succeeded;
        let tally = match self.hosts.get_mut(host) {
            Some(tally) => tally,
            None => self.hosts.entry(host.into()).or_default(),
        };
        tally.succeeded += succeeded;
        tally.failed += failed;
        let [start_nanos, end_nanos] =
            [end.saturating_sub(took), end].map(|it| it.as_nanos() as u64);
        let place = tally
            .run
            .filter(|_| took < SHORT_SPAN)
            .and_then(|it| it.checked_sub(self.spans_dropped));
        if let Some(run) = place.and_then(|place| self.timeline.get_mut(place))
            && start_nanos < run.end_nanos + SHORT_SPAN.as_nanos() as u64
            && end_nanos < run.start_nanos + LONGEST_RUN.as_nanos() as u64
        {
            (run.end_nanos, run.succeeded, run.failed) =
                (end_nanos, run.succeeded + succeeded, run.failed + failed);
            return;
        }
        tally.run = (took < SHORT_SPAN).then_some(self.spans_dropped + self.timeline.len());
        self.timeline.push_back(Stint {
            host: host.into(),
            start_nanos,
            end_nanos,
            succeeded,
            failed,
        });
        if self.timeline.len() > SPANS {
            self.timeline.pop_front();
            self.spans_dropped += 1;
        }
    }

    pub fn note_output(&mut self, data: &[u8]) {
        self.output.extend(data);
        let excess = self.output.len().saturating_sub(OUTPUT_BYTES);
        self.output.drain(..excess);
        self.output_offset += excess as u64;
    }
}

pub(crate) fn shorten(text: &str) -> String {
    text.chars().take(TEXT_CHARS).collect()
}
