//! The policy that decides task by task, from a forecast for every host.

use std::collections::VecDeque;

use super::{
    Assignment, HostId, MAX_TASKS_PER_SLOT, Scheduler,
    outlook::Outlook,
    worker::{Attempt, Stages},
};
use crate::placement::Order;

/// Each host is kept this many seconds of work ahead, to cover round trips and a busy client.
const HORIZON: f64 = 0.020;
/// Until something has run, a task is taken to compute for this many times its transfer, at best.
const FIRST_GUESS: f64 = 2.0;
/// Or for this many times as long as it has run. Too low a guess would queue tasks while slots idle.
const FIRST_STRETCH: f64 = 16.0;
/// A second host must promise a result sooner by this part of its own time for the task.
const WORTHWHILE: f64 = 0.1;
/// While a host idles, the others are looked at this often in the time of its one task.
const REVIEWS: f64 = 16.0;
/// The shortest wait before looking again.
const GLANCE: f64 = 0.005;

impl Scheduler {
    pub(super) fn plan_adaptively(&mut self, now: f64) {
        self.uplink.advance(now);
        let work = self.demand.work.get().unwrap_or_else(|| self.guess_work(now));
        let mut outlooks: Vec<_> =
            (0..self.workers.len()).map(|host| self.outlook(host, work, now)).collect();
        let mut takers = self.order.clone();
        let is_bulky = takers.iter().any(|host| self.workers[*host].is_slow_to_reach(&self.demand));
        // Hosts then compete for the sender's link, and a wide one is no use with its slots full.
        if is_bulky && self.placement.order == Order::Widest {
            takers
                .sort_by(|a, b| outlooks[*a].next_finish().total_cmp(&outlooks[*b].next_finish()));
        }
        // Round by round, so that every host has something to do before any has a second task.
        let mut turns = VecDeque::from(takers);
        while let Some(host) = turns.pop_front() {
            if self.offer(host, &mut outlooks, work, now) {
                // What else fits on the link depends on this task's size, and on when it sets out.
                if self.workers[host].is_slow_to_reach(&self.demand) {
                    return;
                }
                turns.push_back(host);
            }
        }
    }

    /// Gives a host a task if it has room and that would help. Returns whether it did.
    fn offer(&mut self, host: usize, outlooks: &mut [Outlook], work: f64, now: f64) -> bool {
        if !self.has_room(host, &outlooks[host], now) {
            return false;
        }
        if self.is_needed(host, outlooks, now) {
            self.send_next(host, now);
        } else if let Some((from, place)) = self.laggard(host, outlooks, now) {
            self.take_over(from, place, host, now);
            outlooks[from] = self.outlook(from, work, now);
        } else {
            if self.unfinished > 0 && self.workers.len() > 1 {
                let stages = outlooks[host].stages;
                self.wake_at(now + (stages.interval(1) / REVIEWS).max(GLANCE));
            }
            return false;
        }
        outlooks[host].extend(now);
        true
    }

    fn outlook(&self, host: usize, work: f64, now: f64) -> Outlook {
        let worker = &self.workers[host];
        let promised = worker.stages(&self.demand, work);
        let compute = worker.pace.unwrap_or(promised.compute);
        Outlook::new(worker, Stages { compute, ..promised }, now)
    }

    /// A task's work, before any result.
    fn guess_work(&self, now: f64) -> f64 {
        let (mut quickest, mut fastest, mut seen) = (f64::MAX, 0.0_f64, 0.0_f64);
        for worker in &self.workers {
            let speed = worker.profile.slot_speed();
            let upload = worker.stages(&self.demand, 0.0).upload;
            quickest = quickest.min(upload);
            fastest = fastest.max(speed);
            let started = worker.attempts.front().and_then(|attempt| attempt.started);
            seen = seen.max(started.map_or(0.0, |started| (now - started) * speed));
        }
        ((FIRST_GUESS * quickest).max(HORIZON) * fastest).max(FIRST_STRETCH * seen)
    }

    /// A host holds what keeps its link and its slots busy, and no more.
    fn has_room(&mut self, host: usize, outlook: &Outlook, now: f64) -> bool {
        let (worker, stages) = (&self.workers[host], outlook.stages);
        let (held, slots) = (worker.load(), worker.slots());
        let ahead = ((stages.upload + stages.download + HORIZON) / stages.interval(slots)).ceil();
        // A task that may not run twice cannot be moved, so only short ones are queued.
        let ahead = match self.may_repeat {
            true => (ahead as usize).max(slots),
            false => worker.pace.map_or(0, |pace| (HORIZON / pace) as usize * slots),
        };
        if held >= slots + ahead.min(slots * MAX_TASKS_PER_SLOT) || !self.has_memory(host) {
            return false;
        }
        if !worker.is_slow_to_reach(&self.demand) {
            return true;
        }
        let wait = self.uplink.busy_until(HostId(host), self.unsent(), now);
        wait.inspect(|until| self.wake_at(*until)).is_none()
    }

    /// Whether an unsent task would be done here before the other hosts could do them all.
    fn is_needed(&self, host: usize, outlooks: &[Outlook], now: f64) -> bool {
        let (finish, unsent) = (outlooks[host].next_finish(), self.unsent() as f64);
        let others = || self.order.iter().filter(|it| **it != host).map(|it| &outlooks[*it]);
        others().map(|other| other.capacity_at_most(finish, now)).sum::<f64>() < unsent
            || others().map(|other| other.capacity(finish)).sum::<f64>() < unsent
    }

    /// The task that is expected last of all, if `host` could answer it sooner: its host, and its
    /// place there.
    fn laggard(&self, host: usize, outlooks: &[Outlook], now: f64) -> Option<(usize, usize)> {
        let finish = outlooks[host].next_finish();
        let sooner = |other: &usize| outlooks[*other].next_finish() < finish;
        if !self.may_repeat || self.unsent() > 0 || self.order.iter().any(sooner) {
            return None;
        }
        let last_of = |from: usize| {
            // A copy of a task that is still on its way would only add to the crowd that delays it.
            let is_free = |it: &Attempt| {
                let is_travelling =
                    self.uplink.carries(Assignment { task: it.task, host: HostId(from) });
                it.twin.is_none() && !it.is_last && it.origin != Some(host) && !is_travelling
            };
            let place = self.workers[from].attempts.iter().rposition(is_free)?;
            Some((outlooks[from].finishes[place], from, place))
        };
        let others = (0..self.workers.len()).filter(|from| *from != host).filter_map(last_of);
        let (latest, from, place) = others.max_by(|a, b| a.0.total_cmp(&b.0))?;
        (latest - finish > (WORTHWHILE * (finish - now)).max(HORIZON)).then_some((from, place))
    }

    /// A task that waits for a slot is moved. One that has a slot carries on, and the first wins.
    fn take_over(&mut self, from: usize, place: usize, host: usize, now: f64) {
        let slots = self.workers[from].slots();
        let original = &mut self.workers[from].attempts[place];
        let mut copy = Attempt::new(original.task, Some(from), now);
        if original.started.is_none() && original.origin.is_none() && place >= slots {
            self.cancel(copy.task, from);
            self.moved += 1;
        } else {
            (original.twin, copy.twin) = (Some(host), Some(from));
            self.rerun += 1;
        }
        self.send(copy, host);
    }
}
