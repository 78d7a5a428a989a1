//! What a process proves about itself on each connection, and learns about the other end.

use std::sync::Arc;

use jinni_proto::{GridId, NodeId, UserId};
use rcgen::{CertificateParams, DnType, KeyPair, PublicKeyData};
use rustls::{
    ClientConfig, CommonState, RootCertStore, ServerConfig,
    client::Resumption,
    pki_types::PrivatePkcs8KeyDer,
    server::{ResolvesServerCertUsingSni, WebPkiClientVerifier},
    version::TLS13,
};

use crate::{
    Authority, Credential, CredentialError, Revocations, Role,
    credential::{Holder, new_key, public_key, read_key},
    crypto::provider,
};

/// The name in every node's certificate. Nodes are told apart by their keys, not by names.
pub(crate) const SERVER_NAME: &str = "jinni";

/// A process's own key, from which its [`NodeId`] follows.
pub struct NodeKey(KeyPair);

impl NodeKey {
    /// A key for a new node.
    pub fn generate() -> Result<Self, CredentialError> {
        new_key().map(Self)
    }

    pub(crate) fn from_secret(secret: &[u8]) -> Result<Self, CredentialError> {
        read_key(secret).map(Self)
    }

    pub(crate) fn secret(&self) -> &[u8] {
        self.0.serialized_der()
    }
}

/// One end of a connection, as its certificates prove it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Peer {
    /// The process.
    pub node: NodeId,
    /// Whose credential it holds.
    pub user: UserId,
    /// What that credential allows.
    pub role: Role,
}

impl Peer {
    /// Who made a call that a [`Server`](crate::Server) received.
    pub fn of<T>(request: &tonic::Request<T>) -> Result<Self, tonic::Status> {
        let peer = request.extensions().get().copied();
        peer.ok_or_else(|| tonic::Status::unauthenticated("the call did not come over mutual TLS"))
    }

    /// The other end of a finished handshake.
    pub(crate) fn of_session(session: &CommonState) -> Option<Self> {
        // With a longer chain, the certificate read here might not be the one that TLS verified.
        let [node, credential] = session.peer_certificates()? else { return None };
        let Holder { user, role, .. } = Holder::read(credential).ok()?;
        Some(Self { node: NodeId::of_key(&public_key(node).ok()?), user, role })
    }
}

/// A node's key, signed by a credential: all that mutual TLS needs.
#[derive(Clone)]
pub struct Identity {
    grid: GridId,
    peer: Peer,
    revocations: Revocations,
    pub(crate) client: Arc<ClientConfig>,
    pub(crate) server: Arc<ServerConfig>,
}

impl Identity {
    /// The identity of the node that holds `key`.
    pub fn new(credential: &Credential, key: &NodeKey) -> Result<Self, CredentialError> {
        let node = NodeId::of_key(&key.0.subject_public_key_info());
        let mut params = CertificateParams::new([SERVER_NAME.to_owned()])?;
        params.distinguished_name.push(DnType::CommonName, node.to_string());
        let certificate = params.signed_by(&key.0, &credential.issuer()?)?;
        let (client, server) =
            configure(credential, certificate, key).map_err(|_| CredentialError::Damaged)?;
        Ok(Self {
            grid: credential.grid(),
            peer: Peer { node, user: credential.user(), role: credential.role() },
            revocations: credential.revocations.clone(),
            client: Arc::new(client),
            server: Arc::new(server),
        })
    }

    /// An identity that lasts as long as this process.
    pub fn ephemeral(credential: &Credential) -> Result<Self, CredentialError> {
        Self::new(credential, &NodeKey::generate()?)
    }

    /// The admin of a new grid that nobody else can ever join.
    pub fn solitary() -> Result<Self, CredentialError> {
        Self::ephemeral(&Authority::generate()?.issue("local", Role::Admin)?)
    }

