//! What a lane does with news of its tasks: starts, output, reruns and outcomes.

use std::sync::Arc;

use bytes::Bytes;
use jinni_proto::v1::{
    Failure, HostRef, Outcome, Output, Receipt, Results, failure::Cause, output::Kind,
};

use super::{Flow, Submission};
use crate::{Emitted, Error, EventKind, TaskFailure, blob::Packed, error::inert};

/// How often a task's result may be lost on its way here.
const MAX_LOSSES: u8 = 3;

impl Flow {
    /// Notes a batch whose outcomes are about to be handed over, and keeps its receipt until its
    /// large results are here and the program has room for more.
    pub fn receive(&mut self, results: &Results) {
        self.pace.observe(results);
        let Some(host) = &results.host else { return };
        let with_blobs = results.outcomes.iter().filter(|it| it.has_blobs());
        let fetched: Vec<_> = with_blobs.map(|it| it.id).collect();
        self.note_serial(&host.id, results.serial);
        if results.serial != 0 || !fetched.is_empty() {
            self.fetching.extend(&fetched);
            let (lane, serial) = (self.lane, results.serial);
            self.receipts.push(Receipt { lane, host: host.id.clone(), serial, fetched });
        }
    }

    /// Any news of a task from a host shows that it has started there.
    pub fn started(&mut self, id: u64, host: &Arc<str>) {
        if let Some(task) = self.sent.get_mut(&id)
            && !std::mem::replace(&mut task.has_started, true)
        {
            self.herald.tell(task, || EventKind::Started { host: host.clone() });
        }
    }

    pub fn output(&mut self, output: &Output, host: &HostRef) {
        self.note_serial(&host.id, output.serial);
        if output.first {
            self.requeued(output.task, "its host or its broker was lost");
            if self.spec.policy.listened && self.sent.contains_key(&output.task) {
                self.followed.insert(output.task, Bytes::copy_from_slice(&host.id));
            }
        }
        self.started(output.task, &inert(&host.name).into());
        let Some(task) = self.sent.get(&output.task).filter(|it| it.observer.is_some()) else {
            return;
        };
        // A slice would keep its whole receive buffer alive.
        let data = crate::Bytes::copy_from_slice(&output.data);
        let kind = match (Kind::try_from(output.kind), data.first_chunk()) {
            (Ok(Kind::Stdout), _) => EventKind::Stdout(data),
            (Ok(Kind::Stderr), _) => EventKind::Stderr(data),
            (Ok(Kind::Progress), Some(bytes)) => EventKind::Progress(f64::from_le_bytes(*bytes)),
            (Ok(Kind::Event), _) => {
                EventKind::Emitted(Emitted { event_type: output.event_type, value: data })
            }
            _ => return,
        };
        self.herald.tell(task, || kind);
    }

    /// The broker will start the task again.
    pub fn requeued(&mut self, id: u64, reason: &str) {
        self.followed.remove(&id);
        if let Some(task) = self.sent.get_mut(&id) {
            task.note_rerun(reason, &mut self.herald);
        }
    }

    /// The first outcome of a task is its only one, unless it is a failure that may be retried.
    pub fn answer(&mut self, outcome: Outcome) {
        let Some(mut task) = self.take_back(outcome.id) else { return };
        let Some(failure) = outcome.failure else {
            return self.conclude(task, Ok(outcome.value.into()));
        };
        if failure.cause() == Cause::BlobLost {
            return self.conclude(task, Err(Error::Blob(inert(&failure.message)).into()));
        }
        let is_lasting = matches!(failure.cause(), Cause::UnknownTask | Cause::Encoding);
        let failure = TaskFailure::new(task.registration.name(), *failure);
        if task.retries < self.spec.retries && !is_lasting && !self.spec.policy.at_most_once {
            task.retries += 1;
            task.note_rerun(&failure.to_string(), &mut self.herald);
            self.waiting.push_front(task);
        } else {
            self.conclude(task, Err(Box::new(failure.into())));
        }
    }

    /// Answers a task with its large result, or runs it again if that was lost.
    pub fn fetched(&mut self, id: u64, host: &str, value: Result<Packed, String>) {
        self.fetching.remove(&id);
        let Some(mut task) = self.take_back(id) else { return };
        task.losses += 1;
        match value.map_err(|cause| format!("its output cannot be fetched: {}", inert(&cause))) {
            Err(reason) if task.losses < MAX_LOSSES => self.rerun(task, host, &reason),
            value => {
                let value = value.map_err(|reason| task.registration.encoding_error(reason).into());
                self.conclude(task, value);
            }
        }
    }

    fn rerun(&mut self, mut task: Submission, host: &str, reason: &str) {
        if self.spec.policy.at_most_once {
            let cause = Cause::OutcomeUnknown.into();
            let failure = Failure { cause, message: reason.into(), host: host.into() };
            let failure = TaskFailure::new(task.registration.name(), failure);
            return self.conclude(task, Err(Box::new(failure.into())));
        }
        task.note_rerun(reason, &mut self.herald);
        self.waiting.push_front(task);
    }
}
