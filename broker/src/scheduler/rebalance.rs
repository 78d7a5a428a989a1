//! The scheduler's timed work: taking back tasks that wait in the wrong place, lifting
//! exclusions, and telling clients why work cannot be placed.

use std::time::{Duration, Instant};

use jinni_proto::v1::{Recall, Stalled, from_broker, to_host};

use super::{
    Action, LaneKey, Scheduler,
    holding::Holding,
    host::{Host, Objection},
    lane::{Lane, Stall},
};

/// A task that would wait this long on one host is moved to an idle one.
const PATIENCE: Duration = Duration::from_millis(10);
/// After this long with no result, a task that seems to have a slot may in truth be waiting, behind
/// another broker's work or for a resource.
const DOUBT: Duration = Duration::from_millis(200);
const SLOW_REVIEW: Duration = Duration::from_millis(100);
/// Long enough for a grid that is just starting to find its hosts.
const STALL_NOTICE: Duration = Duration::from_secs(1);
const MAX_HOSTS_EXPLAINED: usize = 50;
const CONTENDED: &str = "parents that wait for their children hold the resources that those children \
    need; if they all do, this never ends, so reserve for the children alone";

impl Scheduler {
    /// How soon [`Self::review`] could have something to do.
    pub(super) fn review_interval(&self) -> Option<Duration> {
        let awaits_data = |key| !self.jobs[&self.lanes[&key].job].idle_since.is_empty();
        if self.hosts.values().any(|host| host.surplus() > 0) || self.turns.iter().any(awaits_data)
        {
            Some(PATIENCE)
        } else {
            (!self.lanes.is_empty()).then_some(SLOW_REVIEW)
        }
    }

    pub(super) fn review(&mut self, now: Instant) {
        self.lift_exclusions(now);
        self.recall(now);
        self.explain_stalls(now);
    }

    fn lift_exclusions(&mut self, now: Instant) {
        let lapsed = self
            .jobs
            .values_mut()
            .flat_map(|job| job.excluded.extract_if(|_, (_, until)| *until <= now));
        for id in lapsed.map(|(id, _)| id).collect::<Vec<_>>() {
            self.reconsider(id);
        }
    }

    fn recall(&mut self, now: Instant) {
        let mut recalls = Vec::new();
        for (id, host) in &self.hosts {
            for (key, holding) in host.holdings() {
                if holding.unsuspended() > 0 && holding.next_recall.is_some_and(|at| at <= now) {
                    let count = self.misplaced(host, key, holding, now) as u32;
                    let stranded = self.stranded(host, key);
                    if count > 0 || !stranded.is_empty() {
                        recalls.push((*id, Recall { lane: key.0, count, stranded }));
                    }
                }
            }
        }
        for (id, recall) in recalls {
            if let Some(host) = self.hosts.get_mut(&id) {
                host.change(LaneKey(recall.lane), |holding| holding.next_recall = None);
            }
            self.actions.push(Action::ToHost(id, to_host::Frame::Recall(recall)));
        }
    }

    /// How many of the tasks that a host holds of one lane would be better off elsewhere.
    fn misplaced(&self, host: &Host, key: LaneKey, holding: &Holding, now: Instant) -> usize {
        let lane = &self.lanes[&key];
        let job = &self.jobs[&lane.job];
        let waiting = holding.active().min(host.surplus().div_ceil(lane.policy.width()));
        let rank = lane.policy.rank();
        if host.is_swamped(rank) && self.turns.has_rival(rank, key) {
            return waiting;
        }
        let others = lane.eligible.iter().filter(|id| **id != host.item.id);
        let mut idle = others.map(|id| &self.hosts[id]).filter(|it| it.vacancies(&lane.policy) > 0);
        let silence = now - holding.last_progress;
        let wait = holding.cost * waiting as u32 / host.slots.max(1) as u32;
        if !lane.queue.is_empty() {
            0
        } else if !host.is_warm(key, job) {
            if idle.any(|other| other.is_warm(key, job) && other.suspected(key).is_none()) {
                holding.unsuspended()
            } else {
                0
            }
        } else if wait.max(silence) < PATIENCE || idle.next().is_none() {
            0
        } else if silence < DOUBT {
            waiting.div_ceil(2)
        } else {
            holding.unsuspended().div_ceil(2)
        }
    }

    fn explain_stalls(&mut self, now: Instant) {
        let hosts = Some(self.hosts.len() + self.unreachable.len());
        for key in self.turns.iter() {
            let contended = self.is_contended(&self.lanes[&key]);
            let Some(lane) = self.lanes.get_mut(&key) else { continue };
            if !lane.eligible.is_empty() && !contended {
                lane.stall = None;
                continue;
            }
            let stall = lane.stall.get_or_insert(Stall { since: now, explained_for: None });
            if now - stall.since < STALL_NOTICE
                || std::mem::replace(&mut stall.explained_for, hosts) == hosts
            {
                continue;
            }
            let lane = &self.lanes[&key];
            let mut objections =
                self.hosts.values().map(|it| it.objection(lane, &self.jobs[&lane.job]));
            let deadlocked =
                !contended && objections.any(|it| matches!(it, Some(Objection::Ancestors(_))));
            let reason = if contended { CONTENDED.into() } else { self.stall_reason(lane) };
            let stalled = Stalled { lane: lane.number, reason, deadlocked, contended };
            self.actions.push(Action::ToClient(lane.job, from_broker::Frame::Stalled(stalled)));
        }
    }

    /// Whether children need a resource that, on every host, only waiting parents hold. That ends
    /// if some parent can finish without it, which the broker cannot know.
    fn is_contended(&self, Lane { policy, eligible, .. }: &Lane) -> bool {
        let is_tied_up = |id| {
            let host: &Host = &self.hosts[id];
            policy.resources.iter().any(|(name, needed)| {
                let mut holders =
                    host.holdings().filter(|(_, it)| it.policy.resources.contains_key(name));
                policy.is_held_above(name)
                    && host.unreserved(name) < *needed
                    && holders.all(|(_, holding)| holding.unsuspended() == 0)
            })
        };
        !eligible.is_empty() && eligible.iter().all(is_tied_up)
    }

    fn stall_reason(&self, lane: &Lane) -> String {
        let job = &self.jobs[&lane.job];
        let objection =
            |host: &Host| Some(format!("{}: {}", host.item.name(), host.objection(lane, job)?));
        let mut lines: Vec<_> = self.hosts.values().filter_map(objection).collect();
        lines.extend(self.unreachable.values().cloned());
        if lines.is_empty() {
            return "the grid has no hosts; run `jinni up` on a machine that should compute".into();
        }
        lines.sort();
        let more = lines.len().saturating_sub(MAX_HOSTS_EXPLAINED);
        lines.truncate(MAX_HOSTS_EXPLAINED);
        lines.extend((more > 0).then(|| format!("and {more} more")));
        let filter = lane.filter.to_string();
        let asked = if filter.is_empty() { filter } else { format!(" for `{filter}`") };
        format!("no host can take the tasks{asked}\n  {}", lines.join("\n  "))
    }
}
