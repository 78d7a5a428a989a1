//! What the scheduler tells people of its jobs.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use jinni_proto::{
    JobId, ServiceId, UserId,
    v1::{Bypassed, HostShare, JobDetail, JobSummary, Usage, job_summary::State},
};
use rustc_hash::FxHashMap;

use super::{
    Job, JobKey, LaneKey, Scheduler,
    account::{Account, Root},
    lane::Lane,
};

impl Scheduler {
    pub(super) fn on_bypassed(&mut self, key: JobKey, news: &Bypassed, now: Instant) {
        let job = &self.jobs[&key];
        let Some(account) = self.accounts.get_mut((job.caller.user, job.id)) else { return };
        account.bypassing = news.unfinished;
        for run in &news.runs {
            let Some(host) = ServiceId::from_wire(&run.host).ok().and_then(|id| self.hosts.get(id))
            else {
                continue;
            };
            let (counts, took) =
                ([run.succeeded, run.failed].map(u64::from), Duration::from_nanos(run.busy_nanos));
            account.history.failed += counts[1];
            account.history.busy = account.history.busy.saturating_add(took);
            account.history.note_run(&host.name, counts, took, now - account.started);
        }
    }

    /// The jobs that are running, and those that have lately ended.
    pub fn summaries(&self, now: Instant) -> Vec<JobSummary> {
        let mut lanes = FxHashMap::<Root, Vec<_>>::default();
        self.lanes
            .iter()
            .for_each(|(key, lane)| lanes.entry(lane.root).or_default().push((*key, lane)));
        let named = self.accounts.iter().filter(|(_, account)| !account.name.is_empty());
        named
            .map(|(root, it)| self.summary(root, it, &lanes.remove(&root).unwrap_or_default(), now))
            .collect()
    }

    /// All about one of those.
    pub fn detail(&self, user: UserId, id: JobId, now: Instant) -> Option<JobDetail> {
        let account = self.accounts.get((user, id))?;
        let lanes = self.lanes.iter().filter(|(_, lane)| lane.root == (user, id));
        let lanes: Vec<_> = lanes.map(|(key, lane)| (*key, lane)).collect();
        let mut hosts = BTreeMap::<String, HostShare>::new();
        for (name, tally) in &account.history.hosts {
            let share = hosts.entry(name.clone()).or_default();
            (share.succeeded, share.failed) = (tally.succeeded, tally.failed);
        }
        let mut waiting = Vec::new();
        for (key, lane) in &lanes {
            for host in lane.holders.iter().map(|id| &self.hosts[id]) {
                hosts.entry(host.item.name()).or_default().running +=
                    host.holding(*key).map_or(0, |it| it.len() as u64);
            }
            let excluded =
                self.jobs[&lane.job].excluded.iter().map(|(id, (reason, _))| (*id, &**reason));
            for (id, reason) in excluded.chain(lane.conduct.reasons()) {
                let Some(host) = self.hosts.get(id) else { continue };
                hosts.entry(host.item.name()).or_default().set_aside = reason.into();
            }
            waiting.extend(lane.doubts.explain(now).chain(self.why_queued(lane, now)));
        }
        waiting.sort();
        waiting.dedup();
        let history = &account.history;
        Some(JobDetail {
            summary: Some(self.summary((user, id), account, &lanes, now)),
            waiting,
            hosts: hosts.into_iter().map(|(host, share)| HostShare { host, ..share }).collect(),
            timeline: history.timeline.iter().cloned().collect(),
            failures: history.failures.iter().cloned().collect(),
            output: history.output.iter().copied().collect(),
            output_offset: history.output_offset,
        })
    }

    /// Leaves a job out of lists from now on.
    pub(crate) fn unlist(&mut self, user: UserId, id: JobId) {
        self.accounts.get_mut((user, id)).into_iter().for_each(|account| account.name.clear());
    }

