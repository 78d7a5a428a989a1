//! Identifiers, and their forms on the wire and in text.

use std::{fmt, str::FromStr};

use bytes::Bytes;
use uuid::Uuid;

use crate::{limits, v1};

/// Text or bytes that are not an id of the kind expected.
#[derive(Debug, thiserror::Error)]
#[error("malformed {0}")]
pub struct BadId(&'static str);

impl From<BadId> for tonic::Status {
    fn from(error: BadId) -> Self {
        Self::invalid_argument(error.to_string())
    }
}

macro_rules! uuid_id {
    ($(#[$doc:meta])* $name:ident, $what:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Debug)]
        pub struct $name(Uuid);

        impl $name {
            /// A new id that nothing else has.
            #[doc(hidden)]
            pub fn random() -> Self {
                Self(Uuid::new_v4())
            }

            /// The id that belongs to a public key, and that no other key can claim.
            #[doc(hidden)]
            pub fn of_key(public_key: &[u8]) -> Self {
                let mut bytes = [0; 16];
                blake3::Hasher::new().update(public_key).finalize_xof().fill(&mut bytes);
                Self(uuid::Builder::from_custom_bytes(bytes).into_uuid())
            }

            /// Reads the wire form.
            #[doc(hidden)]
            pub fn from_wire(bytes: &[u8]) -> Result<Self, BadId> {
                Uuid::from_slice(bytes).map(Self).map_err(|_| BadId($what))
            }

            /// The wire form.
            #[doc(hidden)]
            pub fn to_wire(self) -> Bytes {
                Bytes::copy_from_slice(self.0.as_bytes())
            }

            /// The first eight digits, for messages.
            pub fn short(self) -> String {
                format!("{:08x}", self.0.as_fields().0)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        impl FromStr for $name {
            type Err = BadId;

            fn from_str(text: &str) -> Result<Self, BadId> {
                text.parse().map(Self).map_err(|_| BadId($what))
            }
        }
    };
}

uuid_id! {
    /// A grid, named by its authority's key.
    GridId, "grid id"
}
uuid_id! {
    /// A user, named by a credential's key. Every machine that joined with one token is one user.
    UserId, "user id"
}
uuid_id! {
    /// A job, named by its client.
    JobId, "job id"
}
uuid_id! {
    /// One process on the grid, named by its own key.
    NodeId, "node id"
}
uuid_id! {
    /// A registered service.
    ServiceId, "service id"
}

/// A node registers its roles as one item, under the node's id.
impl From<NodeId> for ServiceId {
    fn from(node: NodeId) -> Self {
        Self(node.0)
    }
}

/// The node that must answer at the addresses of a lookup, broker or host.
impl From<ServiceId> for NodeId {
    fn from(service: ServiceId) -> Self {
        Self(service.0)
    }
}

/// A blob's name. It displays as the hash in hex.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub struct BlobId {
    /// The BLAKE3 of the content, unless the blob is transient.
    pub hash: blake3::Hash,
    /// The length of the content.
    pub size: u64,
    /// It is used once and never cached, so its name is random, and nobody spends time hashing it.
    pub is_transient: bool,
}

impl BlobId {
    /// Hashes `content`.
    pub fn of(content: &[u8]) -> Self {
        Self { hash: blake3::hash(content), size: content.len() as u64, is_transient: false }
    }

    /// A new name for a task's large argument or result.
    pub fn transient(size: usize) -> Self {
        Self { size: size as u64, is_transient: true, ..Self::of(Uuid::new_v4().as_bytes()) }
    }

    /// Reads the wire form, which must be present and within [`limits::BLOB_BYTES`].
    pub fn from_wire(blob: Option<&v1::Blob>) -> Result<Self, BadId> {
        let read = |blob: &v1::Blob| {
            let hash = blake3::Hash::from_slice(&blob.hash).ok()?;
            Some(Self { hash, size: blob.size, is_transient: blob.transient })
        };
        blob.filter(|blob| blob.size <= limits::BLOB_BYTES).and_then(read).ok_or(BadId("blob id"))
    }

    /// The wire form.
    pub fn to_wire(self) -> v1::Blob {
        let hash = Bytes::copy_from_slice(self.hash.as_bytes());
        v1::Blob { hash, size: self.size, transient: self.is_transient }
    }
}

impl v1::Blob {
    /// What stands for `user`'s copy of this blob in a [`v1::Stock`].
    pub fn stock_number(&self, user: UserId) -> u64 {
        let head = |bytes: &[u8]| bytes.first_chunk().map_or(0, |it| u64::from_le_bytes(*it));
        head(&self.hash) ^ head(user.0.as_bytes())
    }
}

impl fmt::Display for BlobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.hash.fmt(f)
    }
}
