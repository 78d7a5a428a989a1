//! Idle slots take work from runners, which keep their recursive children until asked.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use jinni_proto::v1::from_broker::Frame;

use super::{Action, JobKey, Scheduler};

/// How long idle slots are kept for the job that was granted them.
const GRANT_PATIENCE: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(super) struct Grants {
    /// The jobs with tasks to spare, the one that has waited longest first.
    open: VecDeque<JobKey>,
    granted: Option<(JobKey, Instant)>,
}

impl Grants {
    pub fn set(&mut self, job: JobKey, has_spare: bool) {
        self.granted.take_if(|(holder, _)| *holder == job);
        self.open.retain(|other| *other != job);
        self.open.extend(has_spare.then_some(job));
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.granted.map(|(_, until)| until)
    }
}

impl Scheduler {
    /// Called after placing, so a slot that is still free has no other use.
    pub(super) fn grant(&mut self, now: Instant) {
        self.grants.granted.take_if(|(_, until)| *until <= now);
        if self.grants.granted.is_some() {
            return;
        }
        let idle_for = |(place, job): (usize, &JobKey)| {
            let excluded = self.jobs[job].excluded.keys().filter_map(|id| self.hosts.get(*id));
            let idle =
                self.hosts.free_slots() - excluded.map(|host| host.free_slots()).sum::<usize>();
            (idle > 0).then_some((place, *job, idle as u32))
        };
        if let Some((place, job, idle)) = self.grants.open.iter().enumerate().find_map(idle_for) {
            self.grants.open.remove(place);
            self.grants.granted = Some((job, now + GRANT_PATIENCE));
            self.actions.push(Action::ToClient(job, Frame::Grant(idle)));
        }
    }
}
