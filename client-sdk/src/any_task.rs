//! Tasks with their types erased, for batches of mixed types.

use std::{
    any::{TypeId, type_name},
    fmt,
};

use bytes::Bytes;
use serde::de::DeserializeOwned;

use crate::{
    Error, Submit, Task,
    blob::{Handles, Packed},
    registry::Registration,
};

/// A task of any type. Its result is an [`AnyOutput`].
///
/// ```no_run
/// # use jinni::prelude::*;
/// # async fn mixed(grid: Grid, count: impl Task<Output = u64>, greet: impl Task<Output = String>)
/// # -> anyhow::Result<()> {
/// let outputs: Vec<_> = grid.map([AnyTask::new(count), AnyTask::new(greet)]).try_collect().await?;
/// let (count, greeting): (u64, String) = (outputs[0].downcast()?, outputs[1].downcast()?);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct AnyTask {
    task: &'static Registration,
    body: Result<(Vec<u8>, Handles), Error>,
}

impl AnyTask {
    /// Serializes `task`. If that fails, the error is the task's result.
    pub fn new(task: impl Task) -> Self {
        let mut body = Vec::new();
        let (task, encoded) = task.encode(&mut body);
        Self { task, body: encoded.map(|handles| (body, handles)) }
    }

    /// The full path of the task's type.
    pub fn name(&self) -> &'static str {
        self.task.name()
    }
}

impl<T: Task> From<T> for AnyTask {
    fn from(task: T) -> Self {
        Self::new(task)
    }
}

impl Submit for AnyTask {
    type Output = AnyOutput;

    fn encode(self, buffer: &mut Vec<u8>) -> (&'static Registration, Result<Handles, Error>) {
        let encoded = self.body.inspect(|(body, _)| buffer.extend(body));
        (self.task, encoded.map(|(_, handles)| handles))
    }

    fn decode(task: &'static Registration, value: Packed) -> Result<AnyOutput, Error> {
        Ok(AnyOutput::new(task, &value))
    }
}

/// The output of an [`AnyTask`].
#[derive(Clone)]
pub struct AnyOutput {
    task: &'static Registration,
    value: Packed,
}

impl AnyOutput {
    pub(crate) fn new(task: &'static Registration, value: &Packed) -> Self {
        // A small value is a slice, which would keep its whole receive buffer alive.
        let mut value = value.clone();
        if value.bytes.len() <= jinni_proto::limits::INLINE_BYTES {
            value.bytes = Bytes::copy_from_slice(&value.bytes);
        }
        Self { task, value }
    }

    /// The full path of the type of the task that made it.
    pub fn task_name(&self) -> &'static str {
        self.task.name()
    }

    /// Whether `O` is the task's output type.
    pub fn is<O: 'static>(&self) -> bool {
        self.task.output_type == TypeId::of::<O>()
    }

    /// The output.
    ///
    /// # Errors
    ///
    /// [`Error::Encoding`] for any type but the task's own output type.
    pub fn downcast<O: DeserializeOwned + 'static>(&self) -> Result<O, Error> {
        if !self.is::<O>() {
            return Err(self.task.encoding_error(format!("its output is no {}", type_name::<O>())));
        }
        self.task.decode_output(&self.value)
    }
}

impl fmt::Debug for AnyTask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("AnyTask").field(&self.name()).finish()
    }
}

impl fmt::Debug for AnyOutput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("AnyOutput").field(&self.task_name()).finish()
    }
}
