//! Deals queued tasks out to hosts: free slots first, best host first, and then short queues.

use std::time::Instant;

use jinni_proto::{
    ServiceId, batches,
    v1::{AdmitLane, Policy, Tasks, to_host::Frame},
};

use super::{Action, LaneKey, Scheduler, holding::Holding, host::Host, lane::Lane};

/// What one host could take of one lane, and how much of that it gets.
struct Offer<'a> {
    host: &'a Host,
    is_warm: bool,
    is_suspect: bool,
    /// How many tasks could start at once, and how many may be sent.
    vacancies: usize,
    room: usize,
    count: usize,
}

impl Scheduler {
    /// Gives each lane a turn. One that is served goes to the back, so that none starves.
    pub(super) fn place_all(&mut self, now: Instant) {
        let mut served = Vec::new();
        let mut index = 0;
        while let Some((rank, key)) = self.turns.get(index)
            && self.hosts.values().any(|host| !host.headroom(rank).is_zero())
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
            served.extend((!self.lanes[&key].queue.is_empty()).then_some((rank, key)));
        }
        served.into_iter().for_each(|(rank, key)| self.turns.push_back(rank, key));
    }

    fn plan(&self, key: LaneKey) -> Vec<(ServiceId, usize)> {
        let lane = &self.lanes[&key];
        let job = &self.jobs[&lane.job];
        let offer = |id| {
            let host = &self.hosts[id];
            let room = room(host, key, lane);
            (room > 0).then(|| Offer {
                host,
                is_warm: host.is_warm(key, job),
                is_suspect: host.holding(key).is_some_and(|holding| holding.is_suspect),
                vacancies: host.vacancies(&lane.policy).min(room),
                room,
                count: 0,
            })
        };
        let mut offers: Vec<_> = lane.eligible.iter().filter_map(offer).collect();
        let mut left = lane.queue.len();

        let merit =
            |offer: &Offer<'_>| offer.host.merit(offer.count * lane.policy.width(), offer.is_warm);
        while left > 0
            && let Some(best) = offers
                .iter_mut()
                .filter(|offer| offer.count < offer.vacancies)
                .max_by(|a, b| b.is_suspect.cmp(&a.is_suspect).then(merit(a).total_cmp(&merit(b))))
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
            host.open(key, lane.policy.clone(), now);
            let job = &self.jobs[&lane.job];
            let admit = Frame::Admit(AdmitLane {
                lane: key.0,
                user: job.user.to_wire(),
                program: Some(job.program.clone()),
                policy: Some(Policy::clone(&lane.policy).into()),
                grid_slots: self.announced_slots,
            });
            self.actions.push(Action::ToHost(id, admit));
        }
        lane.stall = None;
        host.change(key, |holding| {
            holding.cost = lane.cost();
            if holding.unsuspended() == 0 {
                holding.last_progress = now;
            }
            let tasks = lane.queue.drain(..count).map(|queued| {
                let task = queued.task.clone();
                holding.insert(queued);
                task
            });
            let frame = |tasks| Action::ToHost(id, Frame::Tasks(Tasks { lane: key.0, tasks }));
            self.actions.extend(batches(tasks).map(frame));
        });
    }
}

/// How many more of a lane's tasks a host may be sent.
///
/// A task that needs more than is free is still sent if anything is, one at a time. The host then
/// holds back narrower tasks until it fits, so it does not starve.
fn room(host: &Host, key: LaneKey, lane: &Lane) -> usize {
    let (policy, holding) = (&lane.policy, host.holding(key));
    let active = holding.map_or(0, Holding::active);
    let fitting = |free: u64, needed: u64| (free / needed).max((free > 0 && active == 0).into());
    let headroom = host.headroom(policy.rank()).as_nanos() as u64;
    let cost = lane.cost().as_nanos() as u64;
    let by_time = match policy.width() as u64 {
        1 => headroom.div_ceil(cost),
        width => fitting(headroom, cost * width),
    };
    let by_resource =
        host.unreserved(policy, Some(policy.rank())).map(|(free, it)| fitting(free, it));
    let fit = by_resource.fold(by_time, u64::min) as usize;
    match holding {
        Some(holding) if holding.paused => 0,
        Some(holding) if holding.proven => fit,
        // Its program may be a long time coming, or may not start.
        _ => fit.min(host.slots.saturating_sub(active)),
    }
}
