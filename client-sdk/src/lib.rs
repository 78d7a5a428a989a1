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

#![warn(missing_debug_implementations)]

mod any_task;
#[allow(missing_debug_implementations, reason = "users cannot name `Packed` or `Handles`")]
mod blob;
mod client;
pub mod command;
mod context;
mod error;
pub mod event;
#[allow(missing_debug_implementations, reason = "only the macros name these")]
mod function;
mod grid;
pub mod group;
mod handle;
pub mod host;
pub mod jobs;
mod lookup;
mod map;
mod options;
pub mod parallel;
pub mod placement;
mod program;
mod progress;
mod registry;
mod runner;
pub mod services;
mod task;
mod warm;

pub use any_task::AnyTask;
pub use blob::{Blob, Bytes, Shared};
pub use context::TaskContext;
pub use error::{Error, FailureKind, TaskFailure};
pub use grid::{Grid, GridOptions};
pub use handle::TaskHandle;
pub use jinni_macros::{main, mapper, setup, task};
pub use lookup::Lookup;
pub use task::{Submit, Task, TaskResult};

// Short paths within the crate.
use self::{
    command::{Command, CommandOutput},
    event::{Event, EventKind, Events, Listener, TaskId},
    host::{Host, HostInfo},
    results::{AnyOutput, Map},
};

/// The types in which results come. Few programs need to name them.
pub mod results {
    pub use crate::{any_task::AnyOutput, map::Map, progress::Progress};
}

/// What most programs need: `use jinni::prelude::*`.
pub mod prelude {
    #[doc(no_inline)]
    pub use futures::{StreamExt, TryStreamExt};

    #[doc(no_inline)]
    pub use crate::{
        AnyTask, Grid, Task, TaskContext, TaskResult,
        event::{Event, EventKind},
    };
}

/// What the macros expand to. It may change in any release.
#[doc(hidden)]
pub mod __private {
    pub use linkme;
    pub use serde;

    pub use crate::{
        function::{Argument, ExplainByDisplay, NoResult, Raised, Returned, Shape},
        registry::{Registered, Registration, TASKS},
        runner::enter,
        warm::{HOOKS, Hook},
    };

    pub fn block_on<F: Future>(main: F) -> F::Output {
        tokio::runtime::Runtime::new().expect("cannot start a Tokio runtime").block_on(main)
    }
}
