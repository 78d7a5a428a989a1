use std::{convert::Infallible, time::Duration};

use jinni_net::*;
use tokio_util::task::AbortOnDropHandle;

struct Node {
    dialer: Dialer,
    caller: Caller,
    addresses: Vec<String>,
    _server: AbortOnDropHandle<Infallible>,
}

impl Node {
    fn new(authority: &Authority, role: Role) -> Self {
        let identity = Identity::ephemeral(&authority.issue("someone", role).unwrap()).unwrap();
        let (server, listener) = (Server::new(&identity), Listener::loopback().unwrap());
        let dialer = Dialer::new(identity);
        server.doors().take_callbacks(&dialer);
        let (caller, addresses) = (listener.caller().unwrap(), listener.locator()());
        let _server = AbortOnDropHandle::new(tokio::spawn(server.serve(listener)));
        Self { dialer, caller, addresses, _server }
    }

    fn id(&self) -> jinni_proto::NodeId {
        self.dialer.identity().peer().node
    }

    async fn call(&self, broker: &Self) {
        self.caller.call(&self.dialer, &broker.addresses, broker.id()).await.unwrap();
    }
}

#[tokio::test]
async fn only_an_expected_member_can_call_back_and_is_then_reached_with_no_address() {
    let (grid, other) = (Authority::generate().unwrap(), Authority::generate().unwrap());
    let [broker, host, unasked] = [(); 3].map(|()| Node::new(&grid, Role::Member));
    let (guest, stranger) = (Node::new(&grid, Role::Guest), Node::new(&other, Role::Member));
    let _expected = [&guest, &stranger].map(|node| broker.dialer.expect_callback(node.id()));
    let callback = broker.dialer.expect_callback(host.id());
    for node in [&guest, &stranger, &unasked, &host] {
        node.call(&broker).await;
    }

    let connection = callback.connection().await;
    assert_eq!((connection.peer().node, connection.is_direct()), (host.id(), false));
    assert!(connection.answers(Duration::from_secs(60)).await);
    let reach = async |node: &Node| broker.dialer.dial(&[], Some(node.id())).await.is_ok();
    assert!(reach(&host).await);
    for node in [&guest, &stranger, &unasked] {
        assert!(!reach(node).await);
    }
    drop(callback);
    assert!(!reach(&host).await);
}

#[tokio::test(start_paused = true)]
async fn a_silent_host_is_waited_for_once_until_that_is_long_ago() {
    let silent = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let addresses = [silent.local_addr().unwrap().to_string()];
    let (dialer, host) =
        (Dialer::new(Identity::solitary().unwrap()), jinni_proto::NodeId::random());
    let wait = async || {
        let began = tokio::time::Instant::now();
        assert!(dialer.dial_unless_silent(&addresses, host).await.is_err());
        began.elapsed()
    };
    assert!(wait().await >= Duration::from_secs(3));
    assert!(wait().await < Duration::from_millis(100));
    tokio::time::sleep(Duration::from_secs(120)).await;
    assert!(wait().await >= Duration::from_secs(3));
}
