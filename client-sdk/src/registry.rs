//! The task types that this program contains, gathered by the linker.

use std::{
    any::{TypeId, type_name},
    sync::OnceLock,
};

use futures::future::LocalBoxFuture;
use jinni_proto::v1::failure::Cause;
use serde::de::DeserializeOwned;

use crate::{
    Error, Task, TaskContext,
    blob::{Handles, Packed},
};

/// Every task type.
#[linkme::distributed_slice]
pub static TASKS: [&'static Registration];

/// What `#[jinni::task]` implements.
#[diagnostic::on_unimplemented(
    message = "hosts would not find the task `{Self}`",
    label = "not registered",
    note = "put `#[jinni::task]` on `impl Task for {Self}`"
)]
pub trait Registered {
    /// This type's entry in `TASKS`.
    fn registration() -> &'static Registration;
}

/// Decodes a task, runs it, and appends its output to the buffer.
type Run =
    fn(Packed, TaskContext, &mut Vec<u8>) -> LocalBoxFuture<'_, Result<Handles, (Cause, String)>>;

/// What is known of a task type once the type itself is erased.
#[derive(Debug)]
pub struct Registration {
    name: fn() -> &'static str,
    kind: OnceLock<u64>,
    pub(crate) output_type: TypeId,
    pub(crate) run: Run,
}

impl Registration {
    /// The entry for `T`.
    pub const fn of<T: Task>() -> Self {
        Self {
            name: type_name::<T>,
            kind: OnceLock::new(),
            output_type: TypeId::of::<T::Output>(),
            run: run::<T>,
        }
    }

    /// The entry for a task that hosts run themselves, and that no program has.
    pub(crate) const fn built_in<T: 'static>(name: fn() -> &'static str) -> Self {
        let run: Run =
            |_, _, _| Box::pin(async { Err((Cause::UnknownTask, "it is built in".into())) });
        Self { name, kind: OnceLock::new(), output_type: TypeId::of::<T>(), run }
    }

    pub(crate) const fn named_after<T>(mut self) -> Self {
        self.name = type_name::<T>;
        self
    }

    /// The type's full path, so that two crates can each have a `Blur`.
    pub(crate) fn name(&self) -> &'static str {
        (self.name)()
    }

    pub(crate) fn kind(&self) -> u64 {
        *self.kind.get_or_init(|| kind_of(self.name()))
    }

    pub(crate) fn decode_output<O: DeserializeOwned>(&self, value: &Packed) -> Result<O, Error> {
        value
            .decode()
            .map_err(|cause| self.encoding_error(format!("its output cannot be read: {cause}")))
    }

    pub(crate) fn encoding_error(&self, message: String) -> Error {
        Error::Encoding { task: self.name(), message }
    }
}

/// The number that stands for a type's name on the wire.
pub(crate) fn kind_of(name: &str) -> u64 {
    let hash = blake3::hash(name.as_bytes());
    u64::from_le_bytes(std::array::from_fn(|index| hash.as_bytes()[index]))
}

fn run<T: Task>(
    body: Packed,
    cx: TaskContext,
    buffer: &mut Vec<u8>,
) -> LocalBoxFuture<'_, Result<Handles, (Cause, String)>> {
    Box::pin(async move {
        let task: T = body
            .decode()
            .map_err(|cause| (Cause::Encoding, format!("it cannot be read: {cause}")))?;
        drop(body);
        let output =
            task.execute(cx).await.map_err(|error| (Cause::Error, format!("{error:#}")))?;
        Handles::gather(&output, buffer)
            .map_err(|cause| (Cause::Encoding, format!("its output cannot be sent: {cause}")))
    })
}
