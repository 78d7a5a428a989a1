//! A task on its way out, and its answer on the way back.

use bytes::{Bytes, BytesMut};
use futures::channel::oneshot;
use jinni_proto::{BlobId, limits, v1::Task};

use crate::{Error, Submit, registry::Registration};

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

    /// A task that cannot be sent is answered at once.
    pub fn encode(&mut self, id: u64, task: impl Submit) -> Result<Submission, Answer> {
        let (registration, encoded) = task.encode(self.buffer());
        let failed =
            |error| Answer { id, registration, body_bytes: 0, value: Err(Box::new(error)) };
        encoded.map_err(failed)?;
        let body = self.take();
        if body.len() as u64 > limits::BLOB_BYTES {
            let message = format!("it is over the limit of {} bytes", limits::BLOB_BYTES);
            return Err(failed(registration.encoding_error(message)));
        }
        let blob = (body.len() > limits::INLINE_BYTES).then(|| Box::new(BlobId::of(&body)));
        Ok(Submission { id, registration, body, blob, losses: 0, reply: None })
    }
}

/// A task that has not been answered. The client keeps it, to hand to the next broker.
pub(crate) struct Submission {
    pub(super) id: u64,
    pub(super) registration: &'static Registration,
    pub(super) body: Bytes,
    /// Present if the body travels apart from the task.
    pub(super) blob: Option<Box<BlobId>>,
    /// How often its result has been lost on the way here.
    pub(super) losses: u8,
    /// Where the answer goes, if not to the lane's mailbox.
    reply: Option<oneshot::Sender<Answer>>,
}

impl Submission {
    pub fn with_reply(self, reply: oneshot::Sender<Answer>) -> Self {
        Self { reply: Some(reply), ..self }
    }

    pub fn body_bytes(&self) -> usize {
        self.body.len()
    }

    pub(super) fn inline_bytes(&self) -> usize {
        if self.blob.is_some() { 0 } else { self.body.len() }
    }

    pub(super) fn to_wire(&self) -> Task {
        Task {
            id: self.id,
            kind: self.registration.kind(),
            body: if self.blob.is_some() { Bytes::new() } else { self.body.clone() },
            large_body: self.blob.as_ref().map(|blob| Box::new(blob.to_wire())),
        }
    }

    /// Returns the answer if it belongs in the lane's mailbox.
    pub(super) fn answer(self, value: Result<Bytes, Box<Error>>) -> Option<Answer> {
        let Self { id, registration, body, reply, .. } = self;
        let answer = Answer { id, registration, body_bytes: body.len(), value };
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
    pub value: Result<Bytes, Box<Error>>,
}

impl Answer {
    pub fn value_bytes(&self) -> usize {
        self.value.as_ref().map_or(0, Bytes::len)
    }

    pub fn decode<T: Submit>(self) -> Result<T::Output, Error> {
        T::decode(self.registration, self.value.map_err(|error| *error)?)
    }
}
