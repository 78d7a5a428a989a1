//! This machine's network interfaces, and what they say about an address.

use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
};

use if_addrs::{IfAddr, Interface};
use jinni_net::{Interfaces, UnknownInterface};

use super::{
    finding::{Check, Finding, some_of},
    visit::Visit,
};

pub struct Links {
    /// One entry for each address, loopback's among them.
    all: Vec<Interface>,
    chosen: Result<Interfaces, UnknownInterface>,
}

impl Links {
    /// `chosen` are the interfaces that the settings name.
    pub fn of_machine(chosen: Vec<String>) -> Self {
        Self { all: if_addrs::get_if_addrs().unwrap_or_default(), chosen: Interfaces::only(chosen) }
    }

    /// Those that a node here would serve on. A mistake in the settings opens no link.
    pub fn served(&self) -> Interfaces {
        self.chosen.as_ref().map_or_else(|_| Interfaces::loopback(), Clone::clone)
    }

    pub fn judge(&self) -> Finding {
        if let Err(unknown) = &self.chosen {
            let fix = "correct or remove `interface` in the settings file or JINNI_INTERFACE";
            return Finding::failure(Check::Interfaces, "", unknown.to_string(), fix);
        }
        let links = self.by_name();
        if links.is_empty() {
            return Finding::warning(
                Check::Interfaces,
                "",
                "no link is up with an address, so only this machine can take part",
                "plug in the cable, or join the Wi-Fi network that the other machines are on",
            );
        }
        let show = |(name, ips): (&&str, &Vec<IpAddr>)| {
            format!("{name} ({})", some_of(ips.iter().map(ToString::to_string)))
        };
        let note = match self.outward().all(Interface::is_link_local) {
            true => "; with only link-local addresses, the grid ends at this link",
            false => "",
        };
        Finding::ok(Check::Interfaces, "", some_of(links.iter().map(show)) + note)
    }

    /// The nodes on this machine that keep off some of its links.
    pub fn left_out(&self, visits: &[Visit]) -> Vec<Finding> {
        let describe = |visit: &Visit| {
            let served: Vec<_> = visit.item.addresses.iter().filter_map(|it| ip_of(it)).collect();
            let mut links = self.by_name();
            links.retain(|_, ips| !ips.iter().any(|ip| served.contains(ip)));
            let names = some_of(links.keys().map(ToString::to_string));
            let text = format!("does not serve on {names}; to serve there too, drop --interface");
            (!links.is_empty()).then(|| Finding::ok(Check::Interfaces, &visit.item.name(), text))
        };
        visits.iter().filter(|visit| visit.is_here).filter_map(describe).collect()
    }

    pub fn is_own(&self, address: &str) -> bool {
        self.all.iter().any(|link| Some(link.ip()) == ip_of(address))
    }

    /// Whether another machine's `address` is on the subnet of a link that this one serves on.
    pub fn is_beside(&self, address: &str) -> bool {
        let holds = |link: &Interface| match (&link.addr, ip_of(address)) {
            (IfAddr::V4(own), Some(IpAddr::V4(ip))) => ip & own.netmask == own.ip & own.netmask,
            (IfAddr::V6(own), Some(IpAddr::V6(ip))) => {
                !ip.is_unicast_link_local() && ip & own.netmask == own.ip & own.netmask
            }
            _ => false,
        };
        let served = self.served();
        let is_served =
            |link: &&Interface| served.names().is_empty() || served.names().contains(&link.name);
        !self.is_own(address)
            && self.outward().filter(is_served).filter(|link| !link.is_p2p()).any(holds)
    }

    fn outward(&self) -> impl Iterator<Item = &Interface> {
        self.all.iter().filter(|link| link.is_oper_up() && !link.is_loopback())
    }

    fn by_name(&self) -> BTreeMap<&str, Vec<IpAddr>> {
        let mut links = BTreeMap::<_, Vec<_>>::new();
        self.outward().for_each(|link| links.entry(&*link.name).or_default().push(link.ip()));
        links
    }
}

pub fn ip_of(address: &str) -> Option<IpAddr> {
    address.parse::<SocketAddr>().ok().map(|socket| socket.ip())
}

pub fn port_of(address: &str) -> Option<u16> {
    address.rsplit(':').next()?.parse().ok()
}
