//! Follows `compute/src/host/reports.rs` and `slots.rs`.

use bytes::Bytes;
use jinni_proto::v1::{
    Outcome, Output, Pause, Results, failure::Cause, from_host::Frame, output::Kind,
};

use super::{super::ledger::Ending, Host, Outside, Runner};

/// A few of these use up a lane's credit.
static BULK: [u8; 3 << 20] = [0; 3 << 20];

impl Host {
    pub fn end_turn(&mut self, outside: &mut Outside) {
        for place in 0..self.runners.len() {
            while self.runners[place].read < self.runners[place].written {
                self.forward_output(place, outside);
            }
        }
        // Tasks of one lane that end together share a message, as those of one runner do.
        while let Some(key) = self.runners.iter().find(|it| it.ending.is_some()).map(|it| it.lane) {
            let ended =
                self.runners.extract_if(.., |it| it.lane == key && it.ending.is_some()).collect();
            self.forward_results(key, ended, outside);
        }
        self.tend_slots(outside);
    }

    pub(super) fn regulate(&mut self, key: u64, outside: &mut Outside) {
        let lane = self.lane(key);
        let paused =
            !lane.custody.has_credit() || (lane.is_halted && lane.custody.leave().is_some());
        if std::mem::replace(&mut lane.is_paused, paused) != paused {
            self.tell(key, outside, |lane| Frame::Pause(Pause { lane, paused }));
        }
    }

    fn tend_slots(&mut self, outside: &mut Outside) {
        for (key, lane) in &mut self.lanes {
            while lane.custody.has_credit()
                && !lane.is_halted
                && lane.line.is_some()
                && self.runners.iter().filter(|it| !it.is_halted).count() < self.slots as usize
                && let Some(task) = lane.queue.pop_front()
            {
                self.runners.push(Runner::start(
                    *key,
                    task,
                    self.node,
                    &lane.custody,
                    &mut outside.ledger,
                ));
            }
        }
    }

    fn forward_output(&mut self, place: usize, outside: &mut Outside) {
        let runner = &mut self.runners[place];
        let (key, task, first) = (runner.lane, runner.task, runner.read == 0);
        let (kind, data) = match outside.ledger.lane_of(task).is_bulky {
            true => (Kind::Event, Bytes::from_static(&BULK)),
            false => (Kind::Stdout, format!("{} {}", runner.attempt, runner.read).into()),
        };
        runner.read += 1;
        let mut output = Output { task, kind: kind.into(), data, first, ..Output::default() };
        self.lanes.get_mut(&key).unwrap().custody.send_output(&mut output, &mut self.serials);
        self.tell(key, outside, |lane| Frame::Output(Output { lane, ..output }));
        self.regulate(key, outside);
    }

    fn forward_results(&mut self, key: u64, ended: Vec<Runner>, outside: &mut Outside) {
        let mut results = Results::default();
        for Runner { task: id, attempt, ending, length, .. } in ended {
            results.busy_nanos += length.as_nanos() as u64;
            results.outcomes.push(match ending {
                Some(Ending::Succeeded) => {
                    Outcome { id, value: attempt.to_string().into(), ..<_>::default() }
                }
                Some(Ending::Failed) => Outcome::failed(id, Cause::Error, attempt.to_string()),
                _ => Outcome::failed(id, Cause::Killed, attempt.to_string()),
            });
        }
        let lane = self.lanes.get_mut(&key).unwrap();
        lane.is_proven = true;
        lane.custody.send_results(&mut results, &mut self.serials);
        self.tell(key, outside, |lane| Frame::Results(Results { lane, ..results }));
        self.regulate(key, outside);
    }
}
