//! A task on its way out, and its answer on the way back.

use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use futures::channel::oneshot;
use jinni_proto::{BlobId, limits, v1::Task};
use jinni_store::{Original, Parcel};

use super::observer::{Herald, Observer};
use crate::{AnyOutput, Error, EventKind, Submit, blob::Packed, registry::Registration};

/// Small values share allocations of this size.
const ARENA_BYTES: usize = 16 << 10;

/// Turns values into `Bytes` without an allocation for each.
#[derive(Default)]
pub(crate) struct Encoder {
    buffer: Vec<u8>,
    arena: BytesMut,
    has_been_used: bool,
}

impl Encoder {
    /// An empty buffer for the next value.
    pub fn buffer(&mut self) -> &mut Vec<u8> {
        self.buffer.clear();
        &mut self.buffer
    }

    /// What has been written to the buffer.
    pub fn take(&mut self) -> Bytes {
        let length = self.buffer.len();
        // The first value may be the only one, and should not hold a whole arena.
        if !std::mem::replace(&mut self.has_been_used, true) || length > ARENA_BYTES / 4 {
            return std::mem::take(&mut self.buffer).into();
        }
        if self.arena.capacity() < length {
            self.arena = BytesMut::with_capacity(ARENA_BYTES);
        }
        self.arena.extend_from_slice(&self.buffer);
        self.arena.split().freeze()
    }

    pub fn encode(
        &mut self,
        id: u64,
        observer: Option<Arc<Observer>>,
        task: impl Submit,
    ) -> Submission {
        let (registration, mut encoded) = task.encode(self.buffer());
        let body = self.take();
        if body.len() as u64 > limits::BLOB_BYTES {
            let message = format!("it is over the limit of {} bytes", limits::BLOB_BYTES);
            encoded = Err(registration.encoding_error(message));
        }
        let (blob, reply, has_started, retries, losses) = Default::default();
        let (handles, fault) = match encoded {
            Ok(handles) => (handles, None),
            Err(error) => (<_>::default(), Some(Box::new(error))),
        };
        Submission {
            id,
            registration,
            body: Packed { bytes: body, handles },
            blob,
            fault,
            observer,
            reply,
            has_started,
            has_printed: false,
            retries,
            losses,
        }
    }
}

/// A task that has not been answered. The client keeps it, to hand to the next broker.
pub(crate) struct Submission {
    pub id: u64,
    pub registration: &'static Registration,
    pub body: Packed,
    /// Present if the body travels apart from the task.
    blob: Option<Arc<Parcel>>,
    /// Why it cannot be sent.
    pub(super) fault: Option<Box<Error>>,
    pub(super) observer: Option<Arc<Observer>>,
    /// Where the answer goes, if not to the lane's mailbox.
    reply: Option<oneshot::Sender<Answer>>,
    /// Whether the current attempt is known to have started.
    pub(super) has_started: bool,
    /// Whether some of its standard output has been passed on, in a live lane.
    pub(super) has_printed: bool,
    /// How often it has failed and been run again.
    pub(super) retries: u32,
    /// How often its result has been lost on the way here.
    pub(super) losses: u8,
}

impl Submission {
    pub fn with_reply(self, reply: oneshot::Sender<Answer>) -> Self {
        Self { reply: Some(reply), ..self }
    }

    /// Names the body, if it is too large for the task stream.
    pub(super) fn name_large_body(&mut self) {
        let name = || Arc::new(Original::transient(self.body.bytes.clone()).into());
        self.blob = (self.body.bytes.len() > limits::INLINE_BYTES).then(name);
    }

    /// What it takes of the broker's memory, apart from a fixed amount.
    pub(super) fn inline_bytes(&self) -> usize {
        const HANDLE_BYTES: usize = 256;
        let Packed { bytes, handles } = &self.body;
        handles.blobs().len() * HANDLE_BYTES + if self.blob.is_some() { 0 } else { bytes.len() }
    }

    /// Its large body, or one of the blobs that it names.
    pub(super) fn parcel(&self, blob: BlobId) -> Option<&Arc<Parcel>> {
        let named = self.body.handles.blobs().iter().map(|it| it.parcel());
        self.blob.iter().chain(named).find(|parcel| parcel.blob() == blob)
    }

    /// Whether this is the last of the blobs that travel for this task alone.
    pub(super) fn ends_with(&self, blob: BlobId) -> bool {
        let beside =
            self.body.handles.blobs().iter().map(|it| it.id()).filter(|it| it.is_transient);
        self.blob.iter().map(|it| it.blob()).chain(beside).next_back() == Some(blob)
    }

    pub(super) fn to_wire(&self) -> Task {
        Task {
            id: self.id,
            kind: self.registration.kind(),
            body: if self.blob.is_some() { Bytes::new() } else { self.body.bytes.clone() },
            large_body: self.blob.as_ref().map(|parcel| Box::new(parcel.blob().to_wire())),
            isolated: false,
            handles: self.body.handles.to_wire(),
        }
    }

    /// The task as it travels, and all the blobs that must go with it.
    pub fn into_parts(mut self) -> Result<(Task, Vec<crate::Blob>), Error> {
        self.fault.take().map_or(Ok(()), |fault| Err(*fault))?;
        self.name_large_body();
        let body = self.blob.iter().filter_map(|parcel| parcel.original()).map(crate::Blob::of);
        Ok((self.to_wire(), body.chain(self.body.handles.blobs().iter().cloned()).collect()))
    }

    /// A task that was only queued is simply placed again.
    pub(super) fn note_rerun(&mut self, reason: &str, herald: &mut Herald) {
        if std::mem::take(&mut self.has_started) {
            herald.tell(self, || EventKind::Retried { reason: reason.into() });
        }
    }

    /// Tells its listeners, and then [replies](Self::reply).
    pub(super) fn answer(
        self,
        value: Result<Packed, Box<Error>>,
        herald: &mut Herald,
    ) -> Option<Answer> {
        herald.tell(&self, || match value.as_ref().map_err(|error| &**error) {
            Ok(value) => EventKind::Succeeded(AnyOutput::new(self.registration, value)),
            Err(Error::Cancelled) => EventKind::Cancelled,
            Err(error) => EventKind::Failed(error.clone()),
        });
        self.reply(value)
    }

    /// Returns the answer if it belongs in the lane's mailbox.
    pub fn reply(self, value: Result<Packed, Box<Error>>) -> Option<Answer> {
        let Self { id, registration, body, reply, .. } = self;
        let answer = Answer { id, registration, body_bytes: body.size(), value };
        let Some(reply) = reply else { return Some(answer) };
        // A dropped handle wants no answer.
        let _ = reply.send(answer);
        None
    }
}

/// How a task ended. The output is decoded by whoever asked for it, on their own thread.
pub(crate) struct Answer {
    pub id: u64,
    registration: &'static Registration,
    pub body_bytes: usize,
    pub value: Result<Packed, Box<Error>>,
}

impl Answer {
    pub fn value_bytes(&self) -> usize {
        self.value.as_ref().map_or(0, Packed::size)
    }

    pub fn decode<T: Submit>(self) -> Result<T::Output, Error> {
        T::decode(self.registration, self.value.map_err(|error| *error)?)
    }
}
