use std::{
    convert::Infallible,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures::{StreamExt, future::Ready, stream};
use jinni_net::*;
use jinni_proto::{NodeId, limits::MESSAGE_BYTES};
use rustls::{
    DigitallySignedStruct, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    pki_types::{CertificateDer, ServerName, UnixTime},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::watch,
};
use tokio_util::task::AbortOnDropHandle;
use tonic::{Code, Status, body::Body, server::NamedService};
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};
use tonic_reflection::pb::v1::{
    ServerReflectionRequest, server_reflection_client::ServerReflectionClient,
    server_reflection_request::MessageRequest, server_reflection_response::MessageResponse,
};
use tower::ServiceExt;

/// A service that notes who called it.
#[derive(Clone)]
struct Doorbell(watch::Sender<Option<Peer>>);

impl NamedService for Doorbell {
    const NAME: &str = jinni_proto::service::LOOKUP;
}

impl tower::Service<http::Request<Body>> for Doorbell {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = Ready<Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        self.0.send_replace(Peer::of(&tonic::Request::from_http(request)).ok());
        futures::future::ok(Status::ok("").into_http())
    }
}

struct Served {
    authority: Authority,
    identity: Identity,
    addresses: Vec<String>,
    caller: watch::Receiver<Option<Peer>>,
    _server: AbortOnDropHandle<Infallible>,
}

fn identity(authority: &Authority, role: Role) -> Identity {
    Identity::ephemeral(&authority.issue("someone", role).unwrap()).unwrap()
}

impl Served {
    fn by(role: Role) -> Self {
        let authority = Authority::generate().unwrap();
        let (identity, listener) = (identity(&authority, role), Listener::loopback().unwrap());
        let (doorbell, caller) = watch::channel(None);
        let addresses = listener.locator()();
        let server = tokio::spawn(Server::new(&identity).with(Doorbell(doorbell)).serve(listener));
        Self { authority, identity, addresses, caller, _server: AbortOnDropHandle::new(server) }
    }

    fn dialer(&self, role: Role) -> Dialer {
        Dialer::new(identity(&self.authority, role))
    }

    async fn connect(&self, role: Role) -> Connection {
        self.dialer(role).dial(&self.addresses, None).await.unwrap()
    }

    async fn socket(&self) -> TcpStream {
        TcpStream::connect(&self.addresses[0]).await.unwrap()
    }
}

async fn health(connection: &Connection, service: &str) -> Result<ServingStatus, Status> {
    let request = HealthCheckRequest { service: service.into() };
    Ok(HealthClient::new(connection.clone()).check(request).await?.into_inner().status())
}

#[tokio::test]
async fn each_end_learns_who_the_other_is() {
    let served = Served::by(Role::Admin);
    let (dialer, server) = (served.dialer(Role::Member), served.identity.peer());
    let connection = dialer.dial(&served.addresses, Some(server.node)).await.unwrap();
    assert_eq!(connection.peer(), server);
    let ring = http::Request::post(format!("/{}/Ring", Doorbell::NAME)).body(Body::empty());
    connection.oneshot(ring.unwrap()).await.unwrap();
    assert_eq!(*served.caller.borrow(), Some(dialer.identity().peer()));
}

#[tokio::test]
async fn a_dial_refuses_another_node_another_grid_and_a_guest() {
    let (served, guest) = (Served::by(Role::Member), Served::by(Role::Guest));
    let (member, stranger) = (served.dialer(Role::Member), guest.dialer(Role::Member));
    let wrong = member.dial(&served.addresses, Some(NodeId::random())).await;
    assert!(matches!(wrong, Err(DialError::WrongNode(_))));
    assert!(matches!(stranger.dial(&served.addresses, None).await, Err(DialError::ForeignGrid(_))));
    assert!(matches!(stranger.dial(&guest.addresses, None).await, Err(DialError::Guest(_))));
    assert!(matches!(member.dial(&[], None).await, Err(DialError::NoAddress)));
}

#[tokio::test]
async fn the_address_that_works_wins_over_one_that_is_silent() {
    let (served, silent) =
        (Served::by(Role::Member), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let addresses = [silent.local_addr().unwrap().to_string(), served.addresses[0].clone()];
    let connection = served.dialer(Role::Member).dial(&addresses, None).await.unwrap();
    assert_eq!(connection.address(), addresses[1]);
}

#[tokio::test]
async fn a_guest_is_refused_any_method_that_is_not_listed() {
    let served = Served::by(Role::Member);
    let ring = http::Request::post(format!("/{}/Ring", Doorbell::NAME)).body(Body::empty());
    let answer = served.connect(Role::Guest).await.oneshot(ring.unwrap()).await.unwrap();
    let refusal = Status::from_header_map(answer.headers()).unwrap();
    assert_eq!(*served.caller.borrow(), None);
    assert_eq!(refusal.code(), Code::PermissionDenied);
    assert!(refusal.message().contains("member's token"), "{refusal}");
}

/// Stands for a client that has been given no credential, and so cannot check the server.
#[derive(Debug)]
struct TrustAnyServer;

impl ServerCertVerifier for TrustAnyServer {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Err(rustls::Error::General("only TLS 1.3 is expected".into()))
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ED25519]
    }
}

