//! A serialized value, together with the blobs whose handles are in it.

use std::{
    cell::{Cell, RefCell},
    sync::Arc,
};

use bytes::Bytes;
use jinni_proto::{BlobId, limits, v1};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::DeserializeOwned, ser};

use super::Blob;

thread_local! {
    /// The handles that this thread has serialized, while it gathers them.
    static MENTIONED: RefCell<Option<Vec<Blob>>> = const { RefCell::new(None) };
    /// Whether the value must be whole in itself, with no [`Bytes`](super::Bytes) beside it.
    static IS_SEALED: Cell<bool> = const { Cell::new(false) };
}

/// The blobs that a serialized value names, each once. Most name none, and this is then one word.
#[derive(Clone, Debug, Default)]
pub struct Handles(Option<Arc<Vec<Blob>>>);

/// A serialized value.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Packed {
    pub(crate) bytes: Bytes,
    pub(crate) handles: Handles,
}

impl Handles {
    /// Appends `value` to `buffer`.
    pub(crate) fn gather(
        value: &(impl Serialize + ?Sized),
        buffer: &mut Vec<u8>,
    ) -> Result<Self, jinni_codec::Error> {
        let outer = MENTIONED.replace(Some(Vec::new()));
        let restore = scopeguard::guard(outer, |outer| MENTIONED.set(outer));
        jinni_codec::encode_into(&value, buffer)?;
        let mut blobs = MENTIONED.take().unwrap_or_default();
        drop(restore);
        if blobs.len() > 1 {
            blobs.sort_unstable_by_key(|blob| *blob.id().hash.as_bytes());
            blobs.dedup();
        }
        if blobs.len() > limits::HANDLES {
            let limit = limits::HANDLES;
            return Err(ser::Error::custom(format!("it names over {limit} different blobs")));
        }
        Ok(blobs.into())
    }

    pub(super) fn mention(blob: &Blob) -> Result<(), &'static str> {
        let noted = MENTIONED.with_borrow_mut(|it| it.as_mut().map(|it| it.push(blob.clone())));
        noted.ok_or("a blob's handle travels only in a task, a task's output or a shared value")
    }

    /// Has a transient blob go with the value that is being serialized, if it can.
    pub(super) fn attach(make: impl FnOnce() -> Blob) -> Option<BlobId> {
        MENTIONED.with_borrow_mut(|blobs| {
            let blobs =
                blobs.as_mut().filter(|it| it.len() < limits::HANDLES / 2 && !IS_SEALED.get())?;
            Some(blobs.push_mut(make()).id())
        })
    }

    pub(crate) fn blobs(&self) -> &[Blob] {
        self.0.as_deref().map_or(&[], Vec::as_slice)
    }

    pub(crate) fn to_wire(&self) -> Option<Box<v1::Handles>> {
        let handle = |blob: &Blob| v1::Handle { blob: Some(blob.id().to_wire()), holder: None };
        Some(Box::new(v1::Handles { handles: self.0.as_ref()?.iter().map(handle).collect() }))
    }
}

impl From<Vec<Blob>> for Handles {
    fn from(blobs: Vec<Blob>) -> Self {
        Self((!blobs.is_empty()).then(|| blobs.into()))
    }
}

impl Serialize for Handles {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.blobs().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Handles {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Vec::deserialize(deserializer).map(Self::from)
    }
}

impl Packed {
    pub(crate) fn of(value: &(impl Serialize + ?Sized)) -> Result<Self, jinni_codec::Error> {
        let mut buffer = Vec::new();
        let handles = Handles::gather(value, &mut buffer)?;
        Ok(Self { bytes: buffer.into(), handles })
    }

    /// For a value that will be cached, whose hash must cover all its bytes.
    pub(super) fn sealed(value: &impl Serialize) -> Result<Self, jinni_codec::Error> {
        let _restore = scopeguard::guard(IS_SEALED.replace(true), |it| IS_SEALED.set(it));
        Self::of(value)
    }

    /// Its length, with the bytes that travel beside it.
    pub(crate) fn size(&self) -> usize {
        let beside = self.handles.blobs().iter().filter(|blob| blob.id().is_transient);
        self.bytes.len() + beside.map(|blob| blob.len() as usize).sum::<usize>()
    }

    pub(crate) fn decode<T: DeserializeOwned>(&self) -> Result<T, jinni_codec::Error> {
        jinni_codec::decode(&self.bytes)
    }
}

/// A value that names no blob.
impl From<Bytes> for Packed {
    fn from(bytes: Bytes) -> Self {
        Self { bytes, handles: Handles::default() }
    }
}
