//! What a user implements: a task, and what it is given when it runs.

use serde::{Serialize, de::DeserializeOwned};

use crate::{
    Error, TaskContext,
    blob::{Handles, Packed},
    registry::{Registered, Registration},
};

/// What a task returns. Any error converts into it with `?`, and reaches the client as text.
pub type TaskResult<T> = anyhow::Result<T>;

/// A piece of work that can run on any host. Put [`#[jinni::task]`](crate::task) on the impl.
///
/// A task may run more than once, if its host is lost, so it should be safe to repeat.
///
/// ```
/// use jinni::prelude::*;
///
/// #[derive(serde::Serialize, serde::Deserialize)]
/// struct Square(u64);
///
/// #[jinni::task]
/// impl Task for Square {
///     type Output = u64;
///     async fn execute(self, _: TaskContext) -> TaskResult<u64> {
///         Ok(self.0 * self.0)
///     }
/// }
///
/// assert_eq!(Grid::local_blocking()?.submit(Square(7)).wait()?, 49);
/// # Ok::<(), jinni::Error>(())
/// ```
pub trait Task: Serialize + DeserializeOwned + Registered + 'static {
    /// What it produces.
    type Output: Serialize + DeserializeOwned + 'static;

    /// Does the work. It has a core to itself, so it may block; it may also use Tokio.
    ///
    /// An error or a panic is the task's answer, and reaches the client as [`Error::Task`].
    fn execute(self, cx: TaskContext) -> impl Future<Output = TaskResult<Self::Output>>;
}

/// What a [`Grid`](crate::Grid) accepts: any [`Task`], an [`AnyTask`](crate::AnyTask), or a
/// [`Command`](crate::Command). It cannot be implemented elsewhere.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a task",
    note = "put `#[jinni::task]` on the function that you call here, or on an `impl Task`"
)]
pub trait Submit {
    /// What comes back.
    type Output;

    /// Whether it needs a lane of commands.
    #[doc(hidden)]
    const IS_COMMAND: bool = false;

    /// Appends the body to `buffer`, and says what type it is.
    #[doc(hidden)]
    fn encode(self, buffer: &mut Vec<u8>) -> (&'static Registration, Result<Handles, Error>);

    #[doc(hidden)]
    fn decode(task: &'static Registration, value: Packed) -> Result<Self::Output, Error>;
}

#[diagnostic::do_not_recommend]
impl<T: Task> Submit for T {
    type Output = T::Output;

    fn encode(self, buffer: &mut Vec<u8>) -> (&'static Registration, Result<Handles, Error>) {
        let task = T::registration();
        let encoded = Handles::gather(&self, buffer);
        (task, encoded.map_err(|cause| task.encoding_error(format!("it cannot be sent: {cause}"))))
    }

    fn decode(task: &'static Registration, value: Packed) -> Result<T::Output, Error> {
        task.decode_output(&value)
    }
}
