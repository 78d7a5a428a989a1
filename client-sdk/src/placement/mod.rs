//! Dividing a job among unequal hosts on unequal links.
//!
//! [`Grid::map`] fills whichever slot is free. [`Grid::place`] also weighs each host's speed and
//! bandwidth, which pays when tasks are few, long or bulky.
//!
//! ```no_run
//! use jinni::{placement::Placement, prelude::*};
//!
//! # async fn tiles<T: Task>(grid: Grid, cut: fn(usize) -> T) -> anyhow::Result<()> {
//! let mut tiles = grid.place(100, |index| cut(index), Placement::default());
//! while let Some((index, tile)) = tiles.next().await {
//!     let tile = tile?;
//!     // ...
//! }
//! eprintln!("{}", tiles.report());
//! # Ok(()) }
//! ```

mod division;
mod outpost;
mod report;
mod roster;
mod scheduler;
mod settings;
mod stream;

#[doc(hidden)] // For the simulation in the testbed.
pub use self::scheduler::{Action, Assignment, HostId, Scheduler};
pub use self::{
    division::Profile,
    report::{HostReport, Report},
    settings::{Order, Placement, Policy, SettingError, Weights},
    stream::Placed,
};
use crate::{Error, Grid, Submit};

impl Grid {
    /// Runs `count` tasks of about equal cost, each on the host that `placement` chooses, and
    /// yields each index and result as it finishes.
    ///
    /// `make` is called just before a task is sent, from whoever polls the stream, and may block.
    /// Indices come in rising order, but one comes again when its task goes to another host.
    ///
    /// It does not compile for a [`Command`](crate::command::Command).
    pub fn place<'a, T: Submit>(
        &self,
        count: usize,
        mut make: impl FnMut(usize) -> T + Send + 'a,
        placement: Placement,
    ) -> Placed<'a, T> {
        self.try_place(count, move |index| Ok(make(index)), placement)
    }

    /// Like [`Grid::place`], where making a task can fail. That error is then the task's result.
    pub fn try_place<'a, T: Submit, E: From<Error>>(
        &self,
        count: usize,
        make: impl FnMut(usize) -> Result<T, E> + Send + 'a,
        placement: Placement,
    ) -> Placed<'a, T, E> {
        const { assert!(!T::IS_COMMAND, "commands cannot be placed; use `Grid::map`") };
        Placed::new(self, count, make, placement)
    }
}
