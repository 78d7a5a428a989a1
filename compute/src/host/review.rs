//! A host's timed work: time-outs, tasks stuck behind a slow one, and runners that should end.

use std::time::{Duration, Instant};

use jinni_proto::v1::{Outcome, failure::Cause};

use super::Host;
use crate::{family, runner::Runner};

const IDLE_LIFETIME: Duration = Duration::from_secs(60);
const IDLE_RUNNERS_PER_SLOT: usize = 4;
const START_TIMEOUT: Duration = Duration::from_secs(30);
const SLOW_REVIEW: Duration = Duration::from_secs(2);

impl Host {
    /// When [`Self::review`] could next have something to do.
    pub(super) fn review_due(&self, now: Instant) -> Option<Instant> {
        let due = |runner: &Runner| {
            let routine = now + if runner.load() > 1 { runner.code.feed() } else { SLOW_REVIEW };
            runner.deadline().map_or(routine, |deadline| deadline.min(routine))
        };
        self.runners.values().map(due).min()
    }

    pub(super) fn review(&mut self, now: Instant) {
        self.time_out(now);
        self.unclog(now);
        self.give_up_on_slow_starts(now);
        self.retire_idle(now);
        self.retire_littered();
    }

    pub(super) fn retire_idle(&mut self, now: Instant) {
        let idle = self.runners.iter().filter(|(_, runner)| runner.lane.is_none());
        let mut idle: Vec<_> = idle.map(|(id, runner)| (now - runner.last_progress, *id)).collect();
        idle.sort_unstable_by_key(|(time, _)| *time);
        let most = IDLE_RUNNERS_PER_SLOT * self.options.slots as usize;
        for (warmer, (time, id)) in idle.into_iter().enumerate() {
            if warmer >= most || time > IDLE_LIFETIME {
                self.runners.remove(&id);
            }
        }
    }

    /// A runner holds just one task that has a time-out, so killing it costs no other.
    fn time_out(&mut self, now: Instant) {
        let late =
            self.runners.extract_if(|_, runner| runner.deadline().is_some_and(|at| at <= now));
        for (_, runner) in late.collect::<Vec<_>>() {
            if let (Some(key), Some(id)) = (runner.lane, runner.last_task()) {
                let message =
                    format!("it ran for over {:?}", runner.policy.timeout().unwrap_or_default());
                self.fail(key, Outcome::failed(id, Cause::TimedOut, message));
            }
        }
    }

    /// Takes back the tasks that wait in a runner behind a slow one, if they could start sooner.
    fn unclog(&mut self, now: Instant) {
        let has_free_slot = self.free_slots() > 0;
        let clogged = |runner: &Runner| {
            let key = runner.lane.filter(|_| runner.is_ready && runner.load() > 1)?;
            let is_slow = now - runner.last_progress >= runner.code.feed()
                || runner.load() > 2 * self.lanes[&key].depth();
            (is_slow
                && (has_free_slot || self.turns.has_rival(runner.code.rank(&runner.policy), key)))
            .then_some(key)
        };
        for key in self.runners.values().filter_map(clogged).collect::<Vec<_>>() {
            self.revoke(key);
        }
    }

    fn give_up_on_slow_starts(&mut self, now: Instant) {
        let is_stillborn =
            |runner: &Runner| !runner.is_ready && now - runner.last_progress > START_TIMEOUT;
        let lanes = self.runners.values().filter(|it| is_stillborn(it)).filter_map(|it| it.lane);
        for key in lanes.collect::<Vec<_>>() {
            self.refuse(key, format!("the program did not start there within {START_TIMEOUT:?}"));
        }
        self.runners.retain(|_, runner| !is_stillborn(runner));
    }

    /// Ends idle runners whose tasks left processes running, once those tasks' lane has closed.
    fn retire_littered(&mut self) {
        self.runners.retain(|_, runner| {
            runner.last_lane.take_if(|key| !self.lanes.contains_key(key)).is_none()
                || family::descendants(runner.process).next().is_none()
        });
    }
}
