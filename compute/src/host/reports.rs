//! What a host does with its runners' results, output and deaths.

use std::{io, process::ExitStatus, time::Instant};

use jinni_net::clock;
use jinni_proto::v1::{
    Outcome, Output, Pause, Results, Suspension, from_host::Frame, from_runner, output::Kind,
};

use super::{Host, LaneKey, RunnerId, blobs};
use crate::{dock, reader::Report, runner::Blame};

impl Host {
    pub(super) fn on_report(&mut self, id: RunnerId, report: Report, now: Instant) {
        let Some(runner) = self.runners.get_mut(&id) else { return };
        match report {
            Report::Frame(from_runner::Frame::Ready(_)) => {
                (runner.is_ready, runner.last_progress) = (true, now);
            }
            Report::Frame(from_runner::Frame::Results(results)) => {
                runner.is_copying = false;
                self.on_results(id, results, now)
            }
            Report::Frame(from_runner::Frame::Output(output)) => self.forward_output(id, output),
            Report::Frame(from_runner::Frame::Suspension(it)) => self.on_suspension(id, it),
            Report::Output { ticket, stderr, data } => {
                if let Some(task) = runner.hear(ticket, &data) {
                    let kind = if stderr { Kind::Stderr } else { Kind::Stdout }.into();
                    self.forward_output(id, Output { task, kind, data, ..Output::default() });
                }
            }
            Report::Copying => runner.is_copying = true,
            Report::Pause(resume) => {
                let lane = runner.lane.and_then(|key| self.lanes.get(&key));
                runner.pause =
                    lane.filter(|lane| !lane.custody.has_credit()).map(|_| (resume, now));
            }
            Report::Exited(status) => self.on_exit(id, &status),
        }
    }

    fn on_suspension(&mut self, id: RunnerId, suspension: Suspension) {
        let Some(runner) = self.runners.get_mut(&id) else { return };
        let Some(key) = runner.lane else { return };
        let Some(lane) = self.lanes.get_mut(&key) else { return };
        (runner.is_suspended, lane.has_suspended) = (suspension.suspended, true);
        lane.put_back(runner.revoke());
        self.wake(key);
        self.tell(key, |lane| Frame::Suspension(Suspension { lane, ..suspension }));
    }

    fn on_results(&mut self, id: RunnerId, mut results: Results, now: Instant) {
        let Some(runner) = self.runners.get_mut(&id) else { return };
        let Some(key) = runner.lane else { return };
        let Some(lane) = self.lanes.get_mut(&key) else { return };
        // A task's own blobs stay pinned until its outcome has pinned those that it passes on.
        let mut answered = Vec::new();
        results.outcomes.retain(|outcome| {
            let held = runner.answer(outcome.id, now);
            held.map(|held| answered.extend(held.data)).is_some()
        });
        for outcome in results.outcomes.iter_mut().filter(|outcome| outcome.has_blobs()) {
            match blobs::collect(&self.depot.store, lane.code.user, runner, outcome) {
                Ok(pins) => drop(lane.results.insert(outcome.id, pins)),
                Err(cause) => *outcome = dock::unstored(outcome.id, &cause),
            }
        }
        lane.pace.observe(&results);
        self.last_busy = now;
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
                self.fail(key, Outcome::failed(id, cause, message))
            }
            Blame::Program(reason) => self.refuse(key, reason),
            Blame::Nobody => {}
        }
    }

    pub(super) fn fail(&mut self, key: LaneKey, outcome: Outcome) {
        self.forward_results(key, Results { outcomes: vec![outcome], ..Results::default() });
    }

    fn forward_results(&mut self, key: LaneKey, mut results: Results) {
        let Some(lane) = self.lanes.get_mut(&key) else { return };
        for failure in results.outcomes.iter_mut().filter_map(|it| it.failure.as_mut()) {
            failure.host.clone_from(&self.options.name);
        }
        lane.custody.send_results(&mut results, &mut self.serials);
        self.tell(key, |lane| Frame::Results(Results { lane, ..results }));
        self.regulate(key);
    }

    fn forward_output(&mut self, id: RunnerId, mut output: Output) {
        let Some(runner) = self.runners.get_mut(&id) else { return };
        let Some((key, lane)) = runner.lane.and_then(|key| Some((key, self.lanes.get_mut(&key)?)))
        else {
            return;
        };
        output.first = runner.speaks_for(output.task);
        lane.custody.send_output(&mut output, &mut self.serials);
        self.tell(key, |lane| Frame::Output(Output { lane, ..output }));
        self.regulate(key);
    }

    /// Pauses a lane that has run out of credit or of leave, and lets one that has both carry on.
    pub(super) fn regulate(&mut self, key: LaneKey) {
        let Some(lane) = self.lanes.get_mut(&key) else { return };
        let is_halted = lane.halted.is_some() && lane.custody.leave().is_some();
        let paused = !lane.custody.has_credit() || is_halted;
        if std::mem::replace(&mut lane.is_paused, paused) == paused {
            return;
        }
        self.tell(key, |lane| Frame::Pause(Pause { lane, paused }));
        if paused {
            return self.revoke(key);
        }
        for runner in self.runners.values_mut().filter(|runner| runner.lane == Some(key)) {
            // Time spent waiting for the client does not count toward a time-out.
            if let Some((_, since)) = runner.pause.take() {
                let now = clock::now();
                runner.last_progress = now.min(runner.last_progress + (now - since));
            }
        }
        self.wake(key);
    }
}
