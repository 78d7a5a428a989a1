//! Deals queued tasks out to hosts: free slots first, best host first, and then short queues.

use std::{
    cmp::Reverse,
    collections::BinaryHeap,
    time::{Duration, Instant},
};

use jinni_proto::{
    ServiceId, UserId, batches,
    v1::{AdmitLane, Policy, Tasks, to_host::Frame},
};
use rustc_hash::FxHashMap;

use super::{
    Action, HORIZON, LaneKey, Scheduler,
    holding::Holding,
    host::Host,
    lane::{Lane, Queued},
    locality::Reach,
};

/// How many more hosts than tasks are weighed, when the best by merit lack the program.
const SPARE_OFFERS: usize = 64;
/// A message costs more than a very short task. Beyond a few hosts, tasks are spread no thinner
/// than this much work to each.
const LEAST_SHARE: Duration = Duration::from_millis(1);
const FEW_HOSTS: usize = 8;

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
        let top = self.turns.get(0).map(|(rank, _)| rank);
        if top.is_none_or(|rank| self.hosts.with_room(rank).next().is_none()) {
            return;
        }
        let mut claims = Vec::new();
        for key in self.fair_order() {
            let Lane { policy, job, root, .. } = &self.lanes[&key];
            let (rank, root, job) = (policy.rank(), *root, &self.jobs[job]);
            let is_held = job.is_silent(now) || (policy.command && !job.has_leave(now));
            if is_held || self.hosts.with_room(rank).next().is_none() {
                continue;
            }
            if !self.place(key, &claims, now) {
                claims.extend(self.claims(key));
                continue;
            }
            self.accounts.turns_taken += 1;
            let turn = self.accounts.turns_taken;
            self.accounts.get_mut(root).into_iter().for_each(|account| account.last_turn = turn);
            self.turns.retain(|other| other != key);
            if !self.lanes[&key].queue.is_empty() {
                self.turns.push_back(rank, key);
            }
        }
    }

    /// At equal priority the user with the least on hosts goes first, and then that user's job with
    /// the least. A job's own lanes keep their order.
    fn fair_order(&self) -> Vec<LaneKey> {
        let mut order: Vec<_> = self.turns.iter().collect();
        let root = |key: &LaneKey| self.lanes[key].root;
        if order.windows(2).all(|pair| root(&pair[0]) == root(&pair[1])) {
            return order;
        }
        let mut users = FxHashMap::<UserId, (Duration, u64)>::default();
        for ((user, _), account) in self.accounts.iter() {
            let (backlog, last_turn) = users.entry(user).or_default();
            (*backlog, *last_turn) =
                (*backlog + account.backlog, account.last_turn.max(*last_turn));
        }
        order.sort_by_cached_key(|key| {
            let Lane { policy, root, .. } = &self.lanes[key];
            let job = self.accounts.get(*root).map(|it| (it.backlog, it.last_turn));
            (Reverse(policy.rank().between_jobs()), users.get(&root.0).copied(), job)
        });
        order
    }

    /// Returns whether any task was sent.
    fn place(&mut self, key: LaneKey, claims: &[Claim], now: Instant) -> bool {
        let Lane { queue, has_data, .. } = &self.lanes[&key];
        let queued = queue.len();
        if *has_data {
            self.place_by_data(key, claims, now);
        } else {
            for (host, count) in self.plan(key, claims, &[]) {
                self.send(key, host, now, |lane, holding| {
                    dispatch(key, lane.queue.drain(..count), holding)
                });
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
                    if !tasks.is_empty() {
                        self.send(key, host, now, |_, holding| {
                            dispatch(key, tasks.into_iter(), holding)
                        });
                    }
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
        let hosts = eligible.iter().take_while(|_| !policy.resources.is_empty());
        let nearest = hosts.map(lacks).max_by(|a, b| worst(a).total_cmp(&worst(b)));
        nearest.into_iter().flatten().map(|(_, id, name)| (id, name)).collect()
    }

    /// The hosts that could take some of a lane's tasks. Of a large grid, only enough of the best.
    fn offers(&self, key: LaneKey, claims: &[Claim], without: &[ServiceId]) -> Vec<Offer<'_>> {
        let lane = &self.lanes[&key];
        let Lane { policy, eligible, queue, has_data, .. } = lane;
        let job = &self.jobs[&lane.job];
        let offer = |id: ServiceId| {
            let is_claimed = |(on, name): &Claim| *on == id && policy.yields(name);
            // A host that is set aside may still be the only one for some task.
            let is_barred = without.contains(&id)
                || lane.doubts.awaits(id)
                || (!has_data && lane.conduct.shuns(id, eligible))
                || claims.iter().any(is_claimed);
            let host = &self.hosts[&id];
            let room = if is_barred { 0 } else { room(host, key, lane) };
            (room > 0).then(|| Offer {
                host,
                is_warm: host.is_warm(key, policy, job),
                suspected: host.suspected(key),
                vacancies: host.vacancies(policy).min(room),
                room,
                count: 0,
            })
        };
        if eligible.len() * 4 < self.hosts.len() {
            return eligible.iter().copied().filter_map(offer).collect();
        }
        let shares =
            queue.len().div_ceil(LEAST_SHARE.div_duration_f64(lane.cost()).ceil() as usize);
        let wanted =
            if *has_data { self.hosts.len() } else { shares.max(queue.len().min(FEW_HOSTS)) };
        let (mut offers, mut ideal, mut room) = (Vec::new(), 0, 0);
        for offer in
            self.hosts.with_room(policy.rank()).filter(|id| eligible.contains(id)).filter_map(offer)
        {
            ideal += usize::from(offer.vacancies > 0 && offer.is_warm && offer.suspected.is_none());
            room += offer.room;
            offers.push(offer);
            if room >= queue.len() && (ideal >= wanted || offers.len() >= wanted + SPARE_OFFERS) {
                break;
            }
        }
        offers
    }

    fn plan(
        &self,
        key: LaneKey,
        claims: &[Claim],
        without: &[ServiceId],
    ) -> Vec<(ServiceId, usize)> {
        let lane = &self.lanes[&key];
        let mut offers = self.offers(key, claims, without);
        let mut left = lane.queue.len();

        let bid = |(place, offer): (usize, &Offer<'_>)| {
            let planned = offer.count * lane.policy.width(offer.host.slots);
            let merit = || offer.host.merit(planned, offer.is_warm).to_bits();
            (offer.count < offer.vacancies).then(|| (Reverse(offer.suspected), merit(), place))
        };
        let mut bids: BinaryHeap<_> = offers.iter().enumerate().filter_map(bid).collect();
        while left > 0
            && let Some((.., place)) = bids.pop()
        {
            offers[place].count += 1;
            left -= 1;
            bids.extend(bid((place, &offers[place])));
        }

        // The rest are shared in proportion to room, the roomiest host first.
        offers.sort_unstable_by_key(|offer| Reverse(offer.room - offer.count));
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

    /// Opens a lane on a host if need be, and sends it the frames that `fill` makes.
    fn send(
        &mut self,
        key: LaneKey,
        id: ServiceId,
        now: Instant,
        fill: impl FnOnce(&mut Lane, &mut Holding) -> Vec<Frame>,
    ) {
        let lane = &self.lanes[&key];
        if !lane.holders.contains(&id) {
            let job = &self.jobs[&lane.job];
            let admit = Frame::Admit(AdmitLane {
                lane: key.0,
                user: job.caller.user.to_wire(),
                program: Some(job.program.clone()),
                policy: Some(Policy::clone(&lane.policy).into()),
                grid_slots: self.announced_slots,
                name: job.name(lane.number),
                guest: job.caller.is_guest,
            });
            self.actions.push(Action::ToHost(id, admit));
            self.hold(id, key, now);
        }
        let round_trip = self.hosts[&id].round_trip;
        let frames = self.change(id, key, |holding, lane| {
            (lane.stall, holding.cost) = (None, lane.cost_across(round_trip));
            if holding.unsuspended() == 0 {
                holding.last_progress = now;
            }
            fill(lane, holding)
        });
        self.actions.extend(frames.into_iter().flatten().map(|frame| Action::ToHost(id, frame)));
    }
}

fn dispatch(
    key: LaneKey,
    tasks: impl Iterator<Item = Queued>,
    holding: &mut Holding,
) -> Vec<Frame> {
    let tasks = tasks.map(|queued| {
        let task = queued.task.clone();
        holding.insert(queued);
        task
    });
    batches(tasks).map(|tasks| Frame::Tasks(Tasks { lane: key.0, tasks, doubted: false })).collect()
}

/// How many more of a lane's tasks a host may be sent.
///
/// A task that is wider than the room left is still sent, one at a time. The host then holds back
/// narrower tasks until it fits, so it does not starve.
fn room(host: &Host, key: LaneKey, lane: &Lane) -> usize {
    let (policy, holding) = (&lane.policy, host.holding(key));
    let active = holding.map_or(0, Holding::active);
    let headroom = host.headroom(policy.rank()).as_nanos();
    let cost = lane.cost_across(host.round_trip).as_nanos();
    let by_time = match policy.width(host.slots) as u128 {
        1 => headroom.div_ceil(cost),
        width => (headroom / (cost * width)).max((headroom > 0 && active == 0).into()),
    };
    let by_limit =
        policy.most_per_host().saturating_mul(HORIZON.as_nanos().div_ceil(cost) as usize);
    let fit = host.resources_for(policy).min(by_time as usize).min(by_limit.saturating_sub(active));
    match holding {
        Some(holding) if holding.paused || holding.is_cancelling => 0,
        Some(holding) if holding.proven && !lane.conduct.is_on_probation(host.item.id) => fit,
        // Its program may be a long time coming, or may not start.
        _ => fit.min(host.slots.saturating_sub(active)),
    }
}
