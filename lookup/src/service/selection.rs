//! Matches a template against many records, without holding up the other tasks on the thread.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{Stream, stream};
use jinni_proto::v1;

use super::{PAGE_BYTES, registry::Record};
use crate::Template;

/// How long filters may run before other tasks get a turn.
const TURN: Duration = Duration::from_millis(1);

/// The records that match, found as they are asked for.
pub(super) struct Selection {
    template: Template,
    records: std::vec::IntoIter<Arc<Record>>,
    turn: Turn,
}

impl Selection {
    pub fn new(template: Template, records: Vec<Arc<Record>>) -> Self {
        Self { turn: Turn::start(&template), template, records: records.into_iter() }
    }

    pub async fn next(&mut self) -> Option<Arc<Record>> {
        for record in &mut self.records {
            self.turn.share().await;
            if self.template.matches(&record.item) {
                return Some(record);
            }
        }
        None
    }

    pub async fn all(mut self) -> Vec<Arc<Record>> {
        let mut matching = Vec::new();
        while let Some(record) = self.next().await {
            matching.push(record);
        }
        matching
    }

    /// A query's answer. Each page goes out before the next is matched, so that the lookup and its
    /// reader work at the same time.
    pub fn pages(self, max: u32) -> impl Stream<Item = v1::QueryPage> {
        stream::unfold(Some((self, 0)), move |rest| async move {
            let (mut selection, mut total) = rest?;
            let (mut items, mut bytes) = (Vec::new(), 0);
            if total > 0 {
                // The connection is written by another task, which may share this thread.
                tokio::task::yield_now().await;
            }
            while bytes < PAGE_BYTES
                && let Some(record) = selection.next().await
            {
                total += 1;
                if total <= max {
                    bytes += record.encoded.len();
                    items.push(record.encoded.clone());
                }
            }
            let rest = (selection.records.len() > 0).then_some((selection, total));
            Some((v1::QueryPage { items, total }, rest))
        })
    }
}

/// When the task last let others run. Without a filter, matching is too cheap to time.
pub(super) struct Turn(Option<Instant>);

impl Turn {
    pub fn start(template: &Template) -> Self {
        Self((!template.filter.is_blank()).then(Instant::now))
    }

    pub async fn share(&mut self) {
        if let Some(began) = self.0.as_mut().filter(|began| began.elapsed() > TURN) {
            tokio::task::yield_now().await;
            *began = Instant::now();
        }
    }
}