    /// What each user has, and has had.
    pub fn usage(&self) -> Vec<Usage> {
        let mut users = BTreeMap::<UserId, Usage>::new();
        let kept = self.accounts.iter().map(|((user, _), Account { history, .. })| {
            (user, (history.succeeded + history.failed, history.busy))
        });
        for (user, (answered, busy)) in kept.chain(self.accounts.forgotten.clone()) {
            let usage = users.entry(user).or_default();
            usage.answered += answered;
            usage.busy_nanos = usage.busy_nanos.saturating_add(nanos(busy));
        }
        for job in self.jobs.values().filter(|job| job.is_root && !job.has_moved) {
            users.entry(job.caller.user).or_default().jobs += 1;
        }
        for (key, lane) in &self.lanes {
            let usage = users.entry(lane.root.0).or_default();
            usage.queued += lane.queued();
            usage.running += self.running(*key, lane);
        }
        users.into_iter().map(|(user, usage)| Usage { user: user.to_wire(), ..usage }).collect()
    }

    fn summary(
        &self,
        (user, id): Root,
        account: &Account,
        lanes: &[(LaneKey, &Lane)],
        now: Instant,
    ) -> JobSummary {
        let Account { name, origin, epoch, started, ended, history, .. } = account;
        let is_current =
            |job: &&Job| (job.caller.user, job.id) == (user, id) && job.epoch >= *epoch;
        let streams = self.jobs.values().filter(is_current);
        let (state, end) = match (streams.max_by_key(|job| job.epoch), ended) {
            (Some(job), _) if job.has_moved => (State::Moved, now),
            (Some(job), _) if job.is_silent(now) => (State::Paused, now),
            (None, Some(ended)) => *ended,
            _ => (State::Running, now),
        };
        let mut summary = JobSummary {
            id: id.to_wire(),
            name: name.clone(),
            user: user.to_wire(),
            origin: origin.clone(),
            state: state.into(),
            age_nanos: nanos(now - *started),
            elapsed_nanos: nanos(end - *started),
            succeeded: history.succeeded,
            failed: history.failed,
            expected: (history.succeeded + history.failed).saturating_add(account.bypassing),
            busy_nanos: nanos(history.busy),
            epoch: *epoch,
            ..JobSummary::default()
        };
        for (key, lane) in lanes.iter().filter(|(_, lane)| !self.jobs[&lane.job].has_moved) {
            let (queued, running) = (lane.queued(), self.running(*key, lane));
            summary.queued += queued;
            summary.running += running;
            let left = lane.expected.saturating_sub(lane.answered).max(queued + running);
            summary.expected = summary.expected.saturating_add(left);
        }
        summary
    }

    fn running(&self, key: LaneKey, lane: &Lane) -> u64 {
        lane.holders
            .iter()
            .filter_map(|id| self.hosts[id].holding(key))
            .map(|it| it.len() as u64)
            .sum()
    }

    fn why_queued(&self, lane: &Lane, now: Instant) -> Option<String> {
        lane.queue.front()?;
        let mut hosts = lane.eligible.iter().map(|id| &self.hosts[id]);
        Some(if self.jobs[&lane.job].is_silent(now) {
            "its client is silent; it goes on when that is back".into()
        } else if lane.eligible.is_empty() || self.is_contended(lane) {
            self.stall_reason(lane)
        } else if hosts.all(|host| host.resources_for(&lane.policy) == 0) {
            let resources: Vec<_> = lane.policy.resources.keys().map(String::as_str).collect();
            format!("other tasks hold the {} that it needs", resources.join(" or "))
        } else {
            format!(
                "every host that can take its tasks is busy ({} of {})",
                lane.eligible.len(),
                self.hosts.len()
            )
        })
    }
}

impl Lane {
    fn queued(&self) -> u64 {
        (self.queue.len() + self.doubts.len()) as u64
    }
}

fn nanos(time: Duration) -> u64 {
    time.as_nanos().try_into().unwrap_or(u64::MAX)
}
