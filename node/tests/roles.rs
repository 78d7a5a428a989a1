//! Every method against every role, on real connections to a real node.

use std::{convert::Infallible, fs};

use futures::{StreamExt, TryStreamExt};
use jinni_compute::ComputeOptions;
use jinni_net::*;
use jinni_node::{Node, NodeOptions};
use jinni_proto::{
    BlobId, NodeId, UserId,
    v1::{
        AdmitLane, HostRef, HostsRequest, Need, ReadRequest, Span, ToHost,
        broker_client::BrokerClient, compute_client::ComputeClient, from_host,
        store_client::StoreClient, to_host,
    },
};
use jinni_store::Courier;
use prost::Message;
use tempfile::TempDir;
use tonic::{Code, Status, body::Body};
use tower::ServiceExt;

/// This is what the gate's table is checked against. A method in neither list fails the test.
const FOR_GUESTS: &[&str] = &[
    "Broker/Hosts",
    "Broker/Run",
    "Compute/Work",
    "Detached/Collect",
    "Detached/Read",
    "Detached/Release",
    "Detached/Submit",
    "Health/Check",
    "Health/Watch",
    "Jobs/Cancel",
    "Jobs/List",
    "Jobs/Show",
    "Jobs/Tally",
    "Lookup/Browse",
    "Lookup/Cancel",
    "Lookup/Query",
    "Lookup/Renew",
    "Lookup/Watch",
    "Revocations/Share",
    "ServerReflection/ServerReflectionInfo",
    "Store/Keep",
    "Store/Probe",
    "Store/Read",
    "Store/Receive",
];
const FOR_MEMBERS: &[&str] = &[
    "Admin/Change",
    "Admin/Inspect",
    "Doctor/DialBack",
    "Doctor/Examine",
    "Holds/Hold",
    "Lookup/Modify",
    "Lookup/Refer",
    "Lookup/Register",
];

const NO_GUESTS: &str = "this host is closed to guests";

struct Grid {
    home: Home,
    node: Node,
    id: NodeId,
    addresses: Vec<String>,
    revoked: Credential,
    folder: TempDir,
}

impl Grid {
    fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let home = Home::at(folder.path().join("state"));
        let grid = home.create_grid().unwrap().credential.grid();
        let revoked = home.invite("gone", Role::Member).unwrap().credential;
        home.revoke(grid, &[revoked.user()]).unwrap();
        let identity =
            Identity::ephemeral(&home.membership().unwrap().unwrap().credential).unwrap();
        let (id, listener) = (identity.peer().node, Listener::loopback().unwrap());
        let (addresses, facts) = (listener.locator()(), jinni_compute::detect());
        let compute = Some(ComputeOptions {
            refuses_guests: NO_GUESTS.into(),
            ..ComputeOptions::for_machine(&facts, folder.path().join("host"))
        });
        let options = NodeOptions {
            lookup: true,
            broker: true,
            compute,
            facts,
            jobs: Some(folder.path().join("jobs")),
            ..<_>::default()
        };
        let node = Node::start(listener, Dialer::new(identity), options).unwrap();
        Self { home, node, id, addresses, revoked, folder }
    }

    fn dialer(&self, role: Role) -> Dialer {
        Dialer::new(Identity::ephemeral(&self.home.invite("a", role).unwrap().credential).unwrap())
    }

    async fn dial(&self, dialer: &Dialer) -> Connection {
        dialer.dial(&self.addresses, None).await.unwrap()
    }

    async fn connect(&self, role: Role) -> Connection {
        self.dial(&self.dialer(role)).await
    }

    /// A connection that a member's host has made for a runner of `user`'s.
    async fn tunnel(&self, user: UserId, role: Role) -> Connection {
        let (host, (tunnel, mouth)) = (self.dialer(Role::Member), Tunnel::pair().unwrap());
        let doors = Server::new(host.identity()).doors().clone();
        let runner = Dialer::through(tunnel.clone()).unwrap();
        tokio::spawn(async move { (mouth.serve(host, doors, user, role).await, tunnel) });
        self.dial(&runner).await
    }

    /// Each way in which a guest's calls can arrive. In most it claims to be `member`.
    async fn guests_posing_as(&self, member: UserId) -> [(&'static str, Connection); 4] {
        let (guest, pose) =
            (UserId::random(), |it: Connection| it.acting_for(member, Role::Member));
        [
            ("a guest", self.connect(Role::Guest).await),
            ("a guest that poses", pose(self.connect(Role::Guest).await)),
            (
                "a member for a guest",
                self.connect(Role::Member).await.acting_for(guest, Role::Guest),
            ),
            ("a guest's runner that poses", pose(self.tunnel(guest, Role::Guest).await)),
        ]
    }
}

