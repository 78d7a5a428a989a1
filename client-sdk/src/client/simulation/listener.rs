//! Checks that a listener hears each attempt from its start, in order and once, and the last whole.

use std::sync::Arc;

use super::{ledger::Ledger, node::name_of};
use crate::EventKind;

/// What has been heard of one task.
#[derive(Default)]
pub struct Hearing {
    is_queued: bool,
    /// Where the present attempt is said to have started.
    host: Option<Arc<str>>,
    /// That attempt, once it has written, and how many writes have been heard.
    current: Option<(usize, u32)>,
    past: Vec<usize>,
    is_over: bool,
}

impl Hearing {
    pub fn hear(&mut self, task: u64, event: EventKind, ledger: &mut Ledger) {
        ledger.trace(format_args!("    the listener hears of task {task}: {event:?}"));
        let is_in_order = match &event {
            EventKind::Queued => !self.is_queued,
            EventKind::Started { .. } => self.is_queued && self.host.is_none(),
            EventKind::Stdout(_) | EventKind::Retried { .. } => self.host.is_some(),
            event => self.is_queued && event.is_final(),
        };
        assert!(is_in_order && !self.is_over, "an event is out of order: task {task}, {event:?}");
        match event {
            EventKind::Queued => self.is_queued = true,
            EventKind::Started { host } => self.host = Some(host),
            EventKind::Stdout(data) => {
                let (attempt, write) = str::from_utf8(&data).unwrap().split_once(' ').unwrap();
                let (attempt, write) = (attempt.parse().unwrap(), write.parse().unwrap());
                assert!(
                    !self.past.contains(&attempt),
                    "an attempt was heard after its rerun: task {task}"
                );
                self.expect(task, attempt, write, ledger);
                self.current = Some((attempt, write + 1));
            }
            EventKind::Retried { .. } => {
                ledger.tally.count("retries heard", 1);
                self.host = None;
                self.past.extend(self.current.take().map(|(attempt, _)| attempt));
            }
            _ => self.is_over = true,
        }
    }

    /// The program has the task's answer, which came from this attempt.
    pub fn conclude(&self, task: u64, attempt: Option<usize>, ledger: &Ledger) {
        assert!(self.is_over, "a task's end was not heard: task {task}");
        if let Some((attempt, writes)) = attempt.and_then(|it| Some((it, ledger.writes_of(it)?))) {
            self.expect(task, attempt, writes, ledger);
        }
    }

    fn expect(&self, task: u64, attempt: usize, writes: u32, ledger: &Ledger) {
        let (current, heard) = self.current.unwrap_or((attempt, 0));
        let host = name_of(ledger.attempts[attempt].host);
        assert!(
            current == attempt && self.host.as_deref() == Some(&host),
            "two attempts were heard as one: task {task}"
        );
        assert!(heard == writes, "output was lost or doubled: task {task}");
    }
}
