//! Finds the hosts that fail a lane's tasks while others do not. Such a host fails fast, and would
//! otherwise take and spoil most of the job.

use std::time::{Duration, Instant};

use jinni_proto::ServiceId;
use rustc_hash::{FxHashMap, FxHashSet};

const LEAST_STREAK: u64 = 4;
/// A streak this unlikely, at the rate at which other hosts fail, is the host's fault.
const CHANCE: f64 = 1e-3;
/// Each time that a host is set aside again, it is for twice as long.
const FIRST_REST: Duration = Duration::from_secs(1);
const LONGEST_REST: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Conduct {
    /// Only hosts that have failed a task are here.
    records: FxHashMap<ServiceId, Record>,
    succeeded: u64,
    failed: u64,
    /// Why, and until when.
    aside: FxHashMap<ServiceId, (String, Instant)>,
}

#[derive(Default)]
struct Record {
    failed: u64,
    /// Its successes since its first failure.
    succeeded: u64,
    streak: u64,
    rest: Duration,
    is_announced: bool,
}

/// How sure it is that a host is at fault.
#[derive(PartialEq)]
pub(super) enum Verdict {
    /// Others have yet to finish a task.
    Suspect(u64),
    Guilty(u64),
}

impl Conduct {
    /// Notes a batch, whose last `streak` tasks failed. `holders` are the hosts with the lane's tasks.
    pub fn judge(
        &mut self,
        id: ServiceId,
        [succeeded, failed]: [u64; 2],
        streak: u64,
        holders: &FxHashSet<ServiceId>,
    ) -> Option<Verdict> {
        self.succeeded += succeeded;
        self.failed += failed;
        if failed == 0 && self.records.is_empty() {
            return None;
        }
        let record = self.records.entry(id).or_default();
        record.succeeded += succeeded;
        record.failed += failed;
        record.streak = streak + if succeeded == 0 { record.streak } else { 0 };
        if succeeded > 0 {
            record.rest = Duration::ZERO;
            self.aside.remove(&id);
        }
        let Record { streak, .. } = *record;
        let (good, bad) = (self.succeeded - record.succeeded, self.failed - record.failed);
        let rate = (bad + 1) as f64 / (good + bad + 2) as f64;
        let is_sound = |other: &ServiceId| {
            *other != id && self.records.get(other).is_none_or(|it| it.streak == 0)
        };
        let is_at_fault = streak >= LEAST_STREAK
            && rate.powf(streak as f64) < CHANCE
            && holders.iter().any(is_sound);
        is_at_fault.then_some(if good > 0 {
            Verdict::Guilty(streak)
        } else {
            Verdict::Suspect(streak)
        })
    }

    /// Whether the client has yet to be told of this host, as it now will be.
    pub fn announce(&mut self, id: ServiceId) -> bool {
        !std::mem::replace(&mut self.records.entry(id).or_default().is_announced, true)
    }

    pub fn set_aside(&mut self, id: ServiceId, reason: String, now: Instant) {
        let rest = &mut self.records.entry(id).or_default().rest;
        self.aside.entry(id).or_insert_with(|| {
            *rest = (*rest * 2).clamp(FIRST_REST, LONGEST_REST);
            (reason, now + *rest)
        });
    }

    /// Whether a host is set aside, and some other of `eligible` is not.
    pub fn shuns(&self, id: ServiceId, eligible: &FxHashSet<ServiceId>) -> bool {
        self.is_aside(id) && eligible.iter().any(|other| !self.is_aside(*other))
    }

    pub fn is_aside(&self, id: ServiceId) -> bool {
        !self.aside.is_empty() && self.aside.contains_key(&id)
    }

    /// Whether its last task failed, so that it gets no more at once than it can start.
    pub fn is_on_probation(&self, id: ServiceId) -> bool {
        !self.records.is_empty() && self.records.get(&id).is_some_and(|it| !it.rest.is_zero())
    }

    pub fn reasons(&self) -> impl Iterator<Item = (ServiceId, &str)> {
        self.aside.iter().map(|(id, (reason, _))| (*id, &**reason))
    }

    pub fn review(&mut self, now: Instant) {
        self.aside.retain(|_, (_, until)| now < *until);
    }
}