/// The path of every method that a node serves.
fn paths() -> Vec<String> {
    let sets = [
        jinni_proto::DESCRIPTORS,
        tonic_health::pb::FILE_DESCRIPTOR_SET,
        tonic_reflection::pb::v1::FILE_DESCRIPTOR_SET,
    ];
    let mut paths = Vec::new();
    for file in sets.iter().flat_map(|it| prost_types::FileDescriptorSet::decode(*it).unwrap().file)
    {
        for service in &file.service {
            let prefix = format!("/{}.{}", file.package(), service.name());
            paths.extend(service.method.iter().map(|it| format!("{prefix}/{}", it.name())));
        }
    }
    paths
}

/// Why the gate refuses a call with no messages, if it does. The service has its own complaints.
async fn refusal(connection: &Connection, path: &str) -> Option<String> {
    let request = http::Request::post(path).header("content-type", "application/grpc");
    let answer = connection.clone().oneshot(request.body(Body::empty()).unwrap()).await.unwrap();
    let status = Status::from_header_map(answer.headers())?;
    (status.code() == Code::PermissionDenied).then(|| status.message().into())
}

#[tokio::test]
async fn every_method_admits_exactly_the_roles_that_it_should() {
    let grid = Grid::start();
    let guests = grid.guests_posing_as(UserId::random()).await;
    let members = [
        ("the admin", grid.connect(Role::Admin).await),
        ("a member", grid.connect(Role::Member).await),
        ("a member's runner", grid.tunnel(UserId::random(), Role::Member).await),
    ];
    let revoked_runner = grid.tunnel(grid.revoked.user(), Role::Member).await;
    let paths = paths();
    assert_eq!(paths.len(), FOR_GUESTS.len() + FOR_MEMBERS.len(), "list each of {paths:#?}");
    for path in &paths {
        let method = path.rsplit('.').next().unwrap();
        let is_for_guests = FOR_GUESTS.contains(&method);
        assert!(is_for_guests != FOR_MEMBERS.contains(&method), "say here who may call {method}");
        assert!(Role::required_for(path).is_some(), "{path} is missing from net/src/access.rs");
        for (who, connection) in &members {
            assert_eq!(refusal(connection, path).await, None, "{who} calls {method}");
        }
        for (who, connection) in &guests {
            let told = refusal(connection, path).await;
            assert_eq!(told.is_none(), is_for_guests, "{who} calls {method}: {told:?}");
            assert!(told.is_none_or(|told| told.starts_with("a guest may not call")));
            if !is_for_guests {
                let told = refusal(&connection.clone().bound_for(grid.id), path).await;
                assert!(told.is_some(), "{who} calls {method} through a broker");
            }
        }
        // It has not heard yet, and is about to be cut off, so each call needs a new start.
        let unaware = Token { credential: grid.revoked.clone(), locators: vec![] }.reveal();
        let unaware = Identity::ephemeral(&unaware.parse::<Token>().unwrap().credential).unwrap();
        for connection in [&grid.dial(&Dialer::new(unaware)).await, &revoked_runner] {
            let expected = (method != "Revocations/Share").then(|| Revoked.to_string());
            assert_eq!(refusal(connection, path).await, expected, "the revoked call {method}");
        }
    }
}

