//! Bulk bytes in a task or its output, which serializing does not copy.

use std::{
    fmt,
    ops::{Deref, RangeBounds},
};

use jinni_proto::BlobId;
use jinni_store::Original;
use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{self, MapAccess, SeqAccess, Visitor, value},
};

use super::{Blob, Handles};

/// From this size, a file of their own costs less than two copies.
const APART_BYTES: usize = 1 << 20;

/// Bytes that are cheap to clone and to slice, and the fastest type for bulk data in a task.
///
/// From 1 MiB they travel beside the task or output that holds them, without being copied into it,
/// and a task gets them as a memory map. To any other serde format they are a byte string.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Bytes(bytes::Bytes);

impl Bytes {
    /// No bytes.
    pub const fn new() -> Self {
        Self(bytes::Bytes::new())
    }

    /// A copy of `bytes`.
    pub fn copy_from_slice(bytes: &[u8]) -> Self {
        Self(bytes::Bytes::copy_from_slice(bytes))
    }

    /// The bytes of `owner`, which is dropped with the last clone or slice.
    pub fn from_owner(owner: impl AsRef<[u8]> + Send + 'static) -> Self {
        Self(bytes::Bytes::from_owner(owner))
    }

    /// A part of them, with no copy.
    ///
    /// # Panics
    ///
    /// If the range is out of bounds.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Self {
        Self(self.0.slice(range))
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl AsRef<[u8]> for Bytes {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

macro_rules! from {
    ($($source:ty),*) => {$(
        impl From<$source> for Bytes {
            fn from(bytes: $source) -> Self {
                Self(bytes.into())
            }
        }
    )*};
}

from!(bytes::Bytes, Vec<u8>, Box<[u8]>, String, &'static [u8], &'static str);

impl From<Bytes> for bytes::Bytes {
    fn from(bytes: Bytes) -> Self {
        bytes.0
    }
}

impl From<Bytes> for Vec<u8> {
    fn from(bytes: Bytes) -> Self {
        bytes.0.into()
    }
}

impl FromIterator<u8> for Bytes {
    fn from_iter<I: IntoIterator<Item = u8>>(bytes: I) -> Self {
        Self(bytes.into_iter().collect())
    }
}

impl<'a> IntoIterator for &'a Bytes {
    type Item = &'a u8;
    type IntoIter = std::slice::Iter<'a, u8>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

macro_rules! equal {
    ($($other:ty),*) => {$(
        impl PartialEq<$other> for Bytes {
            fn eq(&self, other: &$other) -> bool {
                self.0 == *other
            }
        }
    )*};
}

equal!(Vec<u8>, &[u8], &str);

impl fmt::Debug for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Stands in for bytes that travel apart, as a transient blob.
#[derive(Serialize, Deserialize)]
struct Apart {
    jinni_blob: ([u8; 32], u64),
}

impl Serialize for Bytes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        // A user's own `Serialize` may be calling another format, which must get the bytes.
        if self.len() < APART_BYTES || !jinni_codec::is_ours::<S>() {
            return self.0.serialize(serializer);
        }
        match Handles::attach(|| Blob::of(Original::transient(self.0.clone()))) {
            Some(id) => Apart { jinni_blob: (id.hash.into(), id.size) }.serialize(serializer),
            None => self.0.serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Bytes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // serde's buffer for `flatten` and untagged enums shows a map only to those who ask so.
        match deserializer.is_human_readable() {
            true => deserializer.deserialize_any(Reader),
            false => deserializer.deserialize_byte_buf(Reader),
        }
    }
}

struct Reader;

impl<'de> Visitor<'de> for Reader {
    type Value = Bytes;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("bytes")
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Bytes, E> {
        Ok(Bytes::copy_from_slice(bytes))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, bytes: A) -> Result<Bytes, A::Error> {
        Vec::deserialize(value::SeqAccessDeserializer::new(bytes)).map(Bytes::from)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Bytes, A::Error> {
        let Apart { jinni_blob: (hash, size) } =
            Apart::deserialize(value::MapAccessDeserializer::new(map))?;
        let blob = Blob::known(BlobId { hash: hash.into(), size, is_transient: true })?;
        blob.read_here().map(Bytes).map_err(de::Error::custom)
    }
}
