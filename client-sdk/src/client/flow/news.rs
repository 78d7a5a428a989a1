//! What a lane does with news of its tasks: starts, output, reruns and outcomes.

use std::sync::Arc;

use bytes::Bytes;
use jinni_proto::{
    BlobId,
    v1::{
        CommandResult, Failure, HostRef, Outcome, Output, Receipt, Results, failure::Cause,
        output::Kind,
    },
};
use prost::Message;

use super::{Flow, Submission};
use crate::{
    Error, EventKind, TaskFailure, blob::Packed, client::Milestone, command::Stream, error::inert,
};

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
            fetched.iter().for_each(|id| self.mailbox.pass(Milestone::Computed, || Some(*id)));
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

    /// A blob has reached a host.
    pub fn delivered(&self, blob: BlobId) {
        let owner = || self.sent.values().find(|task| task.ends_with(blob)).map(|task| task.id);
        self.mailbox.pass(Milestone::Delivered, owner);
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
        EventKind::of(output).into_iter().for_each(|kind| self.herald.tell(task, || kind));
    }

    /// Hands output of a live lane to the program. Its receipt waits until that has room for more.
    pub fn overhear(&mut self, output: &Output, host: HostRef) {
        let (lane, serial) = (self.lane, output.serial);
        self.receipts.push(Receipt { lane, host: host.id, serial, fetched: Vec::new() });
        let stream = match output.kind() {
            Kind::Stdout => Stream::Stdout,
            Kind::Stderr => Stream::Stderr,
            _ => return,
        };
        if let Some(task) = self.sent.get_mut(&output.task) {
            task.has_printed |= stream == Stream::Stdout;
            self.mailbox.overhear((task.id, stream, crate::Bytes::copy_from_slice(&output.data)));
        }
    }

    /// The broker will start the task again.
    pub fn requeued(&mut self, id: u64, reason: &str) {
        self.followed.remove(&id);
        match self.sent.get_mut(&id) {
            // The broker that saw it print has been lost.
            Some(task) if task.has_printed => {
                self.forsaken.push(id);
                self.take_back(id)
                    .into_iter()
                    .for_each(|task| self.rerun(task, "a lost host", reason));
            }
            Some(task) => task.note_rerun(reason, &mut self.herald),
            None => {}
        }
    }

    /// The first outcome of a task is its only one, unless it is a failure that may be retried.
    pub fn answer(&mut self, outcome: Outcome) {
        let Some(task) = self.take_back(outcome.id) else { return };
        let is_passing = outcome.failure.is_some() && outcome.may_be_retried(&self.spec.policy);
        let Some(failure) = outcome.failure else {
            return self.accept(task, outcome.value.into());
        };
        if failure.cause() == Cause::BlobLost {
            return self.conclude(task, Err(Error::Blob(inert(&failure.message)).into()));
        }
        let failure = TaskFailure::new(task.registration.name(), *failure);
        if self.may_retry(&task) && is_passing {
            self.retry(task, &failure.to_string());
        } else {
            self.conclude(task, Err(Box::new(failure.into())));
        }
    }

    /// A command that fails has a result all the same, which is its answer only on its last attempt.
    fn accept(&mut self, task: Submission, value: Packed) {
        let is_open = self.spec.policy.command && self.may_retry(&task);
        let result = is_open.then(|| CommandResult::decode(value.bytes.clone()).ok()).flatten();
        match result.and_then(|result| result.complaint()) {
            Some(complaint) => self.retry(task, &inert(&complaint)),
            None => self.conclude(task, Ok(value)),
        }
    }

    fn may_retry(&self, task: &Submission) -> bool {
        task.retries < self.spec.retries && !self.spec.policy.at_most_once && !task.has_printed
    }

    fn retry(&mut self, mut task: Submission, reason: &str) {
        task.retries += 1;
        task.note_rerun(reason, &mut self.herald);
        self.waiting.push_front(task);
    }

    /// Answers a task with its large result, or runs it again if that was lost.
    pub fn fetched(&mut self, id: u64, host: &str, value: Result<Packed, String>) {
        self.fetching.remove(&id);
        let Some(mut task) = self.take_back(id) else { return };
        task.losses += 1;
        match value.map_err(|cause| format!("its output cannot be fetched: {}", inert(&cause))) {
            Err(reason) if task.losses < jinni_proto::limits::LOSSES => {
                self.rerun(task, host, &reason)
            }
            Err(reason) => {
                let error = task.registration.encoding_error(reason);
                self.conclude(task, Err(error.into()));
            }
            Ok(value) => self.accept(task, value),
        }
    }

    fn rerun(&mut self, mut task: Submission, host: &str, reason: &str) {
        if self.spec.policy.at_most_once || task.has_printed {
            let cause = Cause::OutcomeUnknown.into();
            let failure = Failure { cause, message: reason.into(), host: host.into() };
            let failure = TaskFailure::new(task.registration.name(), failure);
            return self.conclude(task, Err(Box::new(failure.into())));
        }
        task.note_rerun(reason, &mut self.herald);
        self.waiting.push_front(task);
    }
}
