//! One reader's view of the registry through a template. Matching happens here, in the reader's
//! task, so a slow reader or a costly filter never holds up a registration.

use std::{sync::Arc, time::Duration};

use jinni_net::Peer;
use jinni_proto::v1::{self, item_change::Transition as Wire};
use tokio::{
    sync::broadcast::{Receiver, error::TryRecvError},
    time::Instant,
};
use tokio_util::sync::CancellationToken;

use super::{
    PAGE_BYTES,
    registry::{After, Record, Refusal, Registry, Transition},
    selection::{Selection, Turn},
};
use crate::{LeaseId, Template};

/// What a [`Follower`] learned.
pub(super) enum News {
    /// All that matches, in place of whatever was known.
    Snapshot(Vec<Arc<Record>>),
    /// About a page of changes at most; perhaps none.
    Changes(Vec<v1::ItemChange>),
}

/// A leased place among the registry's watches.
pub(super) struct Follower {
    registry: Arc<Registry>,
    template: Template,
    /// `None` when a snapshot is due.
    transitions: Option<Receiver<Transition>>,
    /// The transition that ended the last wait.
    received: Option<Transition>,
    pub lease: LeaseId,
    pub ended: CancellationToken,
}

impl Follower {
    pub fn open(
        registry: Arc<Registry>,
        caller: Peer,
        template: Template,
        duration: Duration,
    ) -> Result<Self, Refusal> {
        let (lease, ended) = registry.open_watch(caller, duration, Instant::now())?;
        Ok(Self { registry, template, transitions: None, received: None, lease, ended })
    }

    /// Waits until [`Self::read`] may have something to say. Safe to cancel.
    pub async fn wait(&mut self) {
        if let (Some(transitions), None) = (&mut self.transitions, &self.received) {
            self.received = transitions.recv().await.ok();
            self.transitions.take_if(|_| self.received.is_none());
        }
    }

    /// Takes what has happened, without waiting for more. Not safe to cancel.
    pub async fn read(&mut self) -> News {
        let Some(transitions) = &mut self.transitions else {
            let (records, transitions) = self.registry.snapshot(Instant::now());
            self.transitions = Some(transitions);
            return News::Snapshot(Selection::new(self.template.clone(), records).all().await);
        };
        let mut turn = Turn::start(&self.template);
        let (mut changes, mut bytes) = (Vec::new(), 0);
        while bytes < PAGE_BYTES {
            match self.received.take().map_or_else(|| transitions.try_recv(), Ok) {
                Ok(transition) => {
                    let change = seen_through(&self.template, transition);
                    bytes += change.as_ref().map_or(0, prost::Message::encoded_len);
                    changes.extend(change);
                }
                Err(TryRecvError::Lagged(_)) => {
                    self.transitions = None;
                    break;
                }
                Err(_) => break,
            }
            turn.share().await;
        }
        News::Changes(changes)
    }

    /// Returns once at least `wanted` items match.
    pub async fn until_there_are(&mut self, wanted: usize) {
        let mut count = 0;
        while count < wanted {
            self.wait().await;
            count = match self.read().await {
                News::Snapshot(records) => records.len(),
                News::Changes(changes) => changes.iter().fold(count, |n, it| match it.transition {
                    Some(Wire::Added(_)) => n + 1,
                    Some(Wire::Changed(_)) => n,
                    _ => n - 1,
                }),
            };
        }
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        self.registry.close_watch(self.lease);
    }
}

fn seen_through(template: &Template, transition: Transition) -> Option<v1::ItemChange> {
    let matched = transition.before.filter(|record| template.matches(&record.item));
    let transition = match (matched, transition.after) {
        (matched, After::Listed(after)) if template.matches(&after.item) => match matched {
            Some(_) => Wire::Changed(after.encoded.clone()),
            None => Wire::Added(after.encoded.clone()),
        },
        (Some(before), After::Listed(_)) => Wire::Unmatched(before.item.id.to_wire()),
        (Some(before), After::Cancelled) => Wire::Left(before.item.id.to_wire()),
        (Some(before), After::Expired) => Wire::Expired(before.item.id.to_wire()),
        (None, _) => return None,
    };
    Some(v1::ItemChange { transition: Some(transition) })
}
