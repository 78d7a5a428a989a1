//! Tells clients why work cannot be placed.

use std::time::{Duration, Instant};

use jinni_proto::v1::{Stalled, from_broker};

use super::{
    Action, Scheduler, contention,
    host::{Host, Objection},
    lane::{Lane, Stall},
};

/// Long enough for a grid that is just starting to find its hosts.
const STALL_NOTICE: Duration = Duration::from_secs(1);
const MAX_HOSTS_EXPLAINED: usize = 50;
const CONTENDED: &str = "parents that wait for their children hold the resources that those children \
    need; they start when such a parent ends";

impl Scheduler {
    pub(super) fn explain_stalls(&mut self, now: Instant) {
        let hosts = Some(self.hosts.len() + self.unreachable.len());
        // A parent that is getting on looks stuck between two of its children.
        let since = |key| self.suspect.filter(|it| it.0 == key).unwrap_or((key, now));
        self.suspect = self.deadlock_victim().map(since);
        let victim = self.suspect.filter(|it| now - it.1 >= STALL_NOTICE).map(|it| it.0);
        for key in self.turns.iter() {
            let contended = self.is_contended(&self.lanes[&key]);
            let Some(lane) = self.lanes.get_mut(&key) else { continue };
            if !lane.eligible.is_empty() && !contended {
                lane.stall = None;
                continue;
            }
            let stall = lane.stall.get_or_insert(Stall { since: now, explained_for: None });
            if now - stall.since < STALL_NOTICE {
                continue;
            } else if victim == Some(key) {
                lane.stall = None;
                let (reason, lane, job) = (contention::verdict(lane), lane.number, lane.job);
                let stalled = Stalled { lane, reason, deadlocked: true, contended };
                self.actions.push(Action::ToClient(job, from_broker::Frame::Stalled(stalled)));
                continue;
            } else if std::mem::replace(&mut stall.explained_for, hosts) == hosts {
                continue;
            }
            let lane = &self.lanes[&key];
            let mut objections =
                self.hosts.iter().map(|it| it.objection(lane, &self.jobs[&lane.job]));
            let deadlocked =
                !contended && objections.any(|it| matches!(it, Some(Objection::Ancestors(_))));
            let reason = self.stall_reason(lane);
            let stalled = Stalled { lane: lane.number, reason, deadlocked, contended };
            self.actions.push(Action::ToClient(lane.job, from_broker::Frame::Stalled(stalled)));
        }
    }

    pub(super) fn stall_reason(&self, lane: &Lane) -> String {
        if self.is_contended(lane) {
            return CONTENDED.into();
        }
        let job = &self.jobs[&lane.job];
        let objection =
            |host: &Host| Some(format!("{}: {}", host.item.name(), host.objection(lane, job)?));
        let mut lines: Vec<_> = self.hosts.iter().filter_map(objection).collect();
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
