//! What a journal's entries add up to. Its size goes with the tasks that are out, not with the job.

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use jinni_proto::v1::{
    FailedTask, HostRef, HostShare, JobPlan, JournalEntry, Policy, Reclaim, Rerun, Results,
    journal_entry::Entry, rerun::Charge,
};
use rustc_hash::FxHashMap;

use super::journal::{Fault, Reader};
use crate::scheduler::shorten;

const FAILURES: usize = 50;

#[derive(Default)]
pub(super) struct Ledger {
    policy: Policy,
    pub tasks: u64,
    pub epoch: u64,
    pub released: u64,
    /// The released tasks that have no outcome.
    pub open: FxHashMap<u64, Charges>,
    pub succeeded: u64,
    pub failed: u64,
    pub busy_nanos: u64,
    /// The latest.
    pub failures: Vec<FailedTask>,
    /// The host of each open attempt whose start is recorded.
    followed: FxHashMap<u64, Bytes>,
    /// By host id.
    hosts: BTreeMap<Bytes, HostRecord>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Charges {
    pub retries: u32,
    pub losses: u8,
    /// How many bytes of its output are recorded.
    pub printed: u64,
}

#[derive(Default)]
struct HostRecord {
    serial: u64,
    share: HostShare,
}

impl Ledger {
    pub fn new(plan: &JobPlan) -> Self {
        Self {
            policy: plan.policy.clone().unwrap_or_default(),
            tasks: plan.tasks,
            ..<_>::default()
        }
    }

    /// Takes in a journal, as far as it is good.
    pub fn replay(&mut self, journal: &mut Reader) -> Result<(), Fault> {
        while let Some(JournalEntry { entry }) = journal.next_untorn()? {
            entry.iter().for_each(|entry| self.apply(entry));
        }
        Ok(())
    }

    pub fn apply(&mut self, entry: &Entry) {
        match entry {
            Entry::Epoch(epoch) => self.epoch = *epoch,
            Entry::Released(released) => {
                let ids = self.released..self.tasks.min(*released).max(self.released);
                self.released = ids.end;
                self.open.extend(ids.map(|id| (id, Charges::default())));
            }
            Entry::Results(results) => self.count(results),
            Entry::Output(output) => {
                self.open.entry(output.task).and_modify(|it| it.printed += output.cost() as u64);
                self.hear(output.host.as_deref(), output.serial);
                let is_followed = output.first && self.policy.listened;
                if let Some(host) = output.host.as_ref().filter(|_| is_followed) {
                    self.followed.insert(output.task, Bytes::copy_from_slice(&host.id));
                }
            }
            Entry::Rerun(rerun) => self.charge(rerun),
            Entry::Plan(_) | Entry::Tasks(_) | Entry::Ending(_) => {}
        }
    }

    pub fn is_finished(&self) -> bool {
        self.released == self.tasks && self.open.is_empty()
    }

    pub fn reclaim(&self, lane: u64, wait: Duration) -> Reclaim {
        let heard = self.hosts.iter().map(|(id, host)| (id, host.serial));
        Reclaim::new(lane, wait, heard, self.followed.iter())
    }

    pub fn shares(&self) -> Vec<HostShare> {
        let mut shares = Vec::from_iter(self.hosts.values().map(|host| host.share.clone()));
        shares.sort_by(|one, other| one.host.cmp(&other.host));
        shares
    }

    fn count(&mut self, results: &Results) {
        let (mut succeeded, mut failed) = (0, 0);
        for outcome in results.outcomes.iter().filter(|it| self.open.remove(&it.id).is_some()) {
            if !self.followed.is_empty() {
                self.followed.remove(&outcome.id);
            }
            let Some(complaint) = outcome.complaint(&self.policy) else {
                succeeded += 1;
                continue;
            };
            failed += 1;
            let named = results.host.as_ref().map(|host| &host.name);
            let host = named.or(outcome.failure.as_ref().map(|it| &it.host)).cloned();
            self.failures.drain(..self.failures.len().saturating_sub(FAILURES - 1));
            let (host, message) = (host.unwrap_or_default(), shorten(&complaint));
            self.failures.push(FailedTask { task: outcome.id, host, message });
        }
        (self.succeeded, self.failed) = (self.succeeded + succeeded, self.failed + failed);
        self.busy_nanos = self.busy_nanos.saturating_add(results.busy_nanos);
        if let Some(share) = self.hear(results.host.as_deref(), results.serial) {
            (share.succeeded, share.failed) = (share.succeeded + succeeded, share.failed + failed);
        }
    }

    fn charge(&mut self, rerun: &Rerun) {
        for id in &rerun.ids {
            self.followed.remove(id);
            match (self.open.get_mut(id), rerun.charge()) {
                (Some(it), Charge::Failure) => it.retries = it.retries.saturating_add(1),
                (Some(it), Charge::Loss) => it.losses = it.losses.saturating_add(1),
                _ => {}
            }
        }
    }

    fn hear(&mut self, host: Option<&HostRef>, serial: u64) -> Option<&mut HostShare> {
        let HostRef { id, name, .. } = host?;
        if !self.hosts.contains_key(id) {
            let share = HostShare { host: name.clone(), ..HostShare::default() };
            // A slice would keep its whole buffer alive.
            self.hosts.insert(Bytes::copy_from_slice(id), HostRecord { serial, share });
        }
        let record = self.hosts.get_mut(id)?;
        record.serial = if serial == 0 { record.serial } else { serial };
        Some(&mut record.share)
    }
}
