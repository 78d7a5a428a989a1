//! The LAN: its switches, and the machines plugged into them.

use std::{
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicU8, Ordering},
    },
    thread,
};

use parking_lot::Mutex;
use tempfile::TempDir;

use crate::{Machine, namespace::Namespace};

/// Machines and the switches between them. Dropping it kills their programs and removes their files.
pub struct Lan {
    /// Holds every bridge, and the far end of every cable.
    switches: Arc<Namespace>,
    segments: AtomicU8,
    machines: Mutex<Vec<Machine>>,
    scratch: TempDir,
}

/// One switch, with a subnet of its own. Nothing routes between segments.
pub struct Segment {
    pub(crate) number: u8,
    pub(crate) addressing: Addressing,
}

/// The addresses that the links on a segment get.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Addressing {
    /// IPv4 alone.
    V4,
    /// IPv6 alone: a routable address and a link-local one.
    V6,
    /// All of the addresses of [`V4`](Self::V4) and [`V6`](Self::V6).
    DualStack,
    /// Nothing but an IPv6 link-local address, as on a cable between two laptops.
    LinkLocal,
}

impl Lan {
    /// A LAN with no segments and no machines.
    pub fn new() -> Self {
        Self {
            switches: Arc::new(Namespace::outermost()),
            segments: AtomicU8::new(0),
            machines: Mutex::default(),
            scratch: TempDir::with_prefix("jinni-lan-").expect("there is a temporary folder"),
        }
    }

    /// Adds a switch.
    pub fn segment(&self, addressing: Addressing) -> Segment {
        let number = self.segments.fetch_add(1, Ordering::Relaxed) + 1;
        let segment = Segment { number, addressing };
        let bridge = segment.bridge();
        // With snooping, multicast would depend on when each machine's membership was heard.
        self.switches.shell(&format!(
            "ip link add name {bridge} type bridge mcast_snooping 0
             ip link set dev {bridge} addrgenmode none up"
        ));
        segment
    }

    /// Adds a machine with this host name, and links `eth0`, `eth1` and so on to `segments`.
    pub fn machine(&self, name: &str, segments: &[&Segment]) -> Machine {
        let mut machines = self.machines.lock();
        let number = u16::try_from(machines.len() + 1).expect("a subnet has room");
        let folder = self.folder().join(name);
        let machine = Machine::assemble(name, number, folder, &self.switches, segments);
        machines.push(machine.clone());
        machine
    }

    /// A scratch folder that every machine sees.
    pub fn folder(&self) -> &Path {
        self.scratch.path()
    }
}

impl Default for Lan {
    fn default() -> Self {
        Self::new()
    }
}

impl Drop for Lan {
    fn drop(&mut self) {
        let machines = self.machines.get_mut();
        if thread::panicking() {
            machines.iter().for_each(|machine| eprint!("{}", machine.report()));
        }
        machines.iter().for_each(Machine::halt);
    }
}

impl Segment {
    pub(crate) fn bridge(&self) -> String {
        format!("switch{}", self.number)
    }
}
