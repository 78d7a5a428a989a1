//! Run Rust tasks on every machine of a LAN.
//!
//! ```no_run
//! use jinni::prelude::*;
//!
//! #[derive(serde::Serialize, serde::Deserialize)]
//! struct Square(u64);
//!
//! #[jinni::task]
//! impl Task for Square {
//!     type Output = u64;
//!     async fn execute(self, _: TaskContext) -> TaskResult<u64> {
//!         Ok(self.0 * self.0)
//!     }
//! }
//!
//! #[jinni::main]
//! async fn main() -> anyhow::Result<()> {
//!     let grid = Grid::connect().await?;
//!     let squares: Vec<u64> = grid.map((0..1000).map(Square)).try_collect().await?;
//!     println!("{}", squares.iter().sum::<u64>());
//!     Ok(())
//! }
//! ```
//!
//! The program's own executable travels to each host, once, and serves tasks there in place of
//! running `main`. A task runs at least once, and its result is delivered exactly once.
//!
//! [`Grid`] is the place to start. Its futures and streams work on any executor, and each has a
//! blocking form.

mod any_task;
mod client;
mod context;
mod error;
mod event;
mod grid;
mod handle;
mod host;
mod lookup;
mod map;
mod options;
mod program;
mod registry;
mod runner;
mod task;

pub use any_task::{AnyOutput, AnyTask};
/// Bytes that are cheap to clone, and the fastest type for bulk data in a task.
pub use bytes::Bytes;
pub use context::TaskContext;
pub use error::{Error, FailureKind, TaskFailure};
pub use event::{Emitted, Event, EventKind, Events, Listener, TaskId};
pub use grid::{Grid, GridOptions};
pub use handle::TaskHandle;
pub use host::{Host, HostInfo};
pub use jinni_macros::{main, task};
pub use jinni_proto::{Attributes, Value};
pub use lookup::Lookup;
pub use map::Map;
pub use task::{Submit, Task, TaskResult};

/// What most programs need: `use jinni::prelude::*`.
pub mod prelude {
    pub use futures::{StreamExt, TryStreamExt};

    pub use crate::{AnyTask, Event, EventKind, Grid, Task, TaskContext, TaskResult};
}

/// What the macros expand to. It may change in any release.
#[doc(hidden)]
pub mod __private {
    pub use linkme;

    pub use crate::{
        registry::{Registered, Registration, TASKS},
        runner::enter,
    };

    pub fn block_on<F: Future>(main: F) -> F::Output {
        tokio::runtime::Runtime::new().expect("cannot start a Tokio runtime").block_on(main)
    }
}
