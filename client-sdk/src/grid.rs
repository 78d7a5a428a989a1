//! The handle through which a program uses a grid.

use std::{fmt, sync::Arc};

use jinni_lookup::Item;

use crate::{
    Error, Events, Host, HostInfo, Listener, Lookup, Map, Submit, TaskHandle,
    client::{Client, Engine, Lane, Observer, Spec},
    filter,
    map::Order,
    program,
    runner::block_on,
};

/// A connection to a grid, with a choice of hosts and options. Clones share the connection.
///
/// When the last clone, handle and map are gone, unfinished tasks are cancelled.
///
/// [`submit`](Self::submit) and [`map`](Self::map) run tasks, and cannot fail: whatever goes wrong
/// is that task's result. [`on`](Self::on) and the options after it say where and how.
#[derive(Clone)]
pub struct Grid {
    /// The lane for single tasks.
    pub(crate) lane: Arc<Lane>,
    pub(crate) observer: Option<Arc<Observer>>,
}

/// Where to find a grid, for [`Grid::open`]. Start from the default, and set fields.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct GridOptions {
    /// Use an embedded grid, even on a machine that has joined one.
    pub local: bool,
    /// Lookups to use besides those that are found, each as `HOST:PORT`.
    pub lookups: Vec<String>,
    /// What `jinni jobs` calls the job. The default is the program's name.
    pub name: Option<String>,
    /// The job has only [commands](crate::Command), so the program is neither read nor offered to
    /// hosts, and the job starts sooner.
    pub commands_only: bool,
    /// Hosts that were started with this label have the program's tasks built in, and are sent no
    /// code. The `jinni` command uses it for its own workloads.
    #[doc(hidden)]
    pub preinstalled: String,
}

impl Grid {
    /// Connects to the grid that this machine has joined, or fails with the reason.
    ///
    /// On a machine that has joined none, it starts an embedded grid and says so on stderr.
    ///
    /// # Errors
    ///
    /// [`Error::Unreachable`] if the grid does not answer within a few seconds, [`Error::Refused`]
    /// if it will not have this machine, [`Error::Setup`] if the state folder or its token is
    /// unusable, and [`Error::MissingMain`].
    pub async fn connect() -> Result<Self, Error> {
        Self::open(GridOptions::default()).await
    }

    /// Starts an embedded grid: lookup, broker and one host in this process, with no socket that
    /// anything else could reach. It works inside `cargo test`.
    ///
    /// # Errors
    ///
    /// [`Error::Setup`] if it cannot make its temporary folder, and [`Error::MissingMain`].
    pub async fn local() -> Result<Self, Error> {
        Self::open(GridOptions { local: true, ..GridOptions::default() }).await
    }

    /// [`Grid::connect`], with options.
    ///
    /// # Errors
    ///
    /// As for [`Grid::connect`]. [`GridOptions::lookups`] is an [`Error::Setup`] if one is
    /// malformed, or if this machine has joined no grid.
    pub async fn open(options: GridOptions) -> Result<Self, Error> {
        program::check_main()?;
        Ok(Self::new(&Client::connected(Engine::start(options).await?).await?, Spec::default()))
    }

    /// [`Grid::connect`], for programs with no async code.
    pub fn connect_blocking() -> Result<Self, Error> {
        block_on(Self::connect())
    }

    /// [`Grid::local`], for programs with no async code.
    pub fn local_blocking() -> Result<Self, Error> {
        block_on(Self::local())
    }

    /// Starts a task now. Await the handle, or [`wait`](TaskHandle::wait), when you like.
    #[must_use = "a task's failure is seen only through its handle, or a listener"]
    pub fn submit<T: Submit>(&self, task: T) -> TaskHandle<T> {
        TaskHandle::start(self.lane_for::<T>(), self.observer.clone(), task)
    }

    /// Starts a task whose events `listener` hears, its result among them.
    pub fn submit_with<T: Submit>(&self, task: T, listener: impl Listener) -> TaskHandle<T> {
        self.with_listener(listener).submit(task)
    }

