//! One process, with any of the roles.

use std::time::Instant;

use fastrand::Rng;
use jinni_lookup::{Item, Stamp};
use jinni_proto::{ServiceId, UserId, names, service};

use super::{
    broker::Broker,
    client::Client,
    host::Host,
    ledger::Ledger,
    lookup::{Lookup, Membership},
    network::{Message, Network, Service, Socket},
};

/// All that lies outside a process.
pub struct Outside {
    pub network: Network,
    pub ledger: Ledger,
    pub random: Rng,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Roles {
    pub lookup: bool,
    pub broker: bool,
    /// 0 if it is no host.
    pub slots: u32,
    pub client: bool,
}

pub struct Node {
    pub membership: Membership,
    lookup: Option<Lookup>,
    pub broker: Option<Broker>,
    pub host: Option<Host>,
    pub client: Option<Client>,
}

pub fn id_of(node: usize) -> ServiceId {
    ServiceId::from_wire(&[node as u8; 16]).unwrap()
}

pub fn node_of(id: ServiceId) -> usize {
    id.to_wire()[0].into()
}

pub fn name_of(node: usize) -> String {
    format!("n{node}")
}

pub fn user() -> UserId {
    UserId::from_wire(&[0; 16]).unwrap()
}

impl Node {
    pub fn start(
        node: usize,
        roles: Roles,
        lookups: &[usize],
        incarnation: u64,
        outside: &mut Outside,
    ) -> Self {
        let now = outside.network.now;
        let offered = [(roles.broker, service::BROKER), (roles.slots > 0, service::COMPUTE)];
        let types: Vec<_> = offered.iter().filter(|it| it.0).map(|it| it.1.to_owned()).collect();
        let item = (!types.is_empty()).then(|| Item {
            attributes: [(names::NAME.into(), name_of(node).into())].into(),
            stamp: Stamp { incarnation, revision: 0 },
            ..Item::new(id_of(node), types)
        });
        Self {
            membership: Membership::new(node, item, lookups, now),
            lookup: roles.lookup.then(|| Lookup::new(incarnation, now)),
            broker: roles.broker.then(|| Broker::new(node)),
            host: (roles.slots > 0).then(|| Host::new(node, roles.slots, outside)),
            client: roles.client.then(|| Client::new(node, outside)),
        }
    }

    /// Takes a message, if one has come, and does what is due.
    pub fn turn(&mut self, arrival: Option<(Socket, Message)>, outside: &mut Outside) {
        let Self { membership, lookup, broker, host, client } = self;
        if let Some(host) = host {
            host.begin_turn(outside);
        }
        if let Some((socket, message)) = arrival {
            let network = &mut outside.network;
            match (network.service(socket), socket.is_server) {
                (Service::Lookup, false) => membership.on_message(socket, message, network),
                (Service::Lookup, true) => {
                    lookup.as_mut().unwrap().on_message(socket, message, network)
                }
                (Service::Broker, true) => {
                    broker.as_mut().unwrap().on_client_message(socket, message, network)
                }
                (Service::Compute, false) => {
                    broker.as_mut().unwrap().on_host_message(socket, message, network)
                }
                (Service::Compute, true) => {
                    host.as_mut().unwrap().on_message(socket, message, outside)
                }
                (Service::Broker, false) => {
                    client.as_mut().unwrap().on_message(
                        socket,
                        message,
                        &mut membership.tracker,
                        outside,
                    );
                }
            }
        }
        if let Some(lookup) = lookup {
            lookup.tend(&mut outside.network);
        }
        membership.tend(&mut outside.network);
        let changes = membership.tracker.take_events();
        if let Some(broker) = broker {
            broker.tend(changes, &mut outside.network);
        }
        if let Some(host) = host {
            host.end_turn(outside);
        }
        if let Some(client) = client {
            client.tend(&mut membership.tracker, outside);
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        let deadlines = [
            self.membership.deadline(),
            self.lookup.as_ref().map(|lookup| lookup.next_sweep),
            self.broker.as_ref().and_then(Broker::deadline),
            self.host.as_ref().and_then(Host::deadline),
            self.client.as_ref().and_then(Client::deadline),
        ];
        deadlines.into_iter().flatten().min()
    }
}
