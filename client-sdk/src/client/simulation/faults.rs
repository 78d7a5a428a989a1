//! What goes wrong, and how it is mended.

use std::time::Duration;

use fastrand::Rng;
use jinni_proto::v1::{from_host, to_broker, to_host};

use super::{
    network::{Closing, Message, State},
    world::World,
};

/// No fault begins after this, and none lasts longer.
pub const STORM: Duration = Duration::from_secs(30);
/// TCP backs off, so a connection may take this long to notice a repair.
const RETRANSMISSION: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug)]
pub enum Happening {
    /// Becomes one of the others when its time comes, so that it can aim at a broker in use.
    AnyFault,
    /// The only fault of its seed.
    BrokerDies,
    Kill(usize),
    Restart(usize),
    PowerOff(usize),
    Boot(usize),
    PauseProcess(usize),
    ResumeProcess(usize),
    PauseMachine(usize),
    ResumeMachine(usize),
    Cut([usize; 2]),
    Repair([usize; 2]),
    Delay([usize; 2], Duration),
    EndDelay([usize; 2]),
}

/// A seed has only some of these, so that rare pairs of faults meet often.
#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Kill,
    PowerOff,
    PauseProcess,
    PauseMachine,
    OneWayCut,
    Cut,
    Isolation,
    Delay,
    Reset,
    RunnerKill,
}

/// The kinds of a seed's faults, and when they begin. They come in bursts, since most mistakes need
/// several at once.
pub fn plan(random: &mut Rng) -> (Vec<Kind>, Vec<(Duration, Happening)>) {
    use Kind::*;
    let mut at = Duration::from_millis(random.u64(1000..8000));
    if random.u8(..8) == 0 {
        return (Vec::new(), vec![(at, Happening::BrokerDies)]);
    }
    let all = [
        Kill,
        PowerOff,
        PauseProcess,
        PauseMachine,
        OneWayCut,
        Cut,
        Cut,
        Isolation,
        Delay,
        Delay,
        Reset,
        RunnerKill,
    ];
    let count = random.usize(1..=6);
    let (kinds, mut faults) = (random.choose_multiple(all, count), Vec::new());
    for _ in 0..random.u8(1..=12) {
        faults.extend((at < STORM).then_some((at, Happening::AnyFault)));
        let gaps = [0..2, 0..1000, 0..4000, 0..12_000];
        let gap = random.choice(gaps).unwrap();
        at += Duration::from_millis(random.u64(gap));
    }
    (kinds, faults)
}

/// Whether a message is part of a handover, which leaves only moments for a fault to land in.
pub fn is_delicate(message: &Message) -> bool {
    use from_host::Frame::{Claimed, Dropped};
    use to_host::Frame::{Cancel, Claim, Pong};
    match message {
        Message::ToHost(Pong(pong)) => !pong.withheld.is_empty(),
        Message::ToHost(Claim(_) | Cancel(_))
        | Message::FromHost(Claimed(_) | Dropped(_))
        | Message::ToBroker(to_broker::Frame::Reclaim(_)) => true,
        _ => false,
    }
}

impl World {
    pub fn suffer(&mut self, happening: Happening) {
        use Happening::*;
        self.trace(format_args!("{happening:?}"));
        let network = &mut self.outside.network;
        match happening {
            AnyFault => {
                let nodes = self.aim();
                self.strike(nodes);
            }
            BrokerDies => self.kill_broker(),
            Kill(node) => self.stop(node, Closing::Ended),
            Restart(node) if network.machines[network.machine(node)] != State::Down => {
                self.start(node)
            }
            PowerOff(machine) => {
                network.machines[machine] = State::Down;
                self.nodes_on(machine)
                    .into_iter()
                    .for_each(|node| self.stop(node, Closing::Broken));
            }
            Boot(machine) => {
                network.machines[machine] = State::Up;
                self.nodes_on(machine).into_iter().for_each(|node| self.start(node));
            }
            PauseProcess(node) if network.nodes[node].1 == State::Up => {
                network.nodes[node].1 = State::Paused
            }
            ResumeProcess(node) if network.nodes[node].1 == State::Paused => {
                network.nodes[node].1 = State::Up
            }
            PauseMachine(machine) if network.machines[machine] == State::Up => {
                network.machines[machine] = State::Paused
            }
            ResumeMachine(machine) if network.machines[machine] == State::Paused => {
                network.machines[machine] = State::Up
            }
            Cut(path) => network.cuts.push(path),
            Repair(path) => network.cuts.retain(|other| *other != path),
            Delay(path, delay) => network.delays.push((path, delay)),
            EndDelay(path) => network.delays.retain(|(other, _)| *other != path),
            _ => {}
        }
        match happening {
            Repair(_) | ResumeMachine(_) => self.outside.network.retransmit(RETRANSMISSION),
            ResumeProcess(_) | Boot(_) | Kill(_) => {
                self.outside.network.retransmit(Duration::from_millis(1))
            }
            _ => {}
        }
    }

