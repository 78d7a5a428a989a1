//! One seed's grid, from its first moment until nothing is left of its jobs.

use std::{
    fmt,
    time::{Duration, Instant},
};

use fastrand::Rng;

use super::{
    faults::{self, Happening, Kind},
    ledger::{Ledger, Tally},
    network::{Closing, Message, Network, Socket, State},
    node::{Node, Outside, Roles, node_of},
    workload,
};

const KEEPALIVE_PERIOD: Duration = Duration::from_secs(1);
/// Long enough for the last delay, time-out and fence, one after another.
const RECOVERY: Duration = Duration::from_secs(60);
const MAX_STEPS: u64 = 1_000_000;

pub struct World {
    pub outside: Outside,
    pub roles: Vec<Roles>,
    pub kinds: Vec<Kind>,
    /// `None` while the process is dead.
    pub nodes: Vec<Option<Node>>,
    /// When each node, or one of its runners, next has something to do.
    deadlines: Vec<Option<Instant>>,
    /// The next is last.
    agenda: Vec<(Instant, Happening)>,
    started: Instant,
    next_keepalive: Instant,
    steps: u64,
    incarnations: u64,
}

impl World {
    pub fn new(seed: u64, is_traced: bool) -> Self {
        let (mut random, now) = (Rng::with_seed(seed), Instant::now());
        let mut network = Network::new(now, random.fork());
        let roles = lay_out(&mut network, &mut random);
        let clients: Vec<_> = (0..roles.len()).filter(|node| roles[*node].client).collect();
        let (lanes, tasks) = workload::invent(&clients, &mut random);
        let ((kinds, faults), ledger) =
            (faults::plan(&mut random), Ledger::new(lanes, tasks, is_traced));
        let mut world = Self {
            outside: Outside { network, ledger, random },
            nodes: roles.iter().map(|_| None).collect(),
            deadlines: vec![None; roles.len()],
            roles,
            kinds,
            agenda: Vec::new(),
            started: now,
            next_keepalive: now,
            steps: 0,
            incarnations: 0,
        };
        world.describe();
        faults.into_iter().for_each(|(at, fault)| world.plan(at, fault));
        (0..world.roles.len()).for_each(|node| world.launch(node));
        world
    }

    pub fn run(mut self) -> Tally {
        self.refresh();
        self.await_that("the faults did not end", faults::STORM * 2, |world| {
            world.agenda.is_empty()
        });
        self.kinds.clear();
        let tasks = self.outside.ledger.tasks.iter();
        let work: Duration = tasks.map(|it| it.plan.length * (it.plan.failures as u32 + 1)).sum();
        self.await_that("work did not finish after the faults", work + RECOVERY, Self::is_answered);
        self.await_that("a host kept something of finished work", RECOVERY, Self::is_at_rest);
        for node in 0..self.roles.len() {
            if self.roles[node].client {
                self.stop(node, Closing::Ended);
            }
        }
        self.refresh();
        self.await_that(
            "a host or broker kept something of an ended job",
            RECOVERY,
            Self::is_empty,
        );
        self.await_that(
            "a cache is not the list of living services",
            RECOVERY,
            Self::is_well_listed,
        );
        let mut tally = std::mem::take(&mut self.outside.ledger.tally);
        tally.count("seeds", 1);
        tally.count("steps", self.steps);
        tally.count("simulated milliseconds", self.elapsed().as_millis() as u64);
        tally
    }

    pub fn plan(&mut self, delay: Duration, happening: Happening) {
        let at = self.outside.network.now + delay;
        self.agenda.insert(self.agenda.partition_point(|(other, _)| *other > at), (at, happening));
    }

    /// A client is never started again.
    pub fn start(&mut self, node: usize) {
        if self.nodes[node].is_none() && !self.roles[node].client {
            self.launch(node);
        }
    }

    pub fn stop(&mut self, node: usize, closing: Closing) {
        let Some(Node { host, .. }) = self.nodes[node].take() else { return };
        for mut runner in host.into_iter().flat_map(|host| host.runners) {
            runner.kill(&mut self.outside.ledger);
        }
        self.outside.network.nodes[node].1 = State::Down;
        self.outside.network.sever(node, closing);
    }

    pub fn trace(&self, text: fmt::Arguments) {
        if self.outside.ledger.is_traced {
            self.outside.ledger.trace(format_args!("{:10.6} {text}", self.elapsed().as_secs_f64()));
        }
    }

    fn launch(&mut self, node: usize) {
        self.incarnations += 1;
        self.outside.network.nodes[node].1 = State::Up;
        let lookups: Vec<_> = (0..self.roles.len()).filter(|it| self.roles[*it].lookup).collect();
        self.nodes[node] = Some(Node::start(
            node,
            self.roles[node],
            &lookups,
            self.incarnations,
            &mut self.outside,
        ));
    }

    fn await_that(&mut self, complaint: &str, patience: Duration, holds: fn(&Self) -> bool) {
        let end = self.outside.network.now + patience;
        while !holds(self) {
            let look = self.next_keepalive;
            assert!(look <= end + KEEPALIVE_PERIOD, "{complaint}");
            while self.next_keepalive == look {
                self.step();
            }
        }
    }

