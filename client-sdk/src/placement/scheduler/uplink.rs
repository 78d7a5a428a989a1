//! The sender's own link, which all tasks share: what is on it, and whether it has room for more.
//!
//! Tasks that crowd it all arrive late, and so their results come late too. No probe of one host
//! shows how wide it is, so that is learnt from the job's own transfers. Times here are seconds,
//! sizes megabits, and rates Mbit/s.

use jinni_proto::limits::INLINE_BYTES;

use super::{Assignment, HostId, LEAD};

/// What is assumed of a transfer whose delivery will be heard of.
const CONFIRMED: Caution = Caution { patience: 4.0, headroom: 1.2 };
/// A start is a late and vague sign of delivery, so only a large surplus shows a wider link.
const UNCONFIRMED: Caution = Caution { patience: 1.25, headroom: 3.0 };
/// A rate this many times the best so far shows that the link was not full.
const RISE: f64 = 1.15;
/// A rate below this part of the load shows a full link, and draws the estimate this far towards
/// it. Otherwise the estimate would only gather the errors of the highest readings.
const CROWDED: f64 = 0.8;
const FALL: f64 = 0.1;
/// The load that brought a rise stays allowed, less the overshoot of the last task let in.
const KEPT_LOAD: f64 = 0.9;
/// After a rise, and then at intervals, more load is tried for a few arrivals.
const TRIAL_LOAD: f64 = 1.75;
const TRIAL_ARRIVALS: usize = 4;
const TRIAL_INTERVAL: usize = 32;
/// A trial that fails delays the job by about one task, which fewer than this cannot afford.
const TRIAL_TASKS: usize = 21;

#[derive(Clone, Copy, Debug)]
struct Caution {
    /// After this many times its size should have crossed, it is forgotten.
    patience: f64,
    /// How many times the known rate the hosts' links in use may add up to.
    headroom: f64,
}

#[derive(Debug, Default)]
pub(super) struct Uplink {
    /// About the most that it has carried.
    mbit: f64,
    /// The load at the latest rise. A load is the sum of the hosts' links that are in use.
    proven_load: f64,
    /// How many tasks have arrived since that rise; `None` before the first.
    arrivals: Option<usize>,
    /// The time up to which the transfers have been followed.
    clock: f64,
    transfers: Vec<Transfer>,
}

/// A task on its way. Its progress is reckoned, not seen.
#[derive(Debug)]
struct Transfer {
    assignment: Assignment,
    size: f64,
    link: f64,
    sent: f64,
    caution: Caution,
    /// Its part of its host's link, and what the sender's leaves of that.
    ceiling: f64,
    rate: f64,
    /// Since it was sent: what it has moved, what all have, and what the hosts' links could have.
    crossed: f64,
    carried: f64,
    offered: f64,
}

impl Transfer {
    /// How long until the next task should set out, to follow this one with no gap.
    fn handover(&self) -> Option<f64> {
        // Waking for less would only spin.
        Some((self.size - self.crossed) / self.rate - LEAD).filter(|wait| *wait > LEAD / 4.0)
    }

    fn patience_left(&self) -> f64 {
        (self.caution.patience * self.size - self.crossed) / self.rate
    }
}

impl Uplink {
    /// Some path from the sender is this wide.
    pub fn at_least(&mut self, mbit: f64) {
        self.mbit = self.mbit.max(mbit);
    }

    pub fn on_sent(&mut self, assignment: Assignment, bytes: usize, link: f64, now: f64) {
        self.advance(now);
        self.at_least(link);
        let (size, sent) = (bytes as f64 * 8e-6, now);
        let caution = if bytes > INLINE_BYTES { CONFIRMED } else { UNCONFIRMED };
        let (ceiling, rate, crossed, carried, offered) = Default::default();
        self.transfers.push(Transfer {
            assignment,
            size,
            link,
            sent,
            caution,
            ceiling,
            rate,
            crossed,
            carried,
            offered,
        });
        self.share();
    }

    /// A task is on its host. If that is sooner than reckoned, so were those beside it.
    pub fn on_arrived(&mut self, assignment: Assignment, now: f64) {
        self.advance(now);
        let Some(place) = self.transfers.iter().position(|it| it.assignment == assignment) else {
            return;
        };
        let Transfer { size, sent, crossed, carried, offered, .. } = self.transfers.remove(place);
        if crossed > 0.0 {
            let load = offered / (now - sent);
            let rate = (carried * size / crossed / (now - sent)).min(load);
            *self.arrivals.get_or_insert(0) += 1;
            if rate > RISE * self.mbit {
                (self.proven_load, self.arrivals) = (load, Some(0));
            }
            if rate < CROWDED * load {
                self.mbit += FALL * (rate - self.mbit);
            }
            self.at_least(rate);
        }
        self.share();
    }

    /// When to ask again, if a task for this host would only slow those under way.
    pub fn busy_until(&mut self, host: HostId, unsent: usize, now: f64) -> Option<f64> {
        self.advance(now);
        let busy = || self.transfers.iter().filter(|it| it.handover().is_some());
        let headroom = busy().map(|it| it.caution.headroom).fold(0.0, f64::max);
        let is_trial = unsent >= TRIAL_TASKS
            && self.arrivals.is_some_and(|count| count % TRIAL_INTERVAL < TRIAL_ARRIVALS);
        let allowed = (headroom * self.mbit).max(KEPT_LOAD * self.proven_load)
            * if is_trial { TRIAL_LOAD } else { 1.0 };
        let is_busy = busy().map(|it| it.link).sum::<f64>() >= allowed
            || busy().any(|it| it.assignment.host == host);
        let wait = busy().filter_map(Transfer::handover).reduce(f64::min);
        wait.filter(|_| is_busy).map(|wait| now + wait)
    }

    /// Whether a task is on its way, and not yet long overdue.
    pub fn carries(&self, assignment: Assignment) -> bool {
        self.transfers.iter().any(|it| it.assignment == assignment)
    }

    pub fn advance(&mut self, now: f64) {
        while self.clock < now {
            let whole = now - self.clock;
            let step = self.transfers.iter().map(Transfer::patience_left).fold(whole, f64::min);
            let carried: f64 = self.transfers.iter().map(|it| it.rate).sum();
            let offered: f64 = self.transfers.iter().map(|it| it.ceiling).sum();
            self.transfers.retain(|it| it.patience_left() > step);
            for transfer in &mut self.transfers {
                transfer.crossed += step * transfer.rate;
                transfer.carried += step * carried;
                transfer.offered += step * offered;
            }
            self.clock = if step < whole { self.clock + step } else { now };
            self.share();
        }
    }

    /// As TCP does: equally, but those that their hosts' links hold back leave more for the rest.
    fn share(&mut self) {
        self.transfers.sort_by_key(|it| it.assignment.host);
        for crowd in self.transfers.chunk_by_mut(|a, b| a.assignment.host == b.assignment.host) {
            let count = crowd.len() as f64;
            crowd.iter_mut().for_each(|it| it.ceiling = it.link / count);
        }
        self.transfers.sort_by(|a, b| a.ceiling.total_cmp(&b.ceiling));
        let (mut spare, count) = (self.mbit, self.transfers.len());
        for (served, transfer) in self.transfers.iter_mut().enumerate() {
            transfer.rate = transfer.ceiling.min(spare / (count - served) as f64);
            spare -= transfer.rate;
        }
    }
}