#[tokio::test]
async fn a_client_with_no_certificate_is_turned_away() {
    let served = Served::by(Role::Member);
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config = rustls::ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(TrustAnyServer))
        .with_no_client_auth();
    let connector = tokio_rustls::TlsConnector::from(Arc::new(config));
    let handshake = connector.connect("jinni".try_into().unwrap(), served.socket().await);
    let error = handshake.await.unwrap().read_u8().await.unwrap_err();
    let alert = rustls::Error::AlertReceived(rustls::AlertDescription::CertificateRequired);
    assert_eq!(error.get_ref().and_then(|it| it.downcast_ref()), Some(&alert));
}

#[tokio::test]
async fn plain_text_on_the_port_gets_an_explanation() {
    let served = Served::by(Role::Member);
    let (mut socket, mut reply) = (served.socket().await, String::new());
    socket.write_all(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n").await.unwrap();
    socket.read_to_string(&mut reply).await.unwrap();
    assert!(reply.starts_with("HTTP/1.1 400") && reply.contains("jinni join"), "{reply}");
}

#[tokio::test]
async fn a_port_in_use_and_an_unknown_interface_are_named() {
    let first = Listener::loopback().unwrap();
    let port = first.port().unwrap();
    let second = Listener::bind(port, &Interfaces::loopback());
    assert!(matches!(second, Err(ListenError::InUse(named)) if named == port));
    let error = Interfaces::only(vec!["no-such-link".into()]).unwrap_err().to_string();
    assert!(error.contains("no-such-link") && error.contains("lo"), "{error}");
}

#[tokio::test]
async fn strangers_who_connect_and_wait_do_not_lock_members_out() {
    let served = Served::by(Role::Member);
    let _idle: Vec<_> = stream::iter(0..300).then(|_| served.socket()).collect().await;
    assert!(health(&served.connect(Role::Member).await, "").await.is_ok());
}

#[tokio::test]
async fn an_oversized_message_fails_its_own_call_and_no_other() {
    let served = Served::by(Role::Member);
    let connection = served.connect(Role::Member).await;
    let mut client = HealthClient::new(connection.clone());
    let mut open = client.watch(HealthCheckRequest::default()).await.unwrap().into_inner();
    open.message().await.unwrap();
    let refusal = health(&connection, &"x".repeat(MESSAGE_BYTES)).await.unwrap_err();
    assert_eq!(refusal.code(), Code::OutOfRange, "{refusal}");
    assert!(health(&connection, "").await.is_ok());
    assert!(futures::FutureExt::now_or_never(open.message()).is_none());
}

#[tokio::test]
async fn health_and_reflection_name_the_services() {
    let served = Served::by(Role::Member);
    let connection = served.connect(Role::Member).await;
    assert_eq!(health(&connection, Doorbell::NAME).await.unwrap(), ServingStatus::Serving);
    assert_eq!(health(&connection, "other").await.unwrap_err().code(), Code::NotFound);

    let requests = [
        MessageRequest::ListServices(String::new()),
        MessageRequest::FileContainingSymbol(Doorbell::NAME.into()),
    ];
    let request = |it| ServerReflectionRequest { message_request: Some(it), ..Default::default() };
    let mut client = ServerReflectionClient::new(connection);
    let answers = client.server_reflection_info(stream::iter(requests.map(request))).await.unwrap();
    let answers = answers.into_inner().map(|it| it.unwrap().message_response.unwrap());
    let answers: Vec<_> = answers.collect().await;
    let [MessageResponse::ListServicesResponse(list), MessageResponse::FileDescriptorResponse(_)] =
        &answers[..]
    else {
        panic!("{answers:?}");
    };
    assert!(list.service.iter().any(|service| service.name == Doorbell::NAME));
}

#[tokio::test]
async fn a_listener_in_memory_serves_its_own_dialer_until_the_server_ends() {
    let identity = identity(&Authority::generate().unwrap(), Role::Admin);
    let (listener, dialer) = Listener::in_memory(identity.clone());
    let addresses = listener.locator()();
    assert_eq!(listener.port(), None);
    let server = tokio::spawn(Server::new(&identity).serve(listener));
    let connection = dialer.dial(&addresses, None).await.unwrap();
    assert!(connection.answers(Duration::from_secs(30)).await);
    server.abort();
    let _ = server.await;
    assert!(health(&connection, "").await.is_err());
}
