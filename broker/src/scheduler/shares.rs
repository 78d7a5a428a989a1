//! Whose turn it is: by priority, then the user with the least on hosts, then that user's job with
//! the least. A job's own lanes keep their order.

use std::{cmp::Reverse, collections::BinaryHeap, time::Instant};

use rustc_hash::FxHashSet;

use super::{HORIZON, LaneKey, Scheduler, lane::Lane, placement::Claim};

/// How a lane's turn ended.
#[derive(PartialEq)]
enum Turn {
    Missed,
    /// It has sent all that it could.
    Ended,
    /// It has sent all that it was allowed to.
    Cut,
}

impl Scheduler {
    /// Gives lanes turns until none can send more.
    pub(super) fn place_all(&mut self, now: Instant) {
        let (mut claims, mut done) = (Vec::new(), FxHashSet::default());
        'turns: while self.has_room() {
            let waiting: Vec<_> = self.turns.iter().filter(|key| !done.contains(key)).collect();
            let root = |key: &LaneKey| self.lanes[key].root;
            if waiting.windows(2).all(|pair| root(&pair[0]) == root(&pair[1])) {
                for key in waiting {
                    self.take_turn(key, usize::MAX, &mut claims, now);
                }
                return;
            }
            let need = |(place, key): (usize, LaneKey)| {
                let Lane { policy, root, .. } = &self.lanes[&key];
                (policy.rank().between_jobs(), Reverse((self.accounts.shares(*root), place)))
            };
            let mut needs: BinaryHeap<_> = waiting.iter().copied().enumerate().map(need).collect();
            while let Some((_, Reverse((_, place)))) = needs.pop() {
                let key = waiting[place];
                let turn =
                    self.take_turn(key, self.portion(key, needs.len() + 1), &mut claims, now);
                if turn != Turn::Cut {
                    done.insert(key);
                }
                // The shares have changed, and with them the order.
                if turn != Turn::Missed {
                    continue 'turns;
                }
            }
            return;
        }
    }

    /// Whether any lane that waits could be served.
    fn has_room(&self) -> bool {
        self.turns.get(0).is_some_and(|(rank, _)| self.hosts.with_room(rank).next().is_some())
    }

    /// How many tasks a lane may send in one turn, if this many lanes want the free slots. A host
    /// that has just joined would otherwise go whole to one job, for as long as its tasks take.
    fn portion(&self, key: LaneKey, rivals: usize) -> usize {
        let lane = &self.lanes[&key];
        let width = lane.policy.width(self.hosts.slots() / self.hosts.len());
        // Slots are divided among users, and again among each user's jobs.
        let tasks = (self.hosts.free_slots() / rivals.pow(2) / width).max(1);
        tasks * HORIZON.div_duration_f64(lane.cost()).ceil() as usize
    }

    /// A lane that is served goes behind its equals, so that none starves.
    fn take_turn(
        &mut self,
        key: LaneKey,
        most: usize,
        claims: &mut Vec<Claim>,
        now: Instant,
    ) -> Turn {
        let Lane { policy, job, root, .. } = &self.lanes[&key];
        let (rank, root, job) = (policy.rank(), *root, &self.jobs[job]);
        let is_held = job.is_silent(now) || (policy.command && !job.has_leave(now));
        if is_held || self.hosts.with_room(rank).next().is_none() {
            return Turn::Missed;
        }
        let sent = self.place(key, claims, most, now);
        if sent == 0 {
            claims.extend(self.claims(key));
            return Turn::Missed;
        }
        self.accounts.note_turn(root);
        self.turns.retain(|other| other != key);
        if !self.lanes[&key].queue.is_empty() {
            self.turns.push_back(rank, key);
        }
        if sent == most { Turn::Cut } else { Turn::Ended }
    }
}
