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
mod blob;
mod call;
mod client;
pub mod command;
mod context;
mod error;
mod event;
mod function;
mod grid;
mod group;
mod handle;
mod host;
pub mod jobs;
mod lookup;
mod map;
mod options;
mod parallel;
pub mod placement;
mod program;
mod progress;
mod registry;
mod runner;
pub mod services;
mod task;
mod warm;

pub use any_task::{AnyOutput, AnyTask};
pub use blob::{Blob, Bytes, Shared, Stored};
pub use call::Call;
pub use command::{Command, CommandOutput};
pub use context::TaskContext;
pub use error::{Error, FailureKind, TaskFailure};
pub use event::{Emitted, Event, EventKind, Events, Listener, TaskId};
pub use grid::{Grid, GridOptions};
pub use group::{Group, GroupError, Member, Messenger, Party, Running, Values};
pub use handle::TaskHandle;
pub use host::{Host, HostInfo};
pub use jinni_macros::{main, mapper, setup, task};
pub use jinni_proto::{Attributes, Value};
pub use lookup::Lookup;
pub use map::Map;
pub use parallel::{Mapped, Mapper, Parallel, Reducer, Source};
pub use progress::Progress;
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
