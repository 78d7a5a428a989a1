//! Runs the SDK's scheduler against a model of hosts and links, in simulated time.
//!
//! Transfers share each link fairly, as TCP's do: a host's own, and the sender's. Results come back
//! the same way in the other direction.

use std::{collections::VecDeque, time::Duration};

use fastrand::Rng;
use jinni::placement::{Action, Assignment, Placement, Scheduler};
use jinni_proto::limits::INLINE_BYTES;

use crate::world::{SLOWDOWN, World};

/// For any message, on top of its bytes.
const LATENCY: f64 = 0.001;
/// A runner says that its task has started at its next tick.
const TICK: f64 = 0.010;
/// Less work than this, in seconds or megabits, is a rounding error.
const DONE: f64 = 1e-9;

/// A task or a result on its way, or a task on a slot.
struct Activity {
    assignment: Assignment,
    /// In megabits, or seconds at the host's usual speed.
    left: f64,
    rate: f64,
}

enum Message {
    Task(Assignment),
    Cancel(Assignment),
    Delivered(Assignment),
    Started(Assignment),
    Computed(Assignment),
    Result(Assignment),
}

struct Simulation<'a> {
    world: &'a World,
    scheduler: Scheduler,
    rng: Rng,
    now: f64,
    uploads: Vec<Activity>,
    running: Vec<Activity>,
    downloads: Vec<Activity>,
    /// For each host, the tasks that wait for its slot.
    queues: Vec<VecDeque<Assignment>>,
    /// A cancelled task's upload carries on, as on a real grid, and is then thrown away.
    cancelled: Vec<Assignment>,
    /// Each with the time at which it arrives.
    messages: Vec<(f64, Message)>,
}

/// The seconds from the first task sent to the last result.
pub fn simulate(world: &World, placement: impl Into<Placement>) -> f64 {
    let mut scheduler =
        Scheduler::new(world.tasks, Placement { seed: Some(world.seed), ..placement.into() });
    world.hosts.iter().for_each(|host| _ = scheduler.on_host_joined(host.measured.clone()));
    let mut simulation = Simulation {
        world,
        scheduler,
        rng: Rng::with_seed(world.seed),
        now: 0.0,
        uploads: Vec::new(),
        running: Vec::new(),
        downloads: Vec::new(),
        queues: vec![VecDeque::new(); world.hosts.len()],
        cancelled: Vec::new(),
        messages: Vec::new(),
    };
    simulation.plan();
    while simulation.scheduler.unfinished() > 0 {
        simulation.advance();
        simulation.deliver();
    }
    simulation.now
}

