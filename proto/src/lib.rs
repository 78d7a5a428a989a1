//! The `jinni.v1` protocol: generated messages and services, and the ids and attributes in them.

mod attribute;
mod batch;
mod command;
mod id;
mod intern;
pub mod limits;
mod message;
mod pace;
mod policy;
pub mod tenure;
mod text;
mod turns;

pub use attribute::{AttributeError, Attributes, Value, check_attribute, names};
pub use batch::{Weigh, batches};
pub use id::{BadId, BlobId, GridId, JobId, NodeId, ServiceId, UserId};
pub use intern::intern;
pub use pace::Pace;
pub use policy::{Rank, amount, capacity};
pub use text::escape;
pub use turns::Turns;

/// The generated messages, clients and servers.
#[allow(missing_docs, clippy::all, rustdoc::all)]
pub mod v1 {
    tonic::include_proto!("jinni.v1");
}

/// The encoded descriptors of every `.proto` file, for gRPC reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// Nodes work together exactly when this number is the same in both.
pub const PROTOCOL: u32 = 1;

/// The release of Jinni.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The kind of machine that this code was built for, as [`v1::Build::target`] spells it.
pub fn target() -> String {
    format!("{}-{}", std::env::consts::ARCH, std::env::consts::OS)
}

/// The [`v1::Item::types`] of Jinni's own services.
pub mod service {
    pub use crate::v1::{
        broker_server::SERVICE_NAME as BROKER, compute_server::SERVICE_NAME as COMPUTE,
        lookup_server::SERVICE_NAME as LOOKUP,
    };

    /// A node offers at least one of these.
    pub const ALL: [&str; 3] = [LOOKUP, BROKER, COMPUTE];
}
