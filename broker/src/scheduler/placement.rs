//! Deals queued tasks out to hosts: free slots first, best host first, and then short queues.

use std::time::{Duration, Instant};

use jinni_proto::{
    ServiceId, batches,
    v1::{AdmitLane, Tasks, to_host::Frame},
};

use super::{Action, LaneKey, Scheduler, host::Host};

/// What one host could take of one lane, and how much of that it gets.
struct Offer<'a> {
    host: &'a Host,
    is_warm: bool,
    room: usize,
    count: usize,
}

impl Scheduler {
    /// Gives each lane a turn. One that is served goes to the back, so that none starves.
    pub(super) fn place_all(&mut self, now: Instant) {
        let has_room = |host: &Host| !host.headroom().is_zero();
        let mut served = Vec::new();
        let mut index = 0;
        while let Some(&key) = self.turns.get(index)
            && self.hosts.values().any(has_room)
        {
            let shares = self.plan(key);
            if shares.is_empty() {
                index += 1;
                continue;
            }
            for (host, count) in shares {
                self.send(key, host, count, now);
            }
            self.turns.remove(index);
            served.extend((!self.lanes[&key].queue.is_empty()).then_some(key));
        }
        self.turns.extend(served);
    }

    fn plan(&self, key: LaneKey) -> Vec<(ServiceId, usize)> {
        let lane = &self.lanes[&key];
        let job = &self.jobs[&lane.job];
        let cost = lane.cost();
        let offer = |id| {
            let host = &self.hosts[id];
            let room = room(host, key, cost);
            (room > 0).then(|| Offer { host, is_warm: host.is_warm(key, job), room, count: 0 })
        };
        let mut offers: Vec<_> = lane.eligible.iter().filter_map(offer).collect();
        let mut left = lane.queue.len();

        let merit = |offer: &Offer<'_>| offer.host.merit(offer.count, offer.is_warm);
        while left > 0
            && let Some(best) = offers
                .iter_mut()
                .filter(|offer| offer.count < offer.room.min(offer.host.free_slots()))
                .max_by(|a, b| merit(a).total_cmp(&merit(b)))
        {
            best.count += 1;
            left -= 1;
        }

        // The rest are shared in proportion to room, the roomiest host first.
        offers.sort_unstable_by_key(|offer| std::cmp::Reverse(offer.room - offer.count));
        let mut spare: usize = offers.iter().map(|offer| offer.room - offer.count).sum();
        for offer in offers.iter_mut().take_while(|offer| offer.count < offer.room) {
            let room = offer.room - offer.count;
            let share = (left * room).div_ceil(spare).min(room);
            offer.count += share;
            left -= share;
            spare -= room;
        }
        offers.iter().filter(|it| it.count > 0).map(|it| (it.host.item.id, it.count)).collect()
    }

    fn send(&mut self, key: LaneKey, id: ServiceId, count: usize, now: Instant) {
        let (Some(lane), Some(host)) = (self.lanes.get_mut(&key), self.hosts.get_mut(&id)) else {
            return;
        };
        if host.holding(key).is_none() {
            host.open(key, now);
            let job = &self.jobs[&lane.job];
            let (user, program) = (job.user.to_wire(), Some(job.program.clone()));
            let admit = Frame::Admit(AdmitLane { lane: key.0, user, program });
            self.actions.push(Action::ToHost(id, admit));
        }
        lane.stall = None;
        host.change(key, |holding| {
            holding.cost = lane.cost();
            if holding.tasks.is_empty() {
                holding.last_progress = now;
            }
            let tasks = lane.queue.drain(..count).map(|queued| {
                let task = queued.task.clone();
                holding.tasks.insert(task.id, queued);
                task
            });
            let frame = |tasks| Action::ToHost(id, Frame::Tasks(Tasks { lane: key.0, tasks }));
            self.actions.extend(batches(tasks).map(frame));
        });
    }
}

/// How many more of a lane's tasks a host may be sent.
fn room(host: &Host, key: LaneKey, cost: Duration) -> usize {
    let fit = host.headroom().as_nanos().div_ceil(cost.as_nanos()) as usize;
    match host.holding(key) {
        Some(holding) if holding.paused => 0,
        Some(holding) if holding.proven => fit,
        // Its program may be a long time coming, or may not start.
        holding => fit.min(host.slots.saturating_sub(holding.map_or(0, |it| it.tasks.len()))),
    }
}
