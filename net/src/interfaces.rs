//! The network interfaces that a node uses, and its addresses on them.

use std::net::{IpAddr, SocketAddr};

use if_addrs::Interface;
use jinni_proto::limits;

/// A choice of network interfaces. The default is all of them, present and future.
#[derive(Clone, Debug, Default)]
pub struct Interfaces(Vec<String>);

/// No interface with an address has this name.
#[derive(Debug, thiserror::Error)]
#[error("no network interface named {name:?} has an address; these do: {}", known.join(", "))]
pub struct UnknownInterface {
    name: String,
    known: Vec<String>,
}

impl Interfaces {
    /// Only the interfaces named, and loopback. With no names, all.
    pub fn only(mut names: Vec<String>) -> Result<Self, UnknownInterface> {
        let mut known: Vec<_> = system_addresses().map(|interface| interface.name).collect();
        known.sort();
        known.dedup();
        if let Some(name) = names.iter().find(|name| !known.contains(name)) {
            return Err(UnknownInterface { name: name.clone(), known });
        }
        if !names.is_empty() {
            names.extend(Self::loopback().0);
        }
        names.sort();
        names.dedup();
        Ok(Self(names))
    }

    /// Only the interface that no other machine reaches.
    pub fn loopback() -> Self {
        Self(vec!["lo".to_owned()])
    }

    /// The chosen names, loopback among them. Empty if all interfaces are used.
    pub fn names(&self) -> &[String] {
        &self.0
    }

    /// Whether an address of this machine is on one of them.
    pub(crate) fn include(&self, ip: IpAddr) -> bool {
        self.0.is_empty() || system_addresses().any(|it| it.ip() == ip && self.0.contains(&it.name))
    }

    /// Where a listener on `port` can be reached now, the likeliest address first.
    pub fn addresses(&self, port: u16) -> Vec<SocketAddr> {
        let mut chosen: Vec<_> = system_addresses()
            .filter(|it| self.0.is_empty() || self.0.contains(&it.name))
            .filter(|it| it.ip().is_ipv4() || !it.is_loopback())
            .map(|it| (it.is_loopback(), it.is_link_local(), !it.is_oper_up(), it.ip()))
            .collect();
        chosen.sort();
        chosen.dedup();
        chosen.into_iter().take(limits::ADDRESSES).map(|(.., ip)| (ip, port).into()).collect()
    }
}

/// A link-local IPv6 address does not say which link it is on, so it stands for one on each.
pub(crate) fn with_scopes(address: SocketAddr) -> Vec<SocketAddr> {
    match address {
        SocketAddr::V6(mut v6) if v6.ip().is_unicast_link_local() && v6.scope_id() == 0 => {
            let links = system_addresses()
                .filter(|it| matches!(it.ip(), IpAddr::V6(ip) if ip.is_unicast_link_local()));
            let scoped = |index| {
                v6.set_scope_id(index);
                v6.into()
            };
            links.filter_map(|it| it.index).map(scoped).collect()
        }
        _ => vec![address],
    }
}

fn system_addresses() -> impl Iterator<Item = Interface> {
    if_addrs::get_if_addrs().unwrap_or_default().into_iter()
}
