//! Identity, mutual TLS, dialling, serving and mDNS.
//!
//! A grid's [`Authority`] signs a [`Credential`] for each user. A process signs its own key with
//! the credential to get an [`Identity`], with which it serves ([`Server`]) and dials ([`Dialer`]).

mod access;
mod alarm;
mod callback;
pub mod clock;
mod connection;
mod credential;
mod crypto;
pub mod descriptors;
mod dial;
mod door;
mod gate;
mod gossip;
mod home;
mod identity;
mod interfaces;
mod knock;
mod lent;
mod listen;
mod locator;
mod mdns;
mod origin;
mod outbox;
mod revocations;
mod serve;
mod severable;
mod switchboard;
mod task;
mod token;
mod tunnel;
mod ways;

pub use alarm::Alarm;
pub use callback::{Callback, Caller};
pub use connection::{Connection, HOST_HEADER};
pub use credential::{Authority, Credential, CredentialError, Role};
pub use dial::{DialError, Dialer};
pub use door::{Door, Doors, Passage};
pub use home::{Backup, BackupError, Home, HomeError, Seat, User};
pub use identity::{Identity, NodeKey, Peer};
pub use interfaces::{Interfaces, UnknownInterface};
pub use listen::{DEFAULT_PORT, ListenError, Listener};
pub use locator::{BadLocator, parse_locator};
pub use mdns::{Mdns, MdnsError, NearbyGrid, Sighting, has_subnet_without, nearby_grids};
pub use origin::Origin;
pub use outbox::{Outbox, Outgoing};
pub use revocations::{Revocations, Revoked};
pub use serve::{GrpcService, Server};
pub use task::{forward, spawn};
pub use token::{Token, TokenError};
pub use tunnel::{Tunnel, TunnelMouth};

/// Anything that TLS can run over.
trait Transport: tokio::io::AsyncRead + tokio::io::AsyncWrite + Send + Unpin {}

impl<T: tokio::io::AsyncRead + tokio::io::AsyncWrite + Send + Unpin> Transport for T {}
