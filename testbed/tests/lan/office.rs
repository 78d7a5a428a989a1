//! The layout that most tests start from.

use std::{fmt::Debug, net::Ipv4Addr};

use jinni_testbed::{Addressing, Lan, Machine, Process, Segment, Signal, executable};

/// What a client says when it changes brokers.
pub const FAILOVER: &str = "the job carries on with the next";

/// One segment, on which machine `a` has created a grid and `desk` has joined it to submit work.
pub struct Office {
    pub lan: Lan,
    pub segment: Segment,
    pub a: Machine,
    /// What `a` was started with.
    pub server: Process,
    pub desk: Machine,
    pub token: String,
}

impl Office {
    /// `a` serves every role, with one slot.
    pub fn new() -> Self {
        Self::with(Addressing::V4, |_| {})
    }

    /// The same, with `prepare` done to both machines before anything starts.
    pub fn with(addressing: Addressing, prepare: impl Fn(&Machine)) -> Self {
        Self::serving(&["up", "--new", "--slots", "1"], addressing, prepare)
    }

    /// `a` serves as lookup and broker, and does not compute.
    pub fn without_hosts() -> Self {
        let office = Self::serving(&["lookup", "--new"], Addressing::V4, |_| {});
        office.a.serve(&["broker", "--port", "4161"]);
        office
    }

    pub fn serving(command: &[&str], addressing: Addressing, prepare: impl Fn(&Machine)) -> Self {
        let lan = Lan::new();
        let segment = lan.segment(addressing);
        let [a, desk] = ["a", "desk"].map(|name| lan.machine(name, &[&segment]));
        prepare(&a);
        prepare(&desk);
        let server = a.serve(command);
        let token = a.invite();
        desk.join(&token);
        Self { lan, segment, a, server, desk, token }
    }

    /// A new machine that has joined no grid.
    pub fn stranger(&self, name: &str) -> Machine {
        self.lan.machine(name, &[&self.segment])
    }

    /// A new machine that has joined, and runs nothing yet.
    pub fn member(&self, name: &str) -> Machine {
        let machine = self.stranger(name);
        machine.join(&self.token);
        machine
    }

    /// Starts `b` and `c` in every role, and leaves `a` the broker that clients choose.
    pub fn add_heirs(&self) -> [(Machine, Process); 2] {
        self.desk.jinni(&["pi", "--intervals", "1000"]).succeed();
        let heirs = ["b", "c"].map(|name| self.member(name)).map(|it| (it.clone(), up(&it)));
        self.desk.wait_for_hosts(&["a", "b", "c"]);
        heirs
    }

    /// Gives `a` a new address, so that the token's hints lead nowhere. The grid is left running.
    pub fn outdate_hints(&mut self) {
        stop(&self.server);
        self.a.link(0).change_address();
        self.server = up(&self.a);
    }
}

/// Serves every role, with one slot.
#[track_caller]
pub fn up(machine: &Machine) -> Process {
    machine.serve(&["up", "--slots", "1"])
}

/// Serves as a host alone, with one slot.
#[track_caller]
pub fn compute(machine: &Machine) -> Process {
    machine.serve(&["compute", "--slots", "1"])
}

/// Stops a serving process as a service manager does.
#[track_caller]
pub fn stop(server: &Process) {
    server.signal(Signal::TERM);
    server.succeed();
}

/// Starts the program in `examples/probe.rs`.
pub fn probe(machine: &Machine, args: &[&str]) -> Process {
    machine.start(executable("examples/probe"), args)
}

/// Whether `from` can open a TCP connection to the address.
pub fn connects(from: &Machine, address: Ipv4Addr, port: u16) -> bool {
    let script = format!(": <>/dev/tcp/{address}/{port}");
    from.start("timeout", &["1", "bash", "-c", &script]).wait().status.success()
}

/// Requires one of several attempts to take less time, or less traffic, than `limit`. A busy machine
/// slows some attempts and has their transfers rerouted, whereas a fault in the product spoils all.
#[track_caller]
pub fn assert_can_take_under<T: PartialOrd + Debug + Copy>(limit: T, attempt: impl FnMut() -> T) {
    let mut times = Vec::new();
    let mut attempts = std::iter::repeat_with(attempt).take(5).inspect(|time| times.push(*time));
    assert!(attempts.any(|time| time < limit), "none took under {limit:?}: {times:?}");
}

/// Requires `text` to contain every one of `phrases`.
#[track_caller]
pub fn assert_mentions(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "{phrase:?} is missing from:\n{text}");
    }
}
