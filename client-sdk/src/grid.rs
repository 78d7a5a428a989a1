//! The handle through which a program uses a grid.

use std::{fmt, sync::Arc};

use futures::executor::block_on;
use jinni_lookup::Filter;

use crate::{
    Error, Map, Submit, TaskHandle,
    client::{Client, Lane},
    map::Order,
};

/// A connection to a grid, and a choice of its hosts. Clones share the connection.
///
/// When the last clone, handle and map are gone, unfinished tasks are cancelled.
#[derive(Clone)]
pub struct Grid {
    /// The lane for single tasks.
    lane: Arc<Lane>,
}

/// Where to find a grid, for [`Grid::open`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct GridOptions {
    /// Use an embedded grid, even on a machine that has joined one.
    pub local: bool,
    /// Lookups to use besides those that are found, each as `HOST:PORT`.
    pub lookups: Vec<String>,
    /// Hosts that were started with this label have the program's tasks built in, and are sent no
    /// code. The `jinni` command uses it for its own workloads.
    #[doc(hidden)]
    pub preinstalled: String,
}

impl Grid {
    /// Connects to the grid that this machine has joined, or fails with the reason.
    ///
    /// On a machine that has joined none, it starts an embedded grid and says so on stderr.
    pub async fn connect() -> Result<Self, Error> {
        Self::open(GridOptions::default()).await
    }

    /// Starts an embedded grid: lookup, broker and one host in this process, with no socket that
    /// anything else could reach. It works inside `cargo test`.
    pub async fn local() -> Result<Self, Error> {
        Self::open(GridOptions { local: true, ..GridOptions::default() }).await
    }

    /// [`Grid::connect`], with options.
    pub async fn open(options: GridOptions) -> Result<Self, Error> {
        Ok(Self { lane: Client::start(options).await?.shared_lane("") })
    }

    /// [`Grid::connect`], for programs with no async code.
    pub fn connect_blocking() -> Result<Self, Error> {
        block_on(Self::connect())
    }

    /// [`Grid::local`], for programs with no async code.
    pub fn local_blocking() -> Result<Self, Error> {
        block_on(Self::local())
    }

    /// The same grid, narrowed to the hosts that pass `filter`, such as
    /// `"cores >= 8 && os == 'linux'"`.
    ///
    /// If no host passes, tasks wait for one, and stderr says what excludes each.
    pub fn on(&self, filter: &str) -> Result<Self, Error> {
        let parse = |text: &str| Filter::parse(text).map_err(|it| Error::Filter(it.to_string()));
        parse(filter)?;
        let both = match (self.lane.filter(), filter.trim()) {
            ("", only) | (only, "") => only.to_owned(),
            // The line breaks end any comments.
            (old, new) => parse(&format!("({old}\n) && ({new}\n)"))?.to_string(),
        };
        Ok(Self { lane: self.lane.client().shared_lane(&both) })
    }

    /// Starts a task now. Await the handle, or [`wait`](TaskHandle::wait), when you like.
    pub fn submit<T: Submit>(&self, task: T) -> TaskHandle<T> {
        TaskHandle::start(self.lane.clone(), task)
    }

    /// Runs tasks in parallel, and yields their results in the order of the input.
    ///
    /// The iterator is read only as results are consumed, so it may be endless.
    pub fn map<I: IntoIterator<Item: Submit>>(&self, tasks: I) -> Map<I::IntoIter> {
        Map::start(self.lane.sibling(), tasks.into_iter(), Order::Input)
    }

    /// Like [`Grid::map`], but yields each result as soon as it is ready.
    pub fn map_unordered<I: IntoIterator<Item: Submit>>(&self, tasks: I) -> Map<I::IntoIter> {
        Map::start(self.lane.sibling(), tasks.into_iter(), Order::Completion)
    }

    /// How many tasks the whole grid can run at once, as last heard.
    pub fn slots(&self) -> usize {
        self.lane.client().slots()
    }
}

impl fmt::Debug for Grid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Grid").field("filter", &self.lane.filter()).finish_non_exhaustive()
    }
}