    /// One that proves nothing and trusts nobody.
    pub(crate) fn keyless() -> Result<Self, rustls::Error> {
        let client = ClientConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&TLS13])?
            .with_root_certificates(RootCertStore::empty())
            .with_no_client_auth();
        let server = ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&TLS13])?
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(ResolvesServerCertUsingSni::new()));
        let peer = Peer { node: NodeId::random(), user: UserId::random(), role: Role::Guest };
        let (grid, revocations) = (GridId::random(), Revocations::new(Vec::new().into()));
        Ok(Self { grid, peer, revocations, client: client.into(), server: server.into() })
    }

    /// The grid that it belongs to.
    pub fn grid(&self) -> GridId {
        self.grid
    }

    /// How others see this node.
    pub fn peer(&self) -> Peer {
        self.peer
    }

    /// Whom it refuses, in either direction.
    pub fn revocations(&self) -> &Revocations {
        &self.revocations
    }
}

fn configure(
    credential: &Credential,
    certificate: rcgen::Certificate,
    key: &NodeKey,
) -> Result<(ClientConfig, ServerConfig), Box<dyn std::error::Error>> {
    let provider = provider();
    let mut roots = RootCertStore::empty();
    roots.add(credential.grid_certificate.clone())?;
    let roots = Arc::new(roots);
    let chain = vec![certificate.into(), credential.certificate.clone()];
    let secret = || PrivatePkcs8KeyDer::from(key.secret().to_vec()).into();

    let mut client = ClientConfig::builder_with_provider(provider.clone())
        .with_protocol_versions(&[&TLS13])?
        .with_root_certificates(roots.clone())
        .with_client_auth_cert(chain.clone(), secret())?;
    client.alpn_protocols = vec![b"h2".to_vec()];
    // Sessions are cached by server name, which all nodes share.
    client.resumption = Resumption::disabled();

    let verifier = WebPkiClientVerifier::builder_with_provider(roots, provider.clone()).build()?;
    let mut server = ServerConfig::builder_with_provider(provider)
        .with_protocol_versions(&[&TLS13])?
        .with_client_cert_verifier(verifier)
        .with_single_cert(chain, secret())?;
    server.alpn_protocols = client.alpn_protocols.clone();
    server.send_tls13_tickets = 0;
    Ok((client, server))
}

#[cfg(test)]
mod tests {
    use rustls::pki_types::CertificateDer;
    use tokio_rustls::{TlsAcceptor, TlsConnector};

    use super::*;

    /// Who a member's server takes a caller for that shows `chain`, and has the key to its first.
    async fn seen_as(
        grid: &Credential,
        chain: &[&CertificateDer<'static>],
        key: &[u8],
    ) -> Option<Role> {
        let mut roots = RootCertStore::empty();
        roots.add(grid.grid_certificate.clone()).unwrap();
        let (chain, key) = (chain.iter().copied().cloned(), PrivatePkcs8KeyDer::from(key.to_vec()));
        let client = ClientConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&TLS13])
            .unwrap()
            .with_root_certificates(roots)
            .with_client_auth_cert(chain.collect(), key.into());
        let (near, far) = tokio::io::duplex(1 << 16);
        let server = TlsAcceptor::from(Identity::ephemeral(grid).unwrap().server);
        let client = TlsConnector::from(Arc::new(client.unwrap()));
        let (_client, server) =
            tokio::join!(client.connect(SERVER_NAME.try_into().unwrap(), near), server.accept(far));
        Some(Peer::of_session(server.ok()?.get_ref().1)?.role)
    }

    #[tokio::test]
    async fn a_guest_gains_nothing_by_showing_a_members_certificate() {
        let authority = Authority::generate().unwrap();
        let [guest, member] =
            [Role::Guest, Role::Member].map(|it| authority.issue("a", it).unwrap());
        let key = NodeKey::generate().unwrap();
        let params = CertificateParams::new([SERVER_NAME.to_owned()]).unwrap();
        let node = params.signed_by(&key.0, &guest.issuer().unwrap()).unwrap().into();
        let (own, borrowed) = (&guest.certificate, &member.certificate);

        assert_eq!(seen_as(&member, &[&node, own], key.secret()).await, Some(Role::Guest));
        assert_eq!(seen_as(&member, &[&node, borrowed], key.secret()).await, None);
        assert_eq!(seen_as(&member, &[&node, borrowed, own], key.secret()).await, None);
        assert_eq!(seen_as(&member, &[own, borrowed], &guest.secret).await, None);
    }
}
