//! A grid for tests that count bytes: a broker that computes nothing, a desk, and some hosts.

use std::{fs, path::PathBuf};

use jinni_testbed::{Direction, Machine, Process, executable};

use crate::office::Office;

pub struct Yard {
    pub office: Office,
    pub hosts: Vec<Machine>,
    pub servers: Vec<Process>,
}

impl Yard {
    /// The hosts are `h0`, `h1` and so on.
    pub fn new(count: usize) -> Self {
        Self::with(count, |_, _| Vec::new())
    }

    /// `prepare` is given each host before it starts, and returns more options for it.
    pub fn with(count: usize, prepare: impl Fn(usize, &Machine) -> Vec<&'static str>) -> Self {
        let office = Office::without_hosts();
        let hosts: Vec<_> = (0..count).map(|it| office.member(&format!("h{it}"))).collect();
        let start = |(index, host)| Self::serve(host, &prepare(index, host));
        let servers = hosts.iter().enumerate().map(start).collect();
        office.desk.wait_for_hosts(&Vec::from_iter(hosts.iter().map(Machine::name)));
        Self { office, hosts, servers }
    }

    /// A host that is told its bandwidth sends no probes, which would spoil the counts.
    pub fn serve(host: &Machine, options: &[&str]) -> Process {
        host.serve(
            &[&["compute", "--slots", "1", "--attr", "bandwidth_mbit=200"], options].concat(),
        )
    }

    pub fn shape(&self, mbit: u32) {
        self.hosts.iter().chain([&self.office.desk]).for_each(|it| it.link(0).shape(mbit));
    }

    /// Starts the program in `examples/porter.rs`.
    pub fn porter(&self, steps: &[&str]) -> Process {
        self.office.desk.start(executable("examples/porter"), steps)
    }

    /// Lets a porter go on from the step `wait:NAME`.
    pub fn release(&self, name: &str) {
        fs::write(self.office.desk.folder().join(name), "").unwrap();
    }

    /// The files in a host's cache whose names begin so.
    pub fn cached(&self, host: usize, start: &str) -> Vec<PathBuf> {
        let found = self.hosts[host].shell(&format!(
            "find '{}' -path '*/blobs-v1/*' -type f -name '{start}*'",
            self.hosts[host].folder().display()
        ));
        found.lines().map(PathBuf::from).collect()
    }
}

/// Returns a function that says how many bytes have crossed a machine's link since this call.
pub fn meter(machine: &Machine, direction: Direction) -> impl Fn() -> u64 + use<> {
    let (machine, start) = (machine.clone(), machine.link(0).bytes(direction));
    move || machine.link(0).bytes(direction) - start
}

pub fn lines(process: &Process) -> Vec<String> {
    process.succeed().stdout.lines().map(String::from).collect()
}
