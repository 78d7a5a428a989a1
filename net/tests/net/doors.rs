use jinni_net::*;
use jinni_proto::{NodeId, UserId};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

/// A node on loopback, with the tunnel of one runner.
struct Host {
    node: NodeId,
    addresses: Vec<String>,
    tunnel: Tunnel,
    dialer: Dialer,
}

impl Host {
    fn start() -> Self {
        let (identity, listener) = (Identity::solitary().unwrap(), Listener::loopback().unwrap());
        let (server, addresses) = (Server::new(&identity), listener.locator()());
        let (node, dialer) = (identity.peer().node, Dialer::new(identity));
        let (tunnel, mouth) = Tunnel::pair().unwrap();
        tokio::spawn(mouth.serve(
            dialer.clone(),
            server.doors().clone(),
            UserId::random(),
            Role::Member,
        ));
        tokio::spawn(server.serve(listener));
        Self { node, addresses, tunnel, dialer }
    }

    async fn knock(&self, key: &Identity) -> Result<Passage, DialError> {
        self.dialer.knock(&self.addresses, self.node, key).await
    }

    /// Opens a door, behind which every caller is told `42`.
    fn open(&self, key: &Identity) {
        let mut door = self.tunnel.open_door(key).unwrap();
        tokio::spawn(async move {
            while let Ok(mut passage) = door.accept().await {
                let _ = passage.write_u8(42).await;
                let _ = passage.shutdown().await;
            }
        });
    }
}

#[tokio::test]
async fn a_knock_waits_for_its_door_to_open() {
    let (host, key) = (Host::start(), Identity::solitary().unwrap());
    let mut knock = std::pin::pin!(host.knock(&key));
    let early = tokio::time::timeout(std::time::Duration::from_millis(100), &mut knock).await;
    assert!(early.is_err());
    host.open(&key);
    assert_eq!(knock.await.unwrap().read_u8().await.unwrap(), 42);
}

#[tokio::test]
async fn a_knock_for_another_node_or_door_is_told_which() {
    let (host, key) = (Host::start(), Identity::solitary().unwrap());
    host.open(&key);
    let elsewhere = host.dialer.knock(&host.addresses, NodeId::random(), &key).await;
    assert!(matches!(elsewhere, Err(DialError::WrongNode(_))));
    let other_key = Identity::solitary().unwrap();
    assert!(matches!(host.knock(&other_key).await, Err(DialError::DoorClosed(_))));
}

#[tokio::test]
async fn knowing_a_doors_name_lets_nobody_in_and_keeps_nobody_out() {
    let (host, key) = (Host::start(), Identity::solitary().unwrap());
    host.open(&key);
    let mut keyless = tokio::net::TcpStream::connect(&host.addresses[0]).await.unwrap();
    let knock = [&[0xf9][..], &host.node.to_wire(), &key.grid().to_wire()].concat();
    keyless.write_all(&knock).await.unwrap();
    assert_eq!(keyless.read_u16().await.unwrap(), 0xfafb);
    assert_eq!(host.knock(&key).await.unwrap().read_u8().await.unwrap(), 42);

    keyless.write_all(b"let me in").await.unwrap();
    let mut heard = Vec::new();
    let _ = keyless.read_to_end(&mut heard).await;
    const TLS_ALERT: u8 = 0x15;
    assert!(heard.first().is_none_or(|byte| *byte == TLS_ALERT), "{heard:?}");
}
