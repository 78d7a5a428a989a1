//! Deals queued tasks out to hosts: free slots first, best host first, and then short queues.

use std::time::Instant;

use jinni_proto::{
    ServiceId, batches,
    v1::{AdmitLane, Policy, Tasks, to_host::Frame},
};

use super::{
    Action, LaneKey, Scheduler,
    holding::Holding,
    host::Host,
    lane::{Lane, Queued},
    locality::Reach,
};

/// A resource on a host.
type Claim = (ServiceId, String);

/// What one host could take of one lane, and how much of that it gets.
struct Offer<'a> {
    host: &'a Host,
    is_warm: bool,
    suspected: Option<Instant>,
    /// How many tasks could start at once, and how many may be sent.
    vacancies: usize,
    room: usize,
    count: usize,
}

impl Scheduler {
    /// Gives each lane a turn. One that is served goes to the back, so that none starves.
    pub(super) fn place_all(&mut self, now: Instant) {
        let (mut served, mut claims) = (Vec::new(), Vec::new());
        let mut index = 0;
        while let Some((rank, key)) = self.turns.get(index)
            && self.hosts.values().any(|host| !host.headroom(rank).is_zero())
        {
            if !self.place(key, &claims, now) {
                claims.extend(self.claims(key));
                index += 1;
                continue;
            }
            self.turns.remove(index);
            served.extend((!self.lanes[&key].queue.is_empty()).then_some((rank, key)));
        }
        served.into_iter().for_each(|(rank, key)| self.turns.push_back(rank, key));
    }

    /// Returns whether any task was sent.
    fn place(&mut self, key: LaneKey, claims: &[Claim], now: Instant) -> bool {
        let Lane { queue, has_data, .. } = &self.lanes[&key];
        let queued = queue.len();
        if *has_data {
            self.place_by_data(key, claims, now);
        } else {
            for (host, count) in self.plan(key, claims, &[]) {
                let lane = self.lanes.get_mut(&key);
                let tasks = lane.map(|lane| lane.queue.drain(..count).collect());
                self.send(key, host, tasks.unwrap_or_default(), now);
            }
        }
        self.lanes[&key].queue.len() < queued
    }

    /// As the plan would, but each host gets only tasks that suit it. One that finds none stands
    /// aside, and the rest are planned again.
    fn place_by_data(&mut self, key: LaneKey, claims: &[Claim], now: Instant) {
        for reach in [Reach::Near, Reach::Best, Reach::Far] {
            let mut passed_over = Vec::new();
            loop {
                let shares = self.plan(key, claims, &passed_over);
                let known = passed_over.len();
                for (host, count) in shares {
                    let tasks = self.pick(key, host, count, reach, now);
                    passed_over.extend((tasks.len() < count).then_some(host));
                    self.send(key, host, tasks, now);
                }
                if passed_over.len() == known {
                    break;
                }
            }
        }
    }

    /// A lane that waits for resources keeps those behind it from taking them on one host, the
    /// nearest to having enough, so that it does not starve.
    fn claims(&self, key: LaneKey) -> Vec<Claim> {
        let Lane { policy, eligible, .. } = &self.lanes[&key];
        let lacks = |id: &ServiceId| {
            let share = |(name, needed): (&String, &u64)| {
                (self.hosts[id].unreserved(name) as f64 / *needed as f64, *id, name.clone())
            };
            policy
                .resources
                .iter()
                .map(share)
                .filter(|(share, ..)| *share < 1.0)
                .collect::<Vec<_>>()
        };
        let worst = |lacking: &Vec<(f64, _, _)>| lacking.iter().map(|it| it.0).fold(1.0, f64::min);
        let nearest = eligible.iter().map(lacks).max_by(|a, b| worst(a).total_cmp(&worst(b)));
        nearest.into_iter().flatten().map(|(_, id, name)| (id, name)).collect()
    }

    fn plan(
        &self,
        key: LaneKey,
        claims: &[Claim],
        without: &[ServiceId],
    ) -> Vec<(ServiceId, usize)> {
        let lane = &self.lanes[&key];
        let job = &self.jobs[&lane.job];
        let offer = |id: &ServiceId| {
            let host = &self.hosts[id];
            let room = room(host, key, lane);
            let is_claimed = |(on, name): &Claim| on == id && lane.policy.yields(name);
            (room > 0 && !claims.iter().any(is_claimed)).then(|| Offer {
                host,
                is_warm: host.is_warm(key, job),
                suspected: host.suspected(key),
                vacancies: host.vacancies(&lane.policy).min(room),
                room,
                count: 0,
            })
        };
        let mut offers: Vec<_> =
            lane.eligible.iter().filter(|id| !without.contains(id)).filter_map(offer).collect();
        let mut left = lane.queue.len();

        let merit =
            |offer: &Offer<'_>| offer.host.merit(offer.count * lane.policy.width(), offer.is_warm);
        while left > 0
            && let Some(best) = offers
                .iter_mut()
                .filter(|offer| offer.count < offer.vacancies)
                .max_by(|a, b| b.suspected.cmp(&a.suspected).then(merit(a).total_cmp(&merit(b))))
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

    fn send(&mut self, key: LaneKey, id: ServiceId, tasks: Vec<Queued>, now: Instant) {
        let host = self.hosts.get_mut(&id).filter(|_| !tasks.is_empty());
        let (Some(lane), Some(host)) = (self.lanes.get_mut(&key), host) else {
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
            let tasks = tasks.into_iter().map(|queued| {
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
/// A task that is wider than the room left is still sent, one at a time. The host then holds back
/// narrower tasks until it fits, so it does not starve.
fn room(host: &Host, key: LaneKey, lane: &Lane) -> usize {
    let (policy, holding) = (&lane.policy, host.holding(key));
    let active = holding.map_or(0, Holding::active);
    let (headroom, cost) = (host.headroom(policy.rank()).as_nanos(), lane.cost().as_nanos());
    let by_time = match policy.width() as u128 {
        1 => headroom.div_ceil(cost),
        width => (headroom / (cost * width)).max((headroom > 0 && active == 0).into()),
    };
    let fit = host.resources_for(policy).min(by_time as usize);
    match holding {
        Some(holding) if holding.paused => 0,
        Some(holding) if holding.proven => fit,
        // Its program may be a long time coming, or may not start.
        _ => fit.min(host.slots.saturating_sub(active)),
    }
}
