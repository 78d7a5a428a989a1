//! The policies that fix each host's share, and send to one host after another.

use super::{LEAD, MAX_TASKS_PER_SLOT, Scheduler};
use crate::placement::{
    Policy, Profile,
    division::{divide, performance_values},
};

impl Scheduler {
    /// A share that does not fit in memory is sent in parts, and the next host has the link between.
    pub(super) fn plan_by_shares(&mut self, now: f64) {
        let mut shares = self.shares.take().unwrap_or_else(|| self.divide_unsent());
        while let Some(place) = (0..shares.len()).find(|place| {
            let (host, worker) = (self.order[*place], &self.workers[self.order[*place]]);
            shares[*place] > 0
                && worker.attempts.len() < MAX_TASKS_PER_SLOT * worker.slots()
                && self.has_memory(host)
        }) {
            // To wait for word of a delivery would leave a gap, so links run at their measured rate.
            let sender_free = self.order.iter().map(|host| self.workers[*host].link_free);
            let sender_free = sender_free.fold(now, f64::max);
            if sender_free > now + 2.0 * LEAD {
                self.wake_at(sender_free - LEAD);
                break;
            }
            shares[place] -= 1;
            self.workers[self.order[place]].link_free = sender_free;
            self.send_next(self.order[place], now);
        }
        self.shares = Some(shares);
    }

    /// In sending order. Tasks that hosts hold count towards their shares.
    fn divide_unsent(&self) -> Vec<usize> {
        let workers = || self.order.iter().map(|host| &self.workers[*host]);
        let profiles: Vec<_> = workers().map(|worker| worker.profile.clone()).collect();
        let values = match self.placement.policy {
            Policy::Equal => vec![1.0; profiles.len()],
            Policy::Cpu => profiles.iter().map(Profile::power).collect(),
            _ => performance_values(&profiles, self.placement.weights),
        };
        let held: usize = workers().map(|worker| worker.attempts.len()).sum();
        let due = divide(self.unsent() + held, &values).into_iter().zip(workers());
        let lack = due.map(|(due, worker)| due.saturating_sub(worker.attempts.len()) as f64);
        divide(self.unsent(), &lack.collect::<Vec<_>>())
    }
}
