//! The ways to narrow a [`Grid`], and to say how its tasks are run.

use std::{sync::Arc, time::Duration};

use jinni_proto::{Value, amount, names};

use crate::{Error, Events, Grid, HostInfo, Listener, client::Observer, filter};

/// Each of these returns a view of the same grid, and leaves this one as it is. They combine:
///
/// ```no_run
/// # use std::time::Duration;
/// # fn options(grid: jinni::Grid) -> Result<(), jinni::Error> {
/// let careful = grid.on("memory_gib >= 16")?.cores(4).timeout(Duration::from_secs(60)).retries(2);
/// # Ok(()) }
/// ```
impl Grid {
    /// Only hosts that pass `filter`, such as `"cores >= 8 && os == 'linux'"`.
    ///
    /// If no host passes, tasks wait for one, and stderr says what excludes each. On an embedded
    /// grid they fail with that text.
    ///
    /// # Errors
    ///
    /// [`Error::Filter`] if it is malformed, or too long together with this view's earlier ones.
    pub fn on(&self, filter: &str) -> Result<Self, Error> {
        filter::parse(filter)?;
        if filter.trim().is_empty() {
            return Ok(self.clone());
        }
        let both = filter::parse(&filter::both(&self.spec().filter, filter))?.to_string();
        Ok(self.with(|spec| spec.filter = both))
    }

    /// Only hosts with exactly this attribute. The value is never read as part of a filter.
    ///
    /// # Errors
    ///
    /// [`Error::Filter`] if no host could have that name or value.
    pub fn on_attribute(&self, name: &str, value: impl Into<Value>) -> Result<Self, Error> {
        self.on(&filter::equality(name, &value.into())?)
    }

    /// Only hosts that `predicate` accepts. It runs in this program whenever a host comes or
    /// changes, and must be quick. If it panics, that host is rejected.
    pub fn on_hosts(&self, predicate: impl Fn(&HostInfo) -> bool + Send + Sync + 'static) -> Self {
        self.with(|spec| spec.predicates.push(Arc::new(predicate)))
    }

    /// Each task takes this many slots, and sees the number in `RAYON_NUM_THREADS` and
    /// `OMP_NUM_THREADS`. Narrower tasks do not starve it.
    pub fn cores(&self, cores: u32) -> Self {
        self.with(|spec| spec.policy.cores = cores)
    }

    /// Each task takes all of its host's slots, however many those are.
    pub fn whole_host(&self) -> Self {
        self.with(|spec| spec.policy.whole_host = true)
    }

    /// No more than this many tasks of one map, or of those submitted singly, run at once on one
    /// host. With 0, the limit is its slots.
    pub fn per_host(&self, tasks: u32) -> Self {
        self.with(|spec| spec.policy.per_host = tasks)
    }

    /// Each task reserves this much of its host's memory. Nothing stops it from using more. A
    /// [command](crate::Command) also waits for a host that has this much free.
    pub fn memory_gib(&self, gib: f64) -> Self {
        self.resource(names::MEMORY, gib)
    }

    /// Each task has this many GPUs to itself, named in `CUDA_VISIBLE_DEVICES`. Other tasks see none.
    pub fn gpus(&self, gpus: u32) -> Self {
        self.resource(names::GPUS, gpus)
    }

    /// Each task reserves this much of a numeric attribute, such as one of `--attr licences=2`.
    /// It keeps that while it waits for its children, so a child that needs more can fail.
    pub fn resource(&self, name: &str, quantity: impl Into<f64>) -> Self {
        let quantity =
            amount(if name == names::GPUS { quantity.into().ceil() } else { quantity.into() });
        self.with(|spec| _ = spec.policy.resources.insert(name.into(), quantity))
    }

    /// Tasks of higher priority start first; the default is 0. Running tasks are not displaced.
    pub fn priority(&self, priority: i32) -> Self {
        self.with(|spec| spec.policy.priority = priority)
    }

    /// A task that has run this long is killed, and fails. Time in a queue does not count.
    pub fn timeout(&self, timeout: Duration) -> Self {
        let nanos = timeout.as_nanos().clamp(1, u64::MAX.into()) as u64;
        self.with(|spec| spec.policy.timeout_nanos = nanos)
    }

    /// A task that returns an error, panics, crashes or times out is run up to this many more times.
    /// So is a command that does not succeed.
    pub fn retries(&self, retries: u32) -> Self {
        self.with(|spec| spec.retries = retries)
    }

    /// No task is ever started twice, whatever [`Grid::retries`] says. One that may have started
    /// on a host that is lost fails as [`OutcomeUnknown`](crate::FailureKind::OutcomeUnknown).
    ///
    /// Inside a task, this needs that task to run at most once too.
    pub fn at_most_once(&self) -> Self {
        self.with(|spec| spec.policy.at_most_once = true)
    }

    /// The tasks' output is not printed here. Listeners still hear it.
    pub fn quiet(&self) -> Self {
        self.with(|spec| spec.is_quiet = true)
    }

    /// `listener` hears the events of every task submitted through the returned view.
    pub fn with_listener(&self, listener: impl Listener) -> Self {
        self.observed(Observer::for_listener(listener, self.engine(), self.observer.clone()))
    }

    /// The events of every task submitted through the returned view, as a stream.
    pub fn with_events(&self) -> (Self, Events) {
        let (observer, inbox) = Observer::for_stream(self.observer.clone());
        (self.observed(observer), Events(inbox))
    }

    pub(crate) fn for_commands(&self) -> Self {
        // An embedded grid would fail the tasks at once, for want of another host.
        let memory =
            self.spec().policy.resources.get(names::MEMORY).filter(|_| !self.is_embedded());
        self.with(|spec| {
            if let Some(needed) = memory.map(|it| *it as f64 / amount(1.0) as f64) {
                spec.filter = filter::both(&spec.filter, &format!("free_memory_gib >= {needed:?}"));
            }
            spec.policy.command = true;
        })
    }

    fn observed(&self, observer: Arc<Observer>) -> Self {
        Self { observer: Some(observer), ..self.with(|spec| spec.policy.listened = true) }
    }
}