impl Simulation<'_> {
    fn clock(&self) -> Duration {
        Duration::from_secs_f64(self.now)
    }

    fn transfer(&self, assignment: Assignment) -> Activity {
        Activity { assignment, left: self.world.bytes as f64 * 8e-6, rate: 0.0 }
    }

    fn plan(&mut self) {
        while let actions @ [_, ..] = &self.scheduler.plan(self.clock())[..] {
            for action in actions {
                match *action {
                    Action::Send(task) => {
                        self.scheduler.on_sent(task, self.world.bytes, self.clock());
                        self.messages.push((self.now + LATENCY, Message::Task(task)));
                    }
                    Action::Cancel(task) => {
                        self.messages.push((self.now + LATENCY, Message::Cancel(task)));
                    }
                }
            }
        }
    }

    /// Moves the clock to the next thing that happens.
    fn advance(&mut self) {
        share_links(self.world, &mut self.uploads);
        share_links(self.world, &mut self.downloads);
        let slows_at = self.world.slows_at;
        for task in &mut self.running {
            let is_slow = task.assignment.host.0 == 0 && slows_at.is_some_and(|at| at <= self.now);
            task.rate = if is_slow { SLOWDOWN } else { 1.0 };
        }
        let activities = self.uploads.iter().chain(&self.running).chain(&self.downloads);
        let next = (activities.map(|it| self.now + it.left / it.rate))
            .chain(self.messages.iter().map(|(at, _)| *at))
            .chain(self.scheduler.deadline().map(|at| at.as_secs_f64()))
            .chain(slows_at.filter(|at| *at > self.now))
            .min_by(f64::total_cmp)
            .expect("the scheduler has unfinished tasks, and waits for nothing");
        let step = next - std::mem::replace(&mut self.now, next);

        // Smaller data travel on the job's stream, and nothing says how far they have got.
        let is_large = self.world.bytes > INLINE_BYTES;
        for task in progress(&mut self.uploads, step) {
            self.queues[task.host.0].push_back(task);
            if is_large && !self.cancelled.contains(&task) {
                self.messages.push((self.now + LATENCY, Message::Delivered(task)));
            }
        }
        for task in progress(&mut self.running, step) {
            self.downloads.push(self.transfer(task));
            if is_large {
                self.messages.push((self.now + LATENCY, Message::Computed(task)));
            }
        }
        for task in progress(&mut self.downloads, step) {
            self.messages.push((self.now + LATENCY, Message::Result(task)));
        }
    }

    fn deliver(&mut self) {
        let mut has_news = self.scheduler.deadline().is_some_and(|at| at.as_secs_f64() <= self.now);
        let due: Vec<_> = self.messages.extract_if(.., |(at, _)| *at <= self.now).collect();
        for (_, message) in due {
            has_news |= !matches!(message, Message::Task(_) | Message::Cancel(_));
            match message {
                Message::Task(task) => self.uploads.push(self.transfer(task)),
                Message::Cancel(task) => {
                    self.running.retain(|it| it.assignment != task);
                    self.cancelled.push(task);
                }
                Message::Delivered(task) => self.scheduler.on_delivered(task, self.clock()),
                Message::Started(task) => self.scheduler.on_started(task, self.clock()),
                Message::Computed(task) => self.scheduler.on_computed(task, self.clock()),
                Message::Result(task) => {
                    self.scheduler.on_finished(task, Some(self.world.bytes), self.clock());
                }
            }
        }
        for (number, queue) in self.queues.iter_mut().enumerate() {
            queue.retain(|task| !self.cancelled.contains(task));
            let is_idle = self.running.iter().all(|task| task.assignment.host.0 != number);
            if let Some(assignment) = queue.pop_front_if(|_| is_idle) {
                let left = self.world.compute(&self.world.hosts[number]);
                self.running.push(Activity { assignment, left, rate: 0.0 });
                let heard = self.now + left.min(TICK * self.rng.f64()) + LATENCY;
                self.messages.push((heard, Message::Started(assignment)));
            }
        }
        if has_news {
            self.plan();
        }
    }
}

/// Max-min fairness: the transfers that their hosts' links hold back leave more for the rest.
fn share_links(world: &World, transfers: &mut [Activity]) {
    let mut crowds = vec![0.0; world.hosts.len()];
    transfers.iter().for_each(|it| crowds[it.assignment.host.0] += 1.0);
    let limit =
        |it: &Activity| world.hosts[it.assignment.host.0].mbit / crowds[it.assignment.host.0];
    transfers.sort_by(|a, b| limit(a).total_cmp(&limit(b)));
    let (mut spare, count) = (world.sender_mbit, transfers.len());
    for (served, transfer) in transfers.iter_mut().enumerate() {
        transfer.rate = limit(transfer).min(spare / (count - served) as f64);
        spare -= transfer.rate;
    }
}

/// Returns those that end.
fn progress(activities: &mut Vec<Activity>, seconds: f64) -> Vec<Assignment> {
    activities.iter_mut().for_each(|it| it.left -= it.rate * seconds);
    activities.extract_if(.., |it| it.left < DONE).map(|it| it.assignment).collect()
}

