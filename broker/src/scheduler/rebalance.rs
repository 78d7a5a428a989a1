//! The scheduler's timed work, above all taking back tasks that wait in the wrong place.

use std::time::{Duration, Instant};

use jinni_proto::{
    ServiceId,
    v1::{Recall, to_host},
};

use super::{Action, LaneKey, Scheduler, holding::Holding, host::Host};

/// A task that would wait this long on one host is moved to an idle one.
const PATIENCE: Duration = Duration::from_millis(10);
/// After this long with no result, a task that seems to have a slot may in truth be waiting, behind
/// another broker's work or for a resource.
const DOUBT: Duration = Duration::from_millis(200);
const SLOW_REVIEW: Duration = Duration::from_millis(100);
/// A review looks at every busy host, so a grid with several times as many has fewer reviews.
const HOSTS_PER_REVIEW: usize = 200;

impl Scheduler {
    /// How soon [`Self::review`] could have something to do.
    pub(super) fn review_interval(&self) -> Option<Duration> {
        let awaits_data = |key| !self.jobs[&self.lanes[&key].job].idle_since.is_empty();
        let soonest = PATIENCE * self.hosts.len().div_ceil(HOSTS_PER_REVIEW) as u32;
        if self.hosts.has_surplus() || self.turns.iter().any(awaits_data) {
            Some(soonest.max(PATIENCE))
        } else {
            (!self.lanes.is_empty()).then_some(soonest.max(SLOW_REVIEW))
        }
    }

    pub(super) fn review(&mut self, now: Instant) {
        self.lift_exclusions(now);
        for key in self.lanes.keys().copied().collect::<Vec<_>>() {
            self.lanes.entry(key).and_modify(|lane| lane.conduct.review(now));
            self.give_up_overdue(key, now);
            for (id, recall) in self.recalls(key, now) {
                self.change(id, key, |holding, _| holding.next_recall = None);
                self.actions.push(Action::ToHost(id, to_host::Frame::Recall(recall)));
            }
        }
        self.explain_stalls(now);
    }

    fn lift_exclusions(&mut self, now: Instant) {
        let mut lapsed = Vec::new();
        for job in self.jobs.values_mut() {
            let hosts = job.excluded.extract_if(|_, (_, until)| *until <= now);
            lapsed.extend(hosts.map(|(id, _)| (id, Vec::from_iter(job.lanes.values().copied()))));
        }
        for (id, lanes) in lapsed {
            // A lane that is admitted afresh asks again for the program that did not come.
            for key in lanes {
                if self.hosts.get(id).and_then(|it| it.holding(key)).is_some_and(|it| it.len() == 0)
                {
                    self.withdraw(key, id, "it was left out", now);
                }
            }
            self.reconsider(id);
        }
    }

    fn recalls(&self, key: LaneKey, now: Instant) -> Vec<(ServiceId, Recall)> {
        let lane = &self.lanes[&key];
        let (job, rank) = (&self.jobs[&lane.job], lane.policy.rank());
        let has_rival = self.turns.has_rival(rank, key);
        if lane.held_bytes == 0 || job.is_silent(now) || (!lane.queue.is_empty() && !has_rival) {
            return Vec::new();
        }
        let usable = |id: &ServiceId| lane.eligible.contains(id) && !lane.conduct.is_aside(*id);
        let roomy = self.hosts.with_room(rank).take_while(|_| lane.queue.is_empty()).filter(usable);
        let idle = roomy.map(|id| &self.hosts[&id]).filter(|it| it.vacancies(&lane.policy) > 0);
        let idle: Vec<_> = idle.take(HOSTS_PER_REVIEW).collect();
        let recall = |id: &ServiceId| {
            let host = &self.hosts[id];
            let is_due =
                |it: &&Holding| it.unsuspended() > 0 && it.next_recall.is_some_and(|at| at <= now);
            let holding = host.holding(key).filter(is_due)?;
            let count = match has_rival && host.is_swamped(rank) {
                true => waiting(host, holding),
                false => self.misplaced(host, key, holding, &idle, now),
            } as u32;
            let stranded = self.stranded(host, key, &idle);
            (count > 0 || !stranded.is_empty())
                .then_some((*id, Recall { lane: key.0, count, stranded }))
        };
        lane.holders.iter().filter_map(recall).collect()
    }

    /// How many of the tasks that a host holds of one lane would be better off on an idle one.
    fn misplaced(
        &self,
        host: &Host,
        key: LaneKey,
        holding: &Holding,
        idle: &[&Host],
        now: Instant,
    ) -> usize {
        let lane = &self.lanes[&key];
        let is_warm = |host: &Host| host.is_warm(key, &lane.policy, &self.jobs[&lane.job]);
        let mut idle = idle.iter().filter(|other| other.item.id != host.item.id);
        let silence = now - holding.last_progress;
        let wait = holding.cost * waiting(host, holding) as u32 / host.slots.max(1) as u32;
        if !is_warm(host) {
            let has_better = idle.any(|other| is_warm(other) && other.suspected(key).is_none());
            if has_better { holding.unsuspended() } else { 0 }
        } else if wait.max(silence) < PATIENCE || idle.next().is_none() {
            0
        } else if silence < DOUBT {
            waiting(host, holding).div_ceil(2)
        } else {
            holding.unsuspended().div_ceil(2)
        }
    }
}

/// How many of a holding's tasks have no slot.
fn waiting(host: &Host, holding: &Holding) -> usize {
    let over_limit = holding.active().saturating_sub(holding.policy.most_per_host());
    holding.active().min(host.surplus().div_ceil(holding.width)).max(over_limit)
}
