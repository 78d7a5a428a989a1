//! The cable from a machine to a switch, and what can go wrong with it.

use std::{
    net::Ipv4Addr,
    sync::{
        Arc,
        atomic::{AtomicU16, Ordering},
    },
};

use crate::{Addressing, Segment, namespace::Namespace, wait_until};

/// The host numbers from here up are not given to machines.
const SPARE: u16 = 0x8000;
const SILENT_GATEWAY: u16 = 0xfffe;
const GROUP_BIT: &str = "01:00:00:00:00:00";

/// A machine's connection to one segment.
pub struct Link {
    machine: Arc<Namespace>,
    switches: Arc<Namespace>,
    /// The interface on the machine.
    name: String,
    /// The interface on the switch.
    port: String,
    subnet: u8,
    addressing: Addressing,
    host: AtomicU16,
}

/// Which way traffic goes, as a machine sees it.
#[derive(Clone, Copy, Debug)]
pub enum Direction {
    /// To the machine.
    In,
    /// From the machine.
    Out,
}

impl Link {
    pub(crate) fn connect(
        machine: &Arc<Namespace>,
        host: u16,
        index: usize,
        switches: &Arc<Namespace>,
        segment: &Segment,
    ) -> Self {
        let link = Self {
            machine: machine.clone(),
            switches: switches.clone(),
            name: format!("eth{index}"),
            port: format!("port{host}-{index}"),
            subnet: segment.number,
            addressing: segment.addressing,
            host: host.into(),
        };
        let Self { name, port, .. } = &link;
        switches.shell(&format!(
            "ip link add name {port} type veth peer name {name} netns {}
             ip link set dev {port} addrgenmode none master {}",
            machine.id(),
            segment.bridge()
        ));
        machine
            .shell(&format!("ip link set dev {name} addrgenmode none up\n{}", link.assignment()));
        link.plug_in();
        link
    }

    /// The interface's name on its machine.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The present IPv4 address.
    #[track_caller]
    pub fn ipv4(&self) -> Ipv4Addr {
        assert!(matches!(self.addressing, Addressing::V4 | Addressing::DualStack), "no IPv4 here");
        self.ipv4_of(self.host.load(Ordering::Relaxed))
    }

    /// Takes the carrier away. Nobody at the other end of a connection is told.
    pub fn pull_cable(&self) {
        self.switches.shell(&format!("ip link set dev {} down", self.port));
    }

    /// Undoes [`pull_cable`](Self::pull_cable), and returns once packets pass.
    pub fn plug_in(&self) {
        self.switches.shell(&format!("ip link set dev {} up", self.port));
        let shows = |end: &Namespace, interface, state| {
            end.shell(&format!("ip -details link show dev {interface}")).contains(state)
        };
        wait_until("the link to come up", || {
            shows(&self.switches, &self.port, "state forwarding")
                && shows(&self.machine, &self.name, "state UP")
        });
    }

    /// Limits each direction to this many megabits a second.
    pub fn shape(&self, mbit: u32) {
        // A bucket of 4 ms rides out a late timer, and must hold a whole offloaded segment.
        let burst = (u64::from(mbit) * 500).max(80_000);
        for (end, interface) in [(&self.machine, &self.name), (&self.switches, &self.port)] {
            end.shell(&format!(
                "tc qdisc replace dev {interface} root tbf rate {mbit}mbit burst {burst} latency 50ms"
            ));
        }
    }

    /// Has the switch drop multicast datagrams. IPv6 neighbour discovery still works.
    pub fn drop_multicast(&self, directions: &[Direction]) {
        let port = &self.port;
        for direction in directions {
            let hook = match direction {
                Direction::In => "egress",
                Direction::Out => "ingress",
            };
            self.switches.shell(&format!(
                "nft 'table netdev {port} {{
                    chain multicast-{hook} {{
                        type filter hook {hook} device {port} priority 0;
                        ether daddr & {GROUP_BIT} == {GROUP_BIT} meta l4proto udp drop
                    }}
                }}'"
            ));
        }
    }

    /// Makes packets for other subnets vanish, as behind a real router, so that a connection to
    /// one hangs. Without this it fails at once, for want of a route.
    pub fn add_silent_gateway(&self) {
        let (name, gateway) = (&self.name, self.ipv4_of(SILENT_GATEWAY));
        self.machine.shell(&format!(
            "ip neighbour add {gateway} lladdr 02:00:00:00:00:01 nud permanent dev {name}
             ip route add default via {gateway} dev {name}"
        ));
    }

    /// Replaces every address with another in the same subnet, as a new DHCP lease does. A second
    /// call brings the first addresses back.
    pub fn change_address(&self) {
        self.host.fetch_xor(SPARE, Ordering::Relaxed);
        self.machine.shell(&format!("ip address flush dev {}\n{}", self.name, self.assignment()));
    }

    /// The bytes that have crossed so far, headers included.
    pub fn bytes(&self, direction: Direction) -> u64 {
        let column = match direction {
            Direction::In => 0,
            Direction::Out => 8,
        };
        let (table, label) = (self.machine.link_counters(), format!("{}:", self.name));
        let row = table.lines().find_map(|line| line.trim_start().strip_prefix(&label));
        let count = row.and_then(|row| row.split_whitespace().nth(column)?.parse().ok());
        count.expect("the kernel counts every link")
    }

    /// The script that gives the link its addresses, usable at once.
    fn assignment(&self) -> String {
        let (subnet, host) = (self.subnet, self.host.load(Ordering::Relaxed));
        let v4 = format!("{}/16", self.ipv4_of(host));
        let v6 = format!("fd00:{subnet:x}::{host:x}/64 nodad");
        let link_local = format!("fe80::{subnet:x}:{host:x}/64 nodad");
        let addresses = match self.addressing {
            Addressing::V4 => vec![v4],
            Addressing::V6 => vec![v6, link_local],
            Addressing::DualStack => vec![v4, v6, link_local],
            Addressing::LinkLocal => vec![link_local],
        };
        let add = |address| format!("ip address add {address} dev {}\n", self.name);
        addresses.into_iter().map(add).collect()
    }

    fn ipv4_of(&self, host: u16) -> Ipv4Addr {
        let [high, low] = host.to_be_bytes();
        Ipv4Addr::new(10, self.subnet, high, low)
    }
}