    /// Sometimes strikes just as a delicate message has gone from one node to another.
    pub fn ambush(&mut self, nodes: [usize; 2]) {
        if self.elapsed() < STORM && self.outside.random.u8(..12) == 0 {
            self.strike(nodes);
            self.refresh();
        }
    }

    /// Mostly a broker that is in use, and then as likely its client as any other node.
    fn aim(&mut self) -> [usize; 2] {
        let (in_use, random) = (self.brokers_in_use(), &mut self.outside.random);
        let any = [(); 2].map(|()| random.usize(..self.roles.len()));
        match (random.choice(in_use), random.u8(..6)) {
            (Some(pair), 0 | 1) => pair,
            (Some([broker, _]), 2 | 3) => [broker, any[1]],
            _ => any,
        }
    }

    fn strike(&mut self, mut nodes: [usize; 2]) {
        use Happening::*;
        let (network, random) = (&self.outside.network, &mut self.outside.random);
        let Some(kind) = random.choice(&self.kinds).copied() else { return };
        random.shuffle(&mut nodes);
        let (node, path) = (nodes[0], nodes.map(|node| network.machine(node)));
        let [machine, other] = path;
        let spans = [1..100, 100..3000, 3000..10_000, 8000..STORM.as_millis() as u64];
        let span = random.choice(spans).unwrap();
        let length = Duration::from_millis(random.u64(span));
        let both_ways =
            |other| [[machine, other], [other, machine]].map(|it| (Cut(it), Repair(it)));
        let others = (0..network.machines.len()).filter(|it| *it != machine);
        // A client that dies leaves less to check.
        let may_kill_client = random.u8(..8) == 0;
        let is_up = network.machines[machine] == State::Up;
        let faults = match kind {
            Kind::Kill if may_kill_client || !self.roles[node].client => {
                vec![(Kill(node), Restart(node))]
            }
            Kind::PowerOff if is_up && (may_kill_client || !self.has_client(machine)) => {
                vec![(PowerOff(machine), Boot(machine))]
            }
            Kind::PauseProcess => vec![(PauseProcess(node), ResumeProcess(node))],
            Kind::PauseMachine => vec![(PauseMachine(machine), ResumeMachine(machine))],
            Kind::OneWayCut if other != machine => vec![(Cut(path), Repair(path))],
            Kind::Cut if other != machine => both_ways(other).into(),
            Kind::Isolation => others.flat_map(both_ways).collect(),
            Kind::Delay if other != machine => vec![(Delay(path, length / 2), EndDelay(path))],
            Kind::Reset if self.outside.network.reset(nodes) => Vec::new(),
            Kind::RunnerKill if self.kill_runner() => Vec::new(),
            _ => return,
        };
        self.outside.ledger.tally.count("faults", 1);
        for (fault, remedy) in faults {
            self.suffer(fault);
            self.plan(length, remedy);
        }
    }

    /// It comes back at once if the grid has no other, and else never.
    fn kill_broker(&mut self) {
        let in_use = self.brokers_in_use();
        let Some([node, _]) = self.outside.random.choice(in_use) else { return };
        self.outside.ledger.tally.count("faults", 1);
        let machine = self.outside.network.machine(node);
        let (fault, remedy) = match self.has_client(machine) || self.outside.random.bool() {
            true => (Happening::Kill(node), Happening::Restart(node)),
            false => (Happening::PowerOff(machine), Happening::Boot(machine)),
        };
        self.suffer(fault);
        self.outside.ledger.spare_running();
        let living = || self.roles.iter().zip(&self.nodes).filter(|(_, node)| node.is_some());
        if !living().any(|(it, _)| it.broker) || !living().any(|(it, _)| it.lookup) {
            let delay = Duration::from_millis(self.outside.random.u64(..3000));
            self.plan(delay, remedy);
        }
    }

    /// False if there is none.
    fn kill_runner(&mut self) -> bool {
        let hosts = self.nodes.iter_mut().flatten().filter_map(|node| node.host.as_mut());
        let runners: Vec<_> = hosts.flat_map(|host| &mut host.runners).collect();
        let runner = self.outside.random.choice(runners);
        runner.map(|runner| runner.kill(&mut self.outside.ledger)).is_some()
    }

    /// Each with its client.
    fn brokers_in_use(&self) -> Vec<[usize; 2]> {
        let pair = |node: usize| {
            Some([self.nodes[node].as_ref()?.client.as_ref()?.broker(&self.outside.network)?, node])
        };
        (0..self.nodes.len()).filter_map(pair).collect()
    }

    fn has_client(&self, machine: usize) -> bool {
        self.nodes_on(machine).iter().any(|node| self.roles[*node].client)
    }

    fn nodes_on(&self, machine: usize) -> Vec<usize> {
        (0..self.roles.len())
            .filter(|node| self.outside.network.machine(*node) == machine)
            .collect()
    }
}