#[cfg(test)]
mod tests {
    use jinni::placement::Policy;

    use super::*;
    use crate::world::{HOSTS, JOBS, Load};

    fn worlds(load: Load, tasks: usize) -> impl Iterator<Item = World> {
        (0..8).map(move |seed| World::seeded(seed, load, tasks))
    }

    #[test]
    fn one_host_takes_the_time_of_its_slowest_stage() {
        for world in worlds(Load::Compute, 10).map(|world| world.with_hosts(1)) {
            let host = &world.hosts[0];
            let expected = 2.0 * world.transfer(host.mbit) + 10.0 * world.compute(host);
            assert!((world.lower_bound() - expected).abs() < 1e-5);
            // On a link that is narrower than measured, the second task delays the first a little.
            let late = simulate(&world, Policy::Adaptive) - expected;
            assert!((0.0..world.transfer(host.mbit) / 2.0).contains(&late), "{late}");
        }
    }

    #[test]
    fn transfers_share_the_senders_link_and_their_hosts() {
        let mut world = World::seeded(0, Load::Mixed, 1).with_equal_links();
        world.hosts[0].mbit = 10.0;
        let to = |host| Activity {
            assignment: Assignment { task: 0, host: jinni::placement::HostId(host) },
            left: 1.0,
            rate: 0.0,
        };
        let mut transfers = [0, 0, 1, 2].map(to);
        share_links(&world, &mut transfers);
        assert_eq!(transfers.map(|it| it.rate), [5.0, 5.0, 45.0, 45.0]);
    }

    #[test]
    fn no_policy_beats_the_lower_bound() {
        for (load, hosts) in Load::ALL.into_iter().flat_map(|it| [(it, 2), (it, HOSTS)]) {
            for world in worlds(load, 20).map(|world| world.with_hosts(hosts)) {
                let slowed = world.slowed_amid(world.lower_bound());
                for world in [world.clone(), slowed, world.with_equal_links()] {
                    let best =
                        Policy::ALL.map(|it| simulate(&world, it)).into_iter().reduce(f64::min);
                    assert!(best >= Some(world.lower_bound()), "{world:?}");
                }
            }
        }
    }

    #[test]
    fn adaptive_is_near_the_bound_and_never_far_behind_pdds() {
        for (load, tasks) in Load::ALL.into_iter().flat_map(|it| JOBS.map(|tasks| (it, tasks))) {
            for world in worlds(load, tasks).flat_map(|it| [it.clone(), it.with_equal_links()]) {
                let adaptive = simulate(&world, Policy::Adaptive);
                assert!(adaptive <= 1.03 * simulate(&world, Policy::Pdds), "{world:?}");
                if tasks == 100 {
                    assert!(adaptive <= 1.1 * world.lower_bound(), "{world:?}");
                }
            }
        }
    }

    #[test]
    fn a_senders_link_that_is_wider_than_any_hosts_is_filled() {
        for world in worlds(Load::Transfer, 100).map(World::with_equal_links) {
            for (bytes, overstated) in [(400_000, 1.0), (400_000, 2.0), (200_000, 1.0)] {
                let mut world = World { sender_mbit: 1000.0, bytes, ..world.clone() };
                world.hosts.iter_mut().for_each(|host| host.mbit /= overstated);
                let ratio = simulate(&world, Policy::Adaptive) / world.lower_bound();
                assert!(ratio < 1.3, "{ratio} in {world:?}");
            }
        }
    }

    #[test]
    fn a_host_that_slows_costs_adaptive_little_more_than_its_lost_speed() {
        for world in worlds(Load::Compute, 100) {
            let usual = simulate(&world, Policy::Adaptive);
            let world = world.slowed_amid(usual);
            let (slowed, bound) = (simulate(&world, Policy::Adaptive), world.lower_bound());
            assert!(usual < slowed && (bound..1.1 * bound).contains(&slowed), "{world:?}");
        }
    }
}
