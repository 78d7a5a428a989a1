//! A grid on one segment, and ways to look at its processes.

use std::{
    fs,
    time::{Duration, SystemTime},
};

use jinni_testbed::{Addressing, Lan, Machine, Process, Segment};

pub struct Site {
    lan: Lan,
    segment: Segment,
    token: String,
    /// The machine that made the grid, and what it serves with.
    pub first: (Machine, Process),
    /// A machine that only submits.
    pub desk: Machine,
}

impl Site {
    pub fn new(command: &[&str]) -> Self {
        let lan = Lan::new();
        let segment = lan.segment(Addressing::V4);
        let [a, desk] = ["a", "desk"].map(|name| lan.machine(name, &[&segment]));
        let server = a.serve(&[command, &["--new"]].concat());
        let token = a.invite();
        desk.join(&token);
        Self { lan, segment, token, first: (a, server), desk }
    }

    pub fn member(&self, name: &str) -> Machine {
        let machine = self.lan.machine(name, &[&self.segment]);
        machine.join(&self.token);
        machine
    }

    pub fn node(&self, name: &str, command: &[&str]) -> (Machine, Process) {
        let machine = self.member(name);
        let server = machine.serve(command);
        (machine, server)
    }
}

/// Starts this program on a machine.
pub fn start(machine: &Machine, args: &[&str]) -> Process {
    machine.start(std::env::current_exe().unwrap(), args)
}

/// The time of day, which every machine shares.
pub fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap()
}

/// Resident memory that is not a mapped file, in bytes.
pub fn heap(process: &Process) -> u64 {
    let status = fs::read_to_string(format!("/proc/{}/status", process.id())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<u64>().unwrap() << 10
}

pub fn descriptors(process: &Process) -> u64 {
    fs::read_dir(format!("/proc/{}/fd", process.id())).unwrap().count() as u64
}

/// The CPU time of its threads.
pub fn cpu(process: &Process) -> Duration {
    let threads = fs::read_dir(format!("/proc/{}/task", process.id())).unwrap().flatten();
    let stats = threads.filter_map(|it| fs::read_to_string(it.path().join("schedstat")).ok());
    Duration::from_nanos(stats.filter_map(|it| it.split(' ').next()?.parse::<u64>().ok()).sum())
}

pub fn median<T: Ord + Copy>(values: impl IntoIterator<Item = T>) -> T {
    let mut values = Vec::from_iter(values);
    values.sort_unstable();
    values[values.len() / 2]
}