    /// Starts a task, and returns its events too. The stream ends with the final one.
    pub fn submit_watched<T: Submit>(&self, task: T) -> (TaskHandle<T>, Events) {
        let (watched, events) = self.with_events();
        (watched.submit(task), events)
    }

    /// Runs tasks in parallel, and yields their results in the order of the input.
    ///
    /// The iterator is read only as results are consumed, so it may be endless.
    pub fn map<I: IntoIterator<Item: Submit>>(&self, tasks: I) -> Map<I::IntoIter> {
        Map::start(self, tasks.into_iter(), Order::Input)
    }

    /// Like [`Grid::map`], but yields each result as soon as it is ready.
    pub fn map_unordered<I: IntoIterator<Item: Submit>>(&self, tasks: I) -> Map<I::IntoIter> {
        Map::start(self, tasks.into_iter(), Order::Completion)
    }

    /// How many tasks the whole grid can run at once, as last heard.
    pub fn slots(&self) -> usize {
        self.lane.client().slots()
    }

    /// Whether this is an embedded grid, whose tasks run on this machine and can read its files.
    pub fn is_embedded(&self) -> bool {
        self.engine().route.is_embedded
    }

    /// Proxies for the hosts that the broker knows and this view accepts, by name. Each keeps this
    /// view's options, and runs tasks with no broker in the path.
    ///
    /// # Errors
    ///
    /// [`Error::Unreachable`] if no broker answers.
    pub async fn hosts(&self) -> Result<Vec<Host>, Error> {
        let route = self.engine().route.clone();
        self.proxies(self.engine().run(async move { route.brokers_hosts().await }).await?)
    }

    /// [`Grid::hosts`], for code that is not async.
    pub fn hosts_blocking(&self) -> Result<Vec<Host>, Error> {
        block_on(self.hosts())
    }

    /// The lookups of this grid.
    pub fn lookup(&self) -> Lookup {
        Lookup { engine: self.engine().clone(), spec: self.spec().inherited() }
    }

    pub(crate) fn new(client: &Arc<Client>, spec: Spec) -> Self {
        Self { lane: client.shared_lane(spec), observer: None }
    }

    /// The lane for single tasks of this type.
    pub(crate) fn lane_for<T: Submit>(&self) -> Arc<Lane> {
        if T::IS_COMMAND { self.for_commands().lane } else { self.lane.clone() }
    }

    pub(crate) fn spec(&self) -> &Spec {
        self.lane.spec()
    }

    pub(crate) fn engine(&self) -> &Arc<Engine> {
        self.lane.client().engine()
    }

    /// The same view, with a change to how its tasks are run.
    pub(crate) fn with(&self, change: impl FnOnce(&mut Spec)) -> Self {
        self.through(self.lane.client(), change)
    }

    pub(crate) fn proxies(&self, items: Vec<Arc<Item>>) -> Result<Vec<Host>, Error> {
        program::check_main()?;
        let spec = self.spec();
        let filter = filter::parse(&spec.filter)?;
        let infos =
            items.into_iter().filter(|it| filter.matches(&it.attributes)).map(HostInfo::new);
        let accepted = infos.filter(|info| spec.accepts(info));
        let mut hosts: Vec<_> = accepted.map(|info| self.proxy(info)).collect();
        hosts.sort_by_cached_key(|host| (host.name().to_owned(), host.info.service_id()));
        Ok(hosts)
    }

    pub(crate) fn proxy(&self, info: HostInfo) -> Host {
        let client = Client::direct(self.engine(), info.service_id(), info.slots());
        // The choice has been made, and must not be undone by a change of load.
        let grid = self.through(&client, |spec| (spec.filter, spec.predicates) = <_>::default());
        Host { info, grid }
    }

    fn through(&self, client: &Arc<Client>, change: impl FnOnce(&mut Spec)) -> Self {
        let mut spec = Spec { nest: None, ..self.spec().clone() };
        change(&mut spec);
        Self { observer: self.observer.clone(), ..Self::new(client, spec) }
    }
}

impl fmt::Debug for Grid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Grid").field("filter", &self.spec().filter).finish_non_exhaustive()
    }
}
