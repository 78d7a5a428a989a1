//! What a host does with its runners' results, output and deaths.

use std::{io, process::ExitStatus, time::Instant};

use bytes::Bytes;
use jinni_proto::{
    BlobId,
    v1::{Failure, Outcome, Output, Pause, Results, failure::Cause, from_host::Frame, from_runner},
};
use tokio::sync::oneshot;

use super::{Host, LaneKey, RunnerId};
use crate::{process::Report, runner::Blame};

impl Host {
    pub(super) fn on_report(&mut self, id: RunnerId, report: Report, now: Instant) {
        let Some(runner) = self.runners.get_mut(&id) else { return };
        match report {
            Report::Frame(from_runner::Frame::Ready(_)) => runner.is_ready = true,
            Report::Frame(from_runner::Frame::Results(results)) => {
                self.on_results(id, results, now)
            }
            Report::Output { ticket, stderr, data, resume } => {
                if let (Some(task), Some(lane)) = (runner.hear(ticket, &data), runner.lane) {
                    let output =
                        Output { lane: lane.number, task, stderr, data, host: Bytes::new() };
                    self.forward_output(id, lane, output, resume);
                }
            }
            Report::Exited(status) => self.on_exit(id, &status),
        }
    }

    fn on_results(&mut self, id: RunnerId, mut results: Results, now: Instant) {
        let Some(runner) = self.runners.get_mut(&id) else { return };
        let Some(key) = runner.lane else { return };
        let Some(lane) = self.lanes.get_mut(&key) else { return };
        results.outcomes.retain(|outcome| runner.answer(outcome.id, now));
        for outcome in &mut results.outcomes {
            if let Some(blob) = &outcome.large_value {
                let file = runner.result_file(outcome.id);
                let kept = BlobId::from_wire(Some(blob))
                    .map_err(io::Error::other)
                    .and_then(|blob| self.store.adopt(lane.code.user, blob, &file));
                match kept {
                    Ok(pin) => drop(lane.results.insert(outcome.id, pin)),
                    Err(cause) => {
                        let message = format!("its result could not be stored: {cause}");
                        *outcome = Outcome::failed(outcome.id, Cause::Encoding, message);
                    }
                }
            }
        }
        lane.pace.observe(&results);
        self.forward_results(key, results);
    }

    fn on_exit(&mut self, id: RunnerId, status: &io::Result<ExitStatus>) {
        let Some(runner) = self.runners.remove(&id) else { return };
        let Some(key) = runner.lane else { return };
        let (blame, blameless) = runner.bury(status);
        if let Some(lane) = self.lanes.get_mut(&key) {
            lane.put_back(blameless);
            self.wake(key);
        }
        match blame {
            Blame::Task { id, cause, message } => {
                let outcomes = vec![Outcome::failed(id, cause, message)];
                self.forward_results(key, Results { outcomes, ..<_>::default() });
            }
            Blame::Program(reason) => self.refuse(key, reason),
            Blame::Nobody => {}
        }
    }

    fn forward_results(&mut self, key: LaneKey, mut results: Results) {
        for Failure { host, .. } in
            results.outcomes.iter_mut().filter_map(|it| it.failure.as_deref_mut())
        {
            host.clone_from(&self.options.name);
        }
        let cost = results.cost();
        self.send(key.session, Frame::Results(Results { lane: key.number, ..results }));
        self.change_credit(key, -(cost as isize));
    }

    /// Takes credit from a lane, or returns some. A lane that has none starts no tasks.
    pub(super) fn change_credit(&mut self, key: LaneKey, change: isize) {
        let Some(lane) = self.lanes.get_mut(&key) else { return };
        let was_paused = lane.credit <= 0;
        lane.credit = lane.credit.saturating_add(change);
        let paused = lane.credit <= 0;
        if paused == was_paused {
            return;
        }
        self.send(key.session, Frame::Pause(Pause { lane: key.number, paused }));
        if paused {
            return self.revoke(key);
        }
        for runner in self.runners.values_mut().filter(|runner| runner.lane == Some(key)) {
            runner.pause = None;
        }
        self.wake(key);
    }

    fn forward_output(
        &mut self,
        id: RunnerId,
        key: LaneKey,
        output: Output,
        resume: oneshot::Sender<()>,
    ) {
        let cost = output.cost();
        self.send(key.session, Frame::Output(output));
        self.change_credit(key, -(cost as isize));
        if let Some(runner) = self.runners.get_mut(&id) {
            runner.pause = self.lanes.get(&key).filter(|lane| lane.credit <= 0).map(|_| resume);
        }
    }
}