    fn step(&mut self) {
        self.steps += 1;
        assert!(self.steps < MAX_STEPS, "the grid is spinning");
        let network = &mut self.outside.network;
        let (mut at, mut due) = (self.next_keepalive, None);
        for (node, deadline) in self.deadlines.iter().enumerate() {
            if let Some(deadline) = deadline.filter(|it| *it < at) {
                (at, due) = (deadline, Some(node));
            }
        }
        let (arrival, happening) = (network.next_arrival(), self.agenda.last().map(|it| it.0));
        let next = at.min(arrival.unwrap_or(at)).min(happening.unwrap_or(at));
        network.now = network.now.max(next);
        if let Some(node) = due.filter(|_| at == next) {
            self.turn(node, None);
        } else if arrival == Some(next) {
            if let Some((socket, message)) = network.arrive() {
                let (node, from) = (network.owner(socket), network.peer(socket));
                self.trace(format_args!("n{from} > n{node} #{} {message:?}", socket.connection));
                let is_delicate = faults::is_delicate(&message);
                self.turn(node, Some((socket, message)));
                if is_delicate {
                    self.ambush([from, node]);
                }
            }
        } else if let Some((_, happening)) = self.agenda.pop_if(|(at, _)| *at == next) {
            self.suffer(happening);
            self.refresh();
        } else {
            network.time_out();
            self.next_keepalive += KEEPALIVE_PERIOD;
        }
    }

    pub fn refresh(&mut self) {
        (0..self.nodes.len()).for_each(|node| self.turn(node, None));
    }

    fn turn(&mut self, place: usize, arrival: Option<(Socket, Message)>) {
        self.deadlines[place] = None;
        let (Some(node), outside) = (&mut self.nodes[place], &mut self.outside) else { return };
        let network = &outside.network;
        let (now, is_paused) = (network.now, network.machines[network.machine(place)] != State::Up);
        let advance = |node: &mut Node, outside: &mut Outside| {
            let Some(host) = &mut node.host else { return };
            host.runners.iter_mut().for_each(|it| it.advance(now, is_paused, &mut outside.ledger));
        };
        advance(node, outside);
        let is_running = outside.network.is_running(place);
        if is_running {
            node.turn(arrival, outside);
            advance(node, outside);
        }
        let mut deadline = is_running.then(|| node.deadline()).flatten();
        if let Some(host) = node.host.as_ref().filter(|_| !is_paused) {
            deadline = host.runners.iter().filter_map(|it| it.deadline()).chain(deadline).min();
            // Commands that go on after a stop take their slots back at once.
            let tasks = host.runners.iter().filter(|it| it.is_running()).map(|it| it.task);
            let running =
                tasks.filter(|task| !outside.ledger.lane_of(*task).policy.command).count();
            assert!(running <= self.roles[place].slots as usize, "a slot was oversubscribed");
        }
        self.deadlines[place] = deadline;
    }

    fn living(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().flatten()
    }

    fn is_answered(&self) -> bool {
        let Ledger { lanes, tasks, .. } = &self.outside.ledger;
        tasks.iter().all(|it| it.is_answered || self.nodes[lanes[it.plan.lane].client].is_none())
    }

    fn is_at_rest(&self) -> bool {
        let mut holdings =
            self.living().filter_map(|it| it.host.as_ref()).flat_map(|it| it.holdings());
        holdings.all(|(lane, is_busy)| !is_busy && self.outside.ledger.lanes[lane as usize].is_kept)
    }

    fn is_empty(&self) -> bool {
        self.living().all(|Node { host, broker, .. }| {
            host.iter().all(|host| host.holdings().next().is_none())
                && broker.iter().all(|broker| broker.scheduler.deadline().is_none())
        })
    }

    fn is_well_listed(&self) -> bool {
        let serves = |node: &usize| {
            self.nodes[*node].as_ref().is_some_and(|it| it.host.is_some() || it.broker.is_some())
        };
        let services = || (0..self.nodes.len()).filter(serves);
        self.living()
            .all(|it| it.membership.tracker.items().map(|item| node_of(item.id)).eq(services()))
    }

    pub fn elapsed(&self) -> Duration {
        self.outside.network.now - self.started
    }

    fn describe(&self) {
        let Outside { network, ledger, .. } = &self.outside;
        for (node, roles) in self.roles.iter().enumerate() {
            ledger.trace(format_args!("n{node} on machine {}: {roles:?}", network.machine(node)));
        }
        for (lane, plan) in ledger.lanes.iter().enumerate() {
            ledger.trace(format_args!("lane {lane}: {plan:?}"));
        }
        for (id, task) in ledger.tasks.iter().enumerate() {
            ledger.trace(format_args!("task {id}: {:?}", task.plan));
        }
    }
}

/// Two to four machines that serve, each as one process or as one for each role, and the clients.
fn lay_out(network: &mut Network, random: &mut Rng) -> Vec<Roles> {
    let mut placed = Vec::new();
    let mut machines = random.usize(2..=4);
    for machine in 0..machines {
        let lookup = machine == 0 || (machine == 1 && random.u8(..4) > 0);
        let (broker, slots, none) = (lookup || random.bool(), random.u32(1..=3), Roles::default());
        if random.u8(..3) > 0 || !broker {
            placed.push((machine, Roles { lookup, broker, slots, ..none }));
        } else {
            placed.extend(
                [Roles { lookup, broker, ..none }, Roles { slots, ..none }].map(|it| (machine, it)),
            );
        }
    }
    for _ in 0..1 + u8::from(random.u8(..3) == 0) {
        let machine = if random.u8(..4) == 0 { random.usize(..machines) } else { machines };
        machines = machines.max(machine + 1);
        placed.push((machine, Roles { client: true, ..Roles::default() }));
    }
    network.machines = vec![State::Up; machines];
    network.nodes = placed.iter().map(|(machine, _)| (*machine, State::Down)).collect();
    placed.into_iter().map(|(_, roles)| roles).collect()
}
