//! Announcing and finding lookups by multicast DNS. No other module touches `mdns-sd`.
//!
//! Anyone on the link can announce anything, so a sighting is only somewhere to dial.

use std::{net::SocketAddr, time::Duration};

use if_addrs::IfAddr;
use jinni_proto::{GridId, NodeId, limits};
use mdns_sd::{IfKind, Receiver, ResolvedService, ServiceDaemon, ServiceEvent, ServiceInfo};
use tokio::time::timeout;

use crate::Interfaces;

const SERVICE_TYPE: &str = "_jinni._tcp.local.";
/// The identity is in the TXT record, because a name conflict renames the instance.
const GRID_KEY: &str = "grid";
const NODE_KEY: &str = "node";
const GOODBYE_TIMEOUT: Duration = Duration::from_millis(500);

/// Multicast DNS is not working on this machine.
#[derive(Debug, thiserror::Error)]
#[error("mDNS is unavailable: {0}")]
pub struct MdnsError(String);

impl MdnsError {
    fn new(cause: mdns_sd::Error) -> Self {
        Self(cause.to_string())
    }
}

/// A lookup that announced itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sighting {
    /// The grid that it claims to be in.
    pub grid: GridId,
    /// The node that it claims to be.
    pub node: NodeId,
    /// Each is `IP:PORT`, IPv4 first. There is at least one.
    pub addresses: Vec<String>,
}

/// A grid that has a lookup on one of this machine's links.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NearbyGrid {
    /// Which grid.
    pub grid: GridId,
    /// Where the lookup is, as `IP:PORT`.
    pub address: String,
}

/// A running search for lookups, which can also announce one. Dropping it says goodbye.
pub struct Mdns {
    daemon: ServiceDaemon,
    events: Receiver<ServiceEvent>,
}

impl Mdns {
    /// Starts to search on `interfaces`.
    pub fn start(interfaces: &Interfaces) -> Result<Self, MdnsError> {
        let daemon = ServiceDaemon::new().map_err(MdnsError::new)?;
        let search = || {
            if !interfaces.names().is_empty() {
                daemon.disable_interface(IfKind::All)?;
                daemon.enable_interface(interfaces.names().iter().collect::<Vec<_>>())?;
            }
            daemon.browse(SERVICE_TYPE)
        };
        match search() {
            Ok(events) => Ok(Self { daemon, events }),
            Err(cause) => {
                let _ = daemon.shutdown();
                Err(MdnsError::new(cause))
            }
        }
    }

    /// Announces a lookup on `port`, at whatever addresses the interfaces have, now and later.
    pub fn announce(&self, grid: GridId, node: NodeId, port: u16) -> Result<(), MdnsError> {
        let name = node.to_string();
        let text = [(GRID_KEY, grid.to_string()), (NODE_KEY, name.clone())];
        // The machine's own name belongs to the system's responder.
        let host = format!("{name}.local.");
        let service = ServiceInfo::new(SERVICE_TYPE, &name, &host, (), port, &text[..]);
        let mut service = service.map_err(MdnsError::new)?.enable_addr_auto();
        // Probing for a conflict takes most of a second, and no other node has this name.
        service.set_requires_probe(false);
        self.daemon.register(service).map_err(MdnsError::new)
    }

    /// Asks again now, since a search's own queries slow to one an hour. Lookups that were already
    /// seen are reported again.
    pub fn search_again(&mut self) -> Result<(), MdnsError> {
        self.events = self.daemon.browse(SERVICE_TYPE).map_err(MdnsError::new)?;
        Ok(())
    }

    /// The next lookup to be seen, of any grid. Safe to cancel.
    pub async fn next(&mut self) -> Sighting {
        while let Ok(event) = self.events.recv_async().await {
            if let ServiceEvent::ServiceResolved(service) = event
                && let Some(sighting) = read(&service)
            {
                return sighting;
            }
        }
        // The daemon drops a search that falls far behind; `search_again` starts another.
        std::future::pending().await
    }

    /// Withdraws the announcement, and waits briefly for that to be sent.
    pub async fn shutdown(self) {
        if let Ok(done) = self.daemon.shutdown() {
            let _ = timeout(GOODBYE_TIMEOUT, done.recv_async()).await;
        }
    }
}

impl Drop for Mdns {
    fn drop(&mut self) {
        // The daemon's thread outlives its handles unless told to stop.
        let _ = self.daemon.shutdown();
    }
}

fn read(service: &ResolvedService) -> Option<Sighting> {
    let grid = service.get_property_val_str(GRID_KEY)?.parse().ok()?;
    let node = service.get_property_val_str(NODE_KEY)?.parse().ok()?;
    // Scopes are left out: these addresses may reach other machines, and the dialer tries each.
    let mut ips: Vec<_> = service.addresses.iter().map(|it| it.to_ip_addr()).collect();
    ips.sort_by_key(|ip| (ip.is_loopback(), *ip));
    ips.dedup();
    let sockets = ips.into_iter().map(|ip| SocketAddr::new(ip, service.port).to_string());
    let addresses: Vec<_> = sockets.take(limits::ADDRESSES).collect();
    (!addresses.is_empty()).then_some(Sighting { grid, node, addresses })
}

/// The grids on this machine's links. It returns as soon as it has seen one, or after `patience`.
pub async fn nearby_grids(interfaces: &Interfaces, patience: Duration) -> Vec<NearbyGrid> {
    let started = Mdns::start(interfaces).inspect_err(|error| tracing::debug!("{error}"));
    let Ok(mut mdns) = started else { return Vec::new() };
    let mut grids = Vec::<NearbyGrid>::new();
    let mut next = timeout(patience, mdns.next()).await.ok();
    while let Some(Sighting { grid, mut addresses, .. }) = next {
        if grids.iter().all(|known| known.grid != grid) {
            grids.push(NearbyGrid { grid, address: addresses.swap_remove(0) });
        }
        next = futures::FutureExt::now_or_never(mdns.next());
    }
    grids
}

/// Whether this machine is on several IPv4 subnets, one of which holds none of `addresses`.
///
/// Lookups on such a subnet may be unknown to all the others, so only mDNS can reveal them.
pub fn has_subnet_without(addresses: &[String]) -> bool {
    let known = || addresses.iter().filter_map(|it| it.parse::<std::net::SocketAddrV4>().ok());
    let links = if_addrs::get_if_addrs().unwrap_or_default().into_iter();
    let holds_one: Vec<bool> = links
        .filter(|link| link.is_oper_up() && !link.is_loopback() && !link.is_p2p())
        .filter_map(|link| match link.addr {
            IfAddr::V4(v4) => Some(known().any(|it| *it.ip() & v4.netmask == v4.ip & v4.netmask)),
            IfAddr::V6(_) => None,
        })
        .collect();
    holds_one.len() > 1 && holds_one.contains(&false)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mangled_record_gives_addresses_or_nothing() {
        let ids = format!("{} {}", GridId::of_key(&[1]), NodeId::of_key(&[2]));
        jinni_mangle::text(&[&ids], 1000, |ids| {
            let (grid, node) = ids.split_once(' ').unwrap_or_default();
            let text = [(GRID_KEY, grid), (NODE_KEY, node)];
            let service =
                ServiceInfo::new(SERVICE_TYPE, "n", "n.local.", "192.0.2.1", 1, &text[..]);
            let sighting = service.ok().and_then(|it| read(&it.as_resolved_service()));
            sighting.inspect(|it| assert_eq!(it.addresses, ["192.0.2.1:1"])).is_some()
        });
    }
}
