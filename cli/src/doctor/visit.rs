//! Gathering the facts about every node, all at once: the way there, the way back, and its own word.

use std::{
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use futures::{
    StreamExt,
    future::join_all,
    stream::{self, FuturesUnordered},
};
use jinni_lookup::Item;
use jinni_net::{Connection, DialError, Dialer, Interfaces, Listener, Server};
use jinni_proto::{
    NodeId, service,
    v1::{
        DialBackRequest, Examination, ExamineRequest, HostContact, dial_back_request::Target,
        doctor_client::DoctorClient,
    },
};
use tokio::{task::JoinSet, time::timeout};
use tonic::Status;

use super::{
    links::{Links, ip_of},
    multicast::Neighbour,
};

/// Each takes a socket for each of its addresses, and a process may have only 1,024.
const NODES_AT_ONCE: usize = 100;
/// A node's other addresses get this much longer than the first to answer took.
const STRAGGLERS: Duration = Duration::from_millis(300);
/// A node gives up on its own dial after 3 s.
const CALL_PATIENCE: Duration = Duration::from_secs(5);

/// What was learned about one node.
pub struct Visit {
    pub item: Arc<Item>,
    /// Whether it is on this machine.
    pub is_here: bool,
    pub direct: Result<Contact, DialError>,
    /// The broker through which it answered, if there is no direct way.
    pub through: Option<String>,
    /// `None` if there is no way to ask it.
    pub examined: Option<Result<Examined, Status>>,
    /// Whether it could connect to this machine, and if not why. `None` if that is not known.
    pub way_back: Option<Result<(), String>>,
}

pub struct Contact {
    pub address: String,
    /// Its addresses that did not answer.
    pub useless: Vec<String>,
}

pub struct Examined {
    pub report: Examination,
    pub round_trip: Duration,
    /// How far its clock is ahead of this machine's, give or take the round trip.
    pub ahead_millis: i64,
}

impl Visit {
    pub fn node(&self) -> NodeId {
        self.item.id.into()
    }

    pub fn report(&self) -> Option<&Examined> {
        self.examined.as_ref()?.as_ref().ok()
    }

    /// How this node, as a broker, stands with `host`.
    pub fn contact_with(&self, host: &Item) -> Option<&HostContact> {
        let id = host.id.to_wire();
        self.report()?.report.contacts.iter().find(|contact| contact.host == id)
    }
}

/// One round of visits.
pub struct Round {
    dialer: Dialer,
    /// Each with whether it is on this machine.
    nodes: Vec<(Arc<Item>, bool)>,
    /// What the other nodes are asked to connect to, and its port.
    target: Option<(Target, u16)>,
    /// Holds the port meanwhile, on a machine that does not serve.
    _stand_in: JoinSet<Infallible>,
}

impl Round {
    pub async fn begin(dialer: &Dialer, nodes: Vec<Arc<Item>>, links: &Links, port: u16) -> Self {
        // Machines can have an address in common, so only an answer on loopback is proof.
        let place = async |item: Arc<Item>| {
            let loopback =
                Vec::from_iter(item.addresses.iter().filter(|it| is_loopback(it)).cloned());
            let is_here = item.addresses.iter().all(|address| links.is_own(address))
                && dialer.dial_exactly(&loopback, Some(item.id.into())).await.is_ok();
            (item, is_here)
        };
        let nodes = join_all(nodes.into_iter().map(place)).await;
        let own = nodes.iter().filter(|(_, is_here)| *is_here).map(|(item, _)| item);
        let mut _stand_in = JoinSet::new();
        let target = match own.max_by_key(|item| item.offers(service::COMPUTE)) {
            Some(item) => port_of(item).map(|port| (Target::Node(item.id.to_wire()), port)),
            None => Listener::bind(port, &Interfaces::default()).ok().and_then(|listener| {
                let port = listener.port()?;
                _stand_in.spawn(Server::new(dialer.identity()).serve(listener));
                Some((Target::Port(port.into()), port))
            }),
        };
        Self { dialer: dialer.clone(), nodes, target, _stand_in }
    }

    /// Lets go of the port that the way back was tested on, and returns it.
    pub async fn end(mut self) -> Option<u16> {
        self._stand_in.shutdown().await;
        self.target.map(|(_, port)| port)
    }

    pub fn is_alone(&self) -> bool {
        self.nodes.iter().all(|(_, is_here)| *is_here)
    }

    pub fn neighbours(&self, links: &Links) -> Vec<Neighbour> {
        let neighbour = |(item, is_here): &(Arc<Item>, bool)| {
            let address = item.addresses.iter().find(|it| links.is_beside(it))?.clone();
            let is_lookup = !is_here && item.offers(service::LOOKUP);
            is_lookup.then(|| Neighbour { node: item.id.into(), name: item.name(), address })
        };
        self.nodes.iter().filter_map(neighbour).collect()
    }

    pub async fn visit_all(&self) -> Vec<Visit> {
        let visits = stream::iter(self.nodes.clone()).map(|(item, here)| self.visit(item, here));
        let mut visits: Vec<_> = visits.buffered(NODES_AT_ONCE).collect().await;
        let relays: Vec<_> = visits.iter().map(|(visit, _)| relay_for(visit, &visits)).collect();
        let detours = visits.iter_mut().zip(relays).map(async |((visit, _), relay)| {
            if let Some((broker, connection)) = relay {
                self.question(visit, &connection.bound_for(visit.node())).await;
                visit.through = visit.report().map(|_| broker);
            }
        });
        join_all(detours).await;
        visits.into_iter().map(|(visit, _)| visit).collect()
    }

    /// Also returns the connection, if the node is a broker.
    async fn visit(&self, item: Arc<Item>, is_here: bool) -> (Visit, Option<Connection>) {
        let mut visit = Visit {
            item: item.clone(),
            is_here,
            direct: Err(DialError::NoAddress),
            through: None,
            examined: None,
            way_back: None,
        };
        let mut useless = item.addresses.clone();
        useless.retain(|address| !is_loopback(address));
        let addresses = if is_here { item.addresses.clone() } else { useless.clone() };
        let (dialer, node) = (&self.dialer, Some(visit.node()));
        let singly = |address: &String| {
            let address = [address.clone()];
            async move { dialer.dial_exactly(&address, node).await }
        };
        let mut others: FuturesUnordered<_> = useless.iter().map(singly).collect();
        let began = Instant::now();
        let connection = match dialer.dial(&addresses, node).await {
            Ok(connection) => connection,
            Err(cause) => return (Visit { direct: Err(cause), ..visit }, None),
        };
        useless.retain(|address| address != connection.address());
        let sift = async {
            while !useless.is_empty()
                && let Some(dialled) = others.next().await
            {
                useless.retain(|address| !dialled.as_ref().is_ok_and(|it| it.address() == address));
            }
        };
        let patience = STRAGGLERS + 2 * began.elapsed();
        let _ = tokio::join!(self.question(&mut visit, &connection), timeout(patience, sift));
        visit.direct = Ok(Contact { address: connection.address().into(), useless });
        (visit, item.offers(service::BROKER).then_some(connection))
    }

    async fn question(&self, visit: &mut Visit, connection: &Connection) {
        visit.examined = Some(patiently(examine(connection.clone())).await);
        // A call that is passed on does not come from this machine's address.
        let can_ask = |target: &Target| connection.is_direct() || matches!(target, Target::Node(_));
        let target = self.target.clone().map(|(target, _)| target).filter(can_ask);
        if target.is_some() && !visit.is_here && visit.report().is_some() {
            let mut doctor = DoctorClient::new(connection.clone());
            let reply = patiently(doctor.dial_back(DialBackRequest { target })).await;
            let fault = reply.ok().map(|reply| reply.into_inner().fault);
            visit.way_back = fault.map(|fault| if fault.is_empty() { Ok(()) } else { Err(fault) });
        }
    }
}

/// The name of a broker that has a host which is out of direct reach, and the way to that broker.
fn relay_for(host: &Visit, all: &[(Visit, Option<Connection>)]) -> Option<(String, Connection)> {
    host.direct.as_ref().err()?;
    all.iter().find_map(|(broker, connection)| {
        broker.contact_with(&host.item).filter(|contact| contact.fault.is_empty())?;
        Some((broker.item.name(), connection.clone()?))
    })
}

async fn examine(connection: Connection) -> Result<Examined, Status> {
    let asked = Instant::now();
    let report = DoctorClient::new(connection).examine(ExamineRequest {}).await?.into_inner();
    let round_trip = asked.elapsed();
    let midway = (SystemTime::now() - round_trip / 2).duration_since(SystemTime::UNIX_EPOCH);
    let ahead_millis =
        report.unix_millis.saturating_sub(midway.unwrap_or_default().as_millis() as i64);
    Ok(Examined { report, round_trip, ahead_millis })
}

async fn patiently<T>(call: impl Future<Output = Result<T, Status>>) -> Result<T, Status> {
    let silence = |_| Status::unavailable(format!("no answer in {CALL_PATIENCE:?}"));
    timeout(CALL_PATIENCE, call).await.map_err(silence)?
}

fn is_loopback(address: &str) -> bool {
    ip_of(address).is_some_and(|ip| ip.is_loopback())
}

fn port_of(item: &Item) -> Option<u16> {
    item.addresses.first()?.rsplit(':').next()?.parse().ok()
}