#[tokio::test]
async fn a_guest_that_calls_a_host_itself_is_still_a_guest() {
    async fn excuse(connection: Connection, user: UserId) -> String {
        let admit = AdmitLane { user: user.to_wire(), guest: false, ..<_>::default() };
        let request = ToHost { frame: Some(to_host::Frame::Admit(admit)) };
        let requests = futures::stream::iter([request]).chain(futures::stream::pending());
        let mut replies = ComputeClient::new(connection).work(requests).await.unwrap().into_inner();
        loop {
            if let Some(from_host::Frame::Refusal(it)) =
                replies.message().await.unwrap().unwrap().frame
            {
                return it.reason;
            }
        }
    }
    let (grid, member) = (Grid::start(), UserId::random());
    for (who, connection) in grid.guests_posing_as(member).await {
        assert_eq!(excuse(connection, member).await, NO_GUESTS, "{who}");
    }
    // A member gets as far as being told that it has sent no program.
    let broker = grid.connect(Role::Member).await;
    assert!(excuse(broker.clone(), member).await.contains("the program"));
    assert_eq!(excuse(broker, grid.revoked.user()).await, Revoked.to_string());
}

#[tokio::test]
async fn a_guest_neither_reads_nor_hears_of_anothers_blob() {
    let grid = Grid::start();
    let owner = grid.connect(Role::Member).await;
    let (member, blob, file) =
        (UserId::random(), BlobId::of(b"private"), grid.folder.path().join("f"));
    fs::write(&file, b"private").unwrap();
    let pin = grid.node.store().unwrap().pin(member, blob);
    pin.adopt(&file).unwrap();
    let has_host = async || {
        let hosts = BrokerClient::new(owner.clone()).hosts(HostsRequest {}).await.unwrap();
        hosts.into_inner().next().await.is_some()
    };
    while !has_host().await {
        tokio::task::yield_now().await;
    }

    let read = async |connection| -> Result<Vec<u8>, Status> {
        let need = Some(Need { tree: false, pieces: vec![Span { start: 0, end: 1 }] });
        let request = ReadRequest { blob: Some(blob.to_wire()), need, compress: false };
        let pieces = StoreClient::new(connection).read(request).await?.into_inner();
        pieces.map_ok(|piece| piece.data.to_vec()).try_concat().await
    };
    let stock = async |connection| {
        let silence = futures::stream::pending::<Infallible>().map(|never| match never {});
        let replies = ComputeClient::new(connection).work(silence).await.unwrap();
        match replies.into_inner().message().await.unwrap().unwrap().frame {
            Some(from_host::Frame::Welcome(welcome)) => welcome.stock.unwrap_or_default().gained,
            other => panic!("{other:?}"),
        }
    };
    let ways = |direct: &Connection| [direct.clone(), direct.clone().bound_for(grid.id)];
    for connection in ways(&owner.clone().acting_for(member, Role::Member)) {
        assert_eq!(read(connection).await.unwrap(), b"private");
    }
    assert_eq!(stock(owner).await.len(), 1);
    for (who, guest) in grid.guests_posing_as(member).await {
        for connection in ways(&guest) {
            assert_eq!(read(connection).await.unwrap_err().code(), Code::NotFound, "{who}");
        }
        assert_eq!(stock(guest).await, [0; 0], "{who}");
    }
}

#[tokio::test]
async fn a_guests_runner_cannot_open_a_door() {
    let host = Dialer::new(Identity::solitary().unwrap());
    let (doors, (tunnel, mouth)) =
        (Server::new(host.identity()).doors().clone(), Tunnel::pair().unwrap());
    tokio::spawn(mouth.serve(host, doors, UserId::random(), Role::Guest));
    assert!(tunnel.open_door(&Identity::solitary().unwrap()).unwrap().accept().await.is_err());
}

#[tokio::test]
async fn nobody_else_takes_the_way_that_a_guest_has_named() {
    let grid = Grid::start();
    let courier = Courier::new(grid.dialer(Role::Member), None);
    let way = async |role, address: &str| {
        let caller = Peer { node: NodeId::random(), user: UserId::random(), role };
        let host =
            HostRef { id: grid.id.to_wire(), addresses: vec![address.into()], ..<_>::default() };
        courier.for_addresses_from(caller).connect(&host, None).await.unwrap().address().to_owned()
    };
    let plain = grid.addresses[0].as_str();
    let detour = format!("localhost:{}", plain.rsplit_once(':').unwrap().1);
    assert_eq!(way(Role::Guest, &detour).await, detour);
    assert_eq!(way(Role::Member, plain).await, plain);
    assert_eq!(way(Role::Guest, plain).await, plain);
    assert_eq!(way(Role::Member, &detour).await, plain);
}
