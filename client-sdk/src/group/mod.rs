//! Groups: hosts held together, a task on each, and named values between those tasks.
//!
//! [`Grid::allocate`](crate::Grid::allocate) gives a [`Group`], and [`Group::start`] starts its
//! tasks. Each finds its [`Member`] with [`TaskContext::group`](crate::TaskContext::group). Members
//! and the owner then send and receive through a [`Messenger`].
//!
//! ```no_run
//! # use jinni::prelude::*;
//! #[derive(serde::Serialize, serde::Deserialize)]
//! struct Sum(u64);
//!
//! #[jinni::task]
//! impl Task for Sum {
//!     type Output = u64;
//!     async fn execute(self, cx: TaskContext) -> TaskResult<u64> {
//!         let group = cx.group()?;
//!         group.broadcast("part", &self.0).await?;
//!         Ok(group.gather::<u64>("part").await?.iter().sum())
//!     }
//! }
//!
//! # async fn sum(grid: Grid) -> Result<(), jinni::Error> {
//! let group = grid.allocate(3).await?;
//! assert_eq!(group.start(|rank| Sum(rank as u64))?.results().await?, [3, 3, 3]);
//! # Ok(()) }
//! ```

// The owner connects to every member, and tells them all when one finishes, fails or is lost.
// Members connect to each other when they first have something to say.

mod allocate;
mod error;
mod exchange;
mod frame;
mod freight;
mod hold;
mod inbox;
mod link;
mod member;
mod messenger;
mod outlet;
mod running;
mod switchboard;

use std::{fmt, sync::Arc};

use self::hold::Hold;
pub(crate) use self::member::attend;
pub use self::{
    error::{GroupError, Party},
    member::Member,
    messenger::{Messenger, Values},
    running::Running,
};
use crate::{Error, Host, HostInfo, Submit, client::Engine};

/// Hosts that no other group can have, from [`Grid::allocate`](crate::Grid::allocate). They are
/// freed when this and all that it started are dropped, or a lease after this program falls silent.
#[derive(Clone)]
pub struct Group {
    /// By rank.
    members: Arc<[(Host, Hold)]>,
    engine: Arc<Engine>,
}

impl Group {
    /// How many hosts it has.
    pub fn size(&self) -> usize {
        self.members.len()
    }

    /// Its hosts, by rank. The fastest and idlest come first.
    pub fn hosts(&self) -> impl ExactSizeIterator<Item = &HostInfo> {
        self.members.iter().map(|(host, _)| host.info())
    }

    /// Starts `task(rank)` on each host, even if its slots are busy, and never starts it again.
    ///
    /// The tasks have the options of the view that allocated the group, and find each other with
    /// [`TaskContext::group`](crate::TaskContext::group).
    ///
    /// # Errors
    ///
    /// [`Error::Setup`] if keys cannot be made for the members. A task's failure comes through
    /// [`Running`].
    pub fn start<T: Submit + 'static>(
        &self,
        task: impl FnMut(usize) -> T,
    ) -> Result<Running<T>, Error> {
        const { assert!(!T::IS_COMMAND, "a command cannot be a member of a group") };
        Running::start(self, task)
    }
}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.hosts().map(HostInfo::name)).finish()
    }
}
