//! Gathering the facts about every node, all at once: the way there, the way back, and its own word.

use std::{
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use futures::{
    FutureExt, StreamExt,
    future::{join_all, try_join},
    stream::{self, FuturesUnordered},
};
use jinni_lookup::Item;
use jinni_net::{Connection, DialError, Dialer, Listener, Server};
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
    links::{Links, ip_of, port_of},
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
    /// Whether it has an address on one of this machine's subnets.
    pub is_beside: bool,
    pub direct: Result<Contact, DialError>,
    /// The broker through which it answered, if there is no direct way.
    pub through: Option<String>,
    /// `None` if there is no way to ask it.
    pub examined: Option<Result<Examined, Status>>,
    /// `None` if it is on this machine, or was not examined.
    pub way_back: Option<WayBack>,
}

/// Whether a node could connect to this machine, and if not why.
pub enum WayBack {
    Open,
    Barred(String),
    Untested(String),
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
pub struct Round<'a> {
    dialer: Dialer,
    links: &'a Links,
    /// Each with whether it is on this machine.
    nodes: Vec<(Arc<Item>, bool)>,
    /// What the other nodes are asked to connect to, and its port.
    target: Option<(Target, u16)>,
    /// Holds the port meanwhile, on a machine that does not serve.
    stand_in: JoinSet<Infallible>,
}

impl<'a> Round<'a> {
    pub async fn begin(
        dialer: &Dialer,
        nodes: Vec<Arc<Item>>,
        links: &'a Links,
        port: u16,
    ) -> Self {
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
        let mut stand_in = JoinSet::new();
        let bind = |port| Listener::bind(port, &links.served()).ok();
        let target = match own.max_by_key(|item| item.offers(service::COMPUTE)) {
            Some(item) => {
                let port = item.addresses.first().and_then(|address| port_of(address));
                port.map(|port| (Target::Node(item.id.to_wire()), port))
            }
            None => bind(port).or_else(|| bind(0)).and_then(|listener| {
                let port = listener.port()?;
                stand_in.spawn(Server::new(dialer.identity()).serve(listener));
                Some((Target::Port(port.into()), port))
            }),
        };
        Self { dialer: dialer.clone(), links, nodes, target, stand_in }
    }

    /// The port that the way back is tested on.
    pub fn port(&self) -> Option<u16> {
        self.target.as_ref().map(|(_, port)| *port)
    }

    pub fn is_alone(&self) -> bool {
        self.nodes.iter().all(|(_, is_here)| *is_here)
    }

    pub fn neighbours(&self) -> Vec<Neighbour> {
        let neighbour = |(item, is_here): &(Arc<Item>, bool)| {
            let address = item.addresses.iter().find(|it| self.links.is_beside(it))?.clone();
            let is_lookup = !is_here && item.offers(service::LOOKUP);
            is_lookup.then(|| Neighbour { node: item.id.into(), name: item.name(), address })
        };
        self.nodes.iter().filter_map(neighbour).collect()
    }

    pub async fn visit_all(mut self) -> Vec<Visit> {
        let visits = stream::iter(self.nodes.clone()).map(|(item, here)| self.visit(item, here));
        let mut visits: Vec<_> = visits.buffered(NODES_AT_ONCE).collect().await;
        // A node may be about to start here, and no call that is passed on can use the port.
        self.stand_in.shutdown().await;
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
            is_beside: item.addresses.iter().any(|address| self.links.is_beside(address)),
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
        let connection = match self.dial(addresses, visit.node()).await {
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

    /// Of several errors, that of an address on this machine's subnet is the one to act on.
    async fn dial(&self, addresses: Vec<String>, node: NodeId) -> Result<Connection, DialError> {
        let (beside, others): (Vec<_>, Vec<_>) =
            addresses.into_iter().partition(|address| self.links.is_beside(address));
        // The first success ends the race, and both errors are kept.
        let flip = |dialled: Result<Connection, DialError>| dialled.map_or_else(Ok, Err);
        let beside = self.dialer.dial_exactly(&beside, Some(node)).map(flip);
        match try_join(beside, self.dialer.dial(&others, Some(node)).map(flip)).await {
            Err(connection) => Ok(connection),
            Ok((DialError::NoAddress, cause) | (cause, _)) => Err(cause),
        }
    }

    async fn question(&self, visit: &mut Visit, connection: &Connection) {
        visit.examined = Some(patiently(examine(connection.clone())).await);
        if !visit.is_here && visit.report().is_some() {
            visit.way_back = Some(self.way_back(connection).await);
        }
    }

    async fn way_back(&self, connection: &Connection) -> WayBack {
        let target = match &self.target {
            None => return WayBack::Untested("no port could be opened here".into()),
            // A call that is passed on does not come from this machine's address.
            Some((Target::Port(_), _)) if !connection.is_direct() => {
                return WayBack::Untested("it is reached only through a broker".into());
            }
            Some((target, _)) => Some(target.clone()),
        };
        let mut doctor = DoctorClient::new(connection.clone());
        let reply = patiently(doctor.dial_back(DialBackRequest { target })).await;
        match reply.map(|reply| reply.into_inner().fault) {
            Ok(fault) if fault.is_empty() => WayBack::Open,
            Ok(fault) => WayBack::Barred(fault),
            Err(status) => WayBack::Untested(status.message().into()),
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
