//! Deals a lane's queued tasks out to hosts: free slots first, best host first, and then short queues.

use std::{
    cmp::Reverse,
    collections::BinaryHeap,
    time::{Duration, Instant},
};

use jinni_proto::{
    ServiceId, batches,
    v1::{AdmitLane, Policy, Tasks, to_host::Frame},
};

use super::{
    Action, HORIZON, LaneKey, Scheduler,
    holding::Holding,
    host::Host,
    lane::{Lane, Queued},
    locality::{Reach, Search},
};

/// How many more hosts than tasks are weighed, when the best by merit lack the program.
const SPARE_OFFERS: usize = 64;
/// A message costs more than a very short task. Beyond a few hosts, tasks are spread no thinner
/// than this much work to each.
const LEAST_SHARE: Duration = Duration::from_millis(1);
const FEW_HOSTS: usize = 8;

/// A resource on a host.
pub(super) type Claim = (ServiceId, String);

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
    /// Sends out no more than `most` of a lane's tasks, and returns how many.
    pub(super) fn place(
        &mut self,
        key: LaneKey,
        claims: &[Claim],
        most: usize,
        now: Instant,
    ) -> usize {
        let Lane { queue, has_data, .. } = &self.lanes[&key];
        let (queued, most) = (queue.len(), most.min(queue.len()));
        if *has_data {
            self.place_by_data(key, claims, most, now);
        } else {
            for (host, count) in self.plan(key, self.offers(key, claims, most, &|_| true), most) {
                self.send(key, host, now, |lane, holding, actions| {
                    dispatch(key, host, lane.queue.drain(..count), holding, actions);
                });
            }
        }
        queued - self.lanes[&key].queue.len()
    }

    /// As the plan would, but among the hosts that some task suits, and each gets only such tasks.
    /// One that runs out of them stands aside, and the rest are planned again.
    fn place_by_data(&mut self, key: LaneKey, claims: &[Claim], mut left: usize, now: Instant) {
        let mut search = Search::new(key, now);
        for reach in [Reach::Near, Reach::Best, Reach::Far] {
            search.reach = reach;
            let mut is_short = true;
            while left > 0 && std::mem::take(&mut is_short) {
                let is_suited = |id| self.next_suited(&search, id, 0).is_some();
                for (host, count) in
                    self.plan(key, self.offers(key, claims, left, &is_suited), left)
                {
                    let tasks = self.pick(&search, host, count);
                    (left, is_short) = (left - tasks.len(), is_short || tasks.len() < count);
                    if !tasks.is_empty() {
                        self.send(key, host, now, |_, holding, actions| {
                            dispatch(key, host, tasks.into_iter(), holding, actions);
                        });
                    }
                }
            }
        }
        if left > 0 {
            let offers = self.offers(key, claims, usize::MAX, &|_| true);
            let idle = offers.iter().filter(|offer| offer.vacancies > 0);
            self.note_idling(key, idle.map(|offer| offer.host.item.id).collect(), now);
        }
    }

    /// A lane that waits for resources keeps those behind it from taking them on one host, the
    /// nearest to having enough, so that it does not starve.
    pub(super) fn claims(&self, key: LaneKey) -> Vec<Claim> {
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

    /// The hosts that could take some of a lane's tasks. Of a large grid, only enough of the best
    /// for this many `tasks`.
    fn offers(
        &self,
        key: LaneKey,
        claims: &[Claim],
        tasks: usize,
        is_suited: &dyn Fn(ServiceId) -> bool,
    ) -> Vec<Offer<'_>> {
        let lane = &self.lanes[&key];
        let Lane { policy, eligible, has_data, .. } = lane;
        let job = &self.jobs[&lane.job];
        let offer = |id: ServiceId| {
            let is_claimed = |(on, name): &Claim| *on == id && policy.yields(name);
            // A host that is set aside may still be the only one for some task.
            let is_barred = lane.doubts.awaits(id)
                || (!has_data && lane.conduct.shuns(id, eligible))
                || claims.iter().any(is_claimed);
            let host = &self.hosts[&id];
            let room = if is_barred { 0 } else { room(host, key, lane) };
            (room > 0 && is_suited(id)).then(|| Offer {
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
        let shares = tasks.div_ceil(LEAST_SHARE.div_duration_f64(lane.cost()).ceil() as usize);
        let wanted = shares.max(tasks.min(FEW_HOSTS));
        let (mut offers, mut ideal, mut room) = (Vec::new(), 0, 0);
        for offer in
            self.hosts.with_room(policy.rank()).filter(|id| eligible.contains(id)).filter_map(offer)
        {
            ideal += usize::from(offer.vacancies > 0 && offer.is_warm && offer.suspected.is_none());
            room += offer.room;
            offers.push(offer);
            if room >= tasks && (ideal >= wanted || offers.len() >= wanted + SPARE_OFFERS) {
                break;
            }
        }
        offers
    }

    /// How many of the tasks that are `left` each host gets.
    fn plan(
        &self,
        key: LaneKey,
        mut offers: Vec<Offer<'_>>,
        mut left: usize,
    ) -> Vec<(ServiceId, usize)> {
        let lane = &self.lanes[&key];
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

    /// Opens a lane on a host if need be, and has `fill` send it tasks.
    fn send(
        &mut self,
        key: LaneKey,
        id: ServiceId,
        now: Instant,
        fill: impl FnOnce(&mut Lane, &mut Holding, &mut Vec<Action>),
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
        let mut actions = std::mem::take(&mut self.actions);
        self.change(id, key, |holding, lane| {
            (lane.stall, holding.cost) = (None, lane.cost_across(round_trip));
            if holding.unsuspended() == 0 {
                holding.last_progress = now;
            }
            fill(lane, holding, &mut actions);
        });
        self.actions = actions;
    }
}

fn dispatch(
    key: LaneKey,
    host: ServiceId,
    tasks: impl Iterator<Item = Queued>,
    holding: &mut Holding,
    actions: &mut Vec<Action>,
) {
    let tasks = tasks.map(|queued| {
        let task = queued.task.clone();
        holding.insert(queued);
        task
    });
    let frame = |tasks| Frame::Tasks(Tasks { lane: key.0, tasks, doubted: false });
    actions.extend(batches(tasks).map(|tasks| Action::ToHost(host, frame(tasks))));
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
