//! What a lane tells the next broker, so that hosts can carry on with its tasks.

use std::time::Duration;

use bytes::Bytes;
use jinni_proto::{
    batches,
    tenure::{BROKER_FENCE, CUSTODY},
    v1::{Reclaim, Tasks, to_broker::Frame},
};

use super::{Flow, Submission, Terms};

/// How long hosts take to find a broker that has restarted.
const REGATHERING: Duration = Duration::from_secs(3);

impl Flow {
    /// The broker is gone: every unanswered task goes to the next one, which asks hosts for it.
    pub fn cast_adrift(&mut self) {
        self.is_adrift |= std::mem::take(&mut self.is_open);
        self.allowed.clear();
        for mut receipt in self.released.drain(..) {
            // A task that is running again has a new result to keep.
            receipt.fetched.retain(|id| !self.sent.contains_key(id));
            self.receipts.push(receipt);
        }
        if self.spec.policy.is_guarded() {
            self.doubted = self.sent.keys().copied().collect();
        }
    }

    /// Hands a broker the tasks that hosts may have from the last one.
    pub(super) fn reclaim(&self, terms: Terms, send: &mut impl FnMut(Frame)) {
        let (lane, policy) = (self.lane, &self.spec.policy);
        let unanswered = self.sent.values().filter(|task| !self.fetching.contains(&task.id));
        batches(unanswered.map(Submission::to_wire))
            .for_each(|tasks| send(Frame::Tasks(Tasks { lane, tasks, doubted: true })));
        let wait = match policy.is_guarded() {
            true => BROKER_FENCE.max(CUSTODY).saturating_sub(terms.since_parting),
            false => Duration::ZERO,
        };
        let wait = if terms.lacks_hosts { wait.max(REGATHERING) } else { wait };
        let heard = self.heard.iter().map(|(host, serial)| (host, *serial));
        send(Frame::Reclaim(Reclaim::new(lane, wait, heard, self.followed.iter())));
    }

    pub(super) fn note_serial(&mut self, host: &Bytes, serial: u64) {
        match self.heard.get_mut(host) {
            _ if serial == 0 => {}
            Some(heard) => *heard = serial,
            // A slice would keep its whole receive buffer alive.
            None => _ = self.heard.insert(Bytes::copy_from_slice(host), serial),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn plain_tasks_wait_for_hosts_only_on_a_broker_that_has_yet_to_find_them_again() {
        for (lacks_hosts, wait) in [(false, Duration::ZERO), (true, REGATHERING)] {
            let terms = Terms { movable_slots: Some(1), since_parting: CUSTODY, lacks_hosts };
            let mut frames = Vec::new();
            Flow::new(0, Arc::default(), Arc::default()).reclaim(terms, &mut |it| frames.push(it));
            let reclaim = Reclaim { wait_nanos: wait.as_nanos() as u64, ..Reclaim::default() };
            assert_eq!(frames, [Frame::Reclaim(reclaim)]);
        }
    }
}
