//! Run Rust tasks on every machine of a LAN.
//!
//! # The easy route
//!
//! Put [`#[jinni::task]`](task) on a function and [`#[jinni::main]`](main) on `main`. Calling the
//! function then builds a task, and a [`Grid`] runs it.
//!
//! ```no_run
//! use jinni::prelude::*;
//!
//! #[jinni::task]
//! fn square(n: u64) -> u64 {
//!     n * n
//! }
//!
//! #[jinni::main]
//! async fn main() -> Result<(), jinni::Error> {
//!     let grid = Grid::connect().await?;
//!     let one = grid.submit(square(7)).await?;
//!     let many: Vec<u64> = grid.map((0..1000).map(square)).try_collect().await?;
//!     println!("{one} {}", many.len());
//!     Ok(())
//! }
//! ```
//!
//! [`Grid::connect`] finds the grid that this machine has joined. On a machine that has joined none
//! the tasks run here, so there is nothing to set up. The program's own executable travels to each
//! host, once, and serves tasks there in place of running `main`. Any crate works inside a task.
//!
//! A task runs **at least once**, and its result is delivered **exactly once**, so make tasks safe
//! to repeat. [`Error`] lists what can go wrong.
//!
//! # Going further
//!
//! | To | See |
//! |---|---|
//! | Make a task of a struct, or mix types in a batch | [`Task`], [`AnyTask`] |
//! | Choose hosts, reserve cores or GPUs, set time-outs and retries | [`Grid::on`] and the options after it |
//! | Send bulk data, or one value to many tasks | [`Bytes`], [`Blob`], [`Shared`] |
//! | Submit tasks from a task | [`TaskContext::grid`] |
//! | Keep a model loaded between tasks | [`TaskContext::warm`], [`#[jinni::setup]`](setup) |
//! | Map and reduce over items too small to be a task each | [`parallel`] |
//! | Hear of starts, progress and output | [`event`] |
//! | Run any program that the hosts have, with its files | [`command`] |
//! | Leave a job running, and collect it later | [`jobs`] |
//! | Divide a few long or bulky tasks among unequal hosts | [`placement`] |
//! | Run tasks at the same time, and let them talk | [`group`] |
//! | Call one machine, with no broker | [`host`] |
//! | Publish and find gRPC services of your own | [`services`] |
//!
//! # Without async, and in tests
//!
//! The client has a thread of its own, so its futures and streams work on any executor. The usual
//! calls have blocking forms too. [`Grid::local`] needs no network, and works in `cargo test`.
//!
//! ```
//! #[jinni::task]
//! fn length(word: String) -> usize {
//!     word.len()
//! }
//!
//! let grid = jinni::Grid::local_blocking()?;
//! assert_eq!(grid.submit(length("grid".into())).wait()?, 4);
//! let lengths = grid.map(["a", "bc"].map(|word| length(word.into()))).blocking();
//! assert_eq!(lengths.sum::<Result<usize, _>>()?, 3);
//! # Ok::<(), jinni::Error>(())
//! ```

#![warn(missing_debug_implementations)]

mod any_task;
#[allow(missing_debug_implementations, reason = "users cannot name `Packed` or `Handles`")]
mod blob;
mod client;
pub mod command;
mod context;
mod error;
pub mod event;
mod filter;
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
#[doc(hidden)]
pub use progress::progress_bar;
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
