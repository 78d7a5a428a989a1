//! Parallel loops over items too small to be a task each.
//!
//! Write the loop's body with [`#[jinni::mapper]`](crate::mapper), and start the loop with
//! [`Grid::par_range`] or [`Grid::par_iter`].
//!
//! ```
//! #[jinni::mapper(reduce = |a, b| a + b)]
//! fn term(power: i32, n: u64) -> f64 {
//!     (n as f64).powi(-power)
//! }
//!
//! let grid = jinni::Grid::local_blocking()?;
//! let sum = grid.par_range(1..1_000_000).map_reduce_blocking(term(2))?;
//! assert!((sum.unwrap() - 1.644933).abs() < 1e-6);
//! # Ok::<(), jinni::Error>(())
//! ```

mod chunk;
mod grain;
mod pipeline;
mod source;
mod tree;

use std::{
    fmt,
    future::poll_fn,
    iter::Fuse,
    ops::Range,
    pin::Pin,
    task::{Context, Poll, ready},
};

use futures::Stream;
use serde::{Serialize, de::DeserializeOwned};

pub use self::source::Source;
use self::{grain::Grain, pipeline::Pipeline, tree::Forest};
use crate::{
    Error, Grid, TaskContext, TaskResult,
    registry::Registered,
    runner::{block_on, block_on_stream},
};

type Reduce<T> = fn(T, T) -> T;

/// The body of a [`Parallel`] loop. [`#[jinni::mapper]`](crate::mapper) makes one of a function.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a mapper",
    note = "put `#[jinni::mapper]` on a function, and call it with every argument but the item; \
            a closure cannot travel to another machine"
)]
pub trait Mapper: Serialize + DeserializeOwned + Registered + 'static {
    /// What it is applied to.
    type Item: DeserializeOwned;
    /// What it makes of one item.
    type Output: Serialize + DeserializeOwned;

    #[doc(hidden)]
    const REDUCE: Option<Reduce<Self::Output>>;

    #[doc(hidden)]
    fn apply(&self, cx: &TaskContext, item: Self::Item) -> TaskResult<Self::Output>;
}

/// A [`Mapper`] that can also combine two of its outputs.
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not say how to combine its outputs",
    note = "write `#[jinni::mapper(reduce = |a, b| a + b)]` on the function"
)]
pub trait Reducer: Mapper {}

/// A loop whose items travel in chunks, sized by how long they have been taking.
#[must_use = "nothing runs until `map` or `map_reduce` is called"]
pub struct Parallel<S> {
    grid: Grid,
    source: S,
    grain: Grain,
    has_bar: bool,
}

impl Grid {
    /// A parallel loop over numbers. Only the ends of each chunk are sent.
    pub fn par_range(&self, range: Range<u64>) -> Parallel<Range<u64>> {
        Parallel::new(self, range)
    }

    /// A parallel loop over items, which are read only a little ahead of the results.
    pub fn par_iter<I: IntoIterator<Item: Serialize>>(
        &self,
        items: I,
    ) -> Parallel<Fuse<I::IntoIter>> {
        Parallel::new(self, items.into_iter().fuse())
    }
}

impl<S: Source> Parallel<S> {
    fn new(grid: &Grid, source: S) -> Self {
        Self { grid: grid.clone(), source, grain: Grain::adaptive(), has_bar: false }
    }

    /// Puts this many items in every chunk, for a loop whose early items say little of the rest.
    pub fn grain(self, items: u64) -> Self {
        Self { grain: Grain::fixed(items), ..self }
    }

    /// Counts the finished items on stderr, if that is a terminal.
    pub fn progress_bar(self) -> Self {
        Self { has_bar: true, ..self }
    }

    /// Yields each item's output, in order. The first failure takes its chunk's place, and ends
    /// the stream.
    pub fn map<M: Mapper<Item = S::Item>>(self, mapper: M) -> Mapped<S, M> {
        Mapped { pipeline: Pipeline::start(self, &mapper, false), ready: Vec::new().into_iter() }
    }

    /// Combines every item's output; `None` if there are no items.
    ///
    /// Neighbours are combined pairwise, in a tree that depends only on how many items there are.
    /// So a floating-point result has the same bits for any grain and any number of hosts.
    ///
    /// # Errors
    ///
    /// The first failure, in the order of the items.
    pub fn map_reduce<M: Reducer<Item = S::Item>>(
        self,
        mapper: M,
    ) -> impl Future<Output = Result<Option<M::Output>, Error>> {
        let reduce = const { M::REDUCE.expect("a reducer has a way to reduce") };
        let mut pipeline = Pipeline::start(self, &mapper, true);
        async move {
            let mut forest = Forest::starting_at(0);
            while let Some(subtrees) = poll_fn(|cx| pipeline.poll_chunk(cx)).await {
                subtrees?.into_iter().for_each(|subtree| forest.push(subtree, reduce));
            }
            Ok(forest.finish(reduce))
        }
    }

    /// [`Parallel::map_reduce`], for code that is not async.
    pub fn map_reduce_blocking<M: Reducer<Item = S::Item>>(
        self,
        mapper: M,
    ) -> Result<Option<M::Output>, Error> {
        block_on(self.map_reduce(mapper))
    }
}

impl<S> fmt::Debug for Parallel<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Parallel").field("grid", &self.grid).finish_non_exhaustive()
    }
}

/// The outputs of [`Parallel::map`]. Dropping it cancels what is unfinished.
#[must_use = "a map runs only as far as its results are consumed"]
pub struct Mapped<S, M: Mapper> {
    pipeline: Pipeline<S, M>,
    ready: std::vec::IntoIter<M::Output>,
}

impl<S: Source, M: Mapper<Item = S::Item>> Mapped<S, M> {
    /// The same outputs as an iterator, for code that is not async.
    pub fn blocking(self) -> impl Iterator<Item = Result<M::Output, Error>> {
        block_on_stream(self)
    }
}

impl<S, M: Mapper> Unpin for Mapped<S, M> {}

impl<S: Source, M: Mapper<Item = S::Item>> Stream for Mapped<S, M> {
    type Item = Result<M::Output, Error>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        loop {
            if let Some(output) = self.ready.next() {
                return Poll::Ready(Some(Ok(output)));
            }
            match ready!(self.pipeline.poll_chunk(cx)?) {
                Some(outputs) => self.ready = outputs.into_iter(),
                None => return Poll::Ready(None),
            }
        }
    }
}

impl<S, M: Mapper> fmt::Debug for Mapped<S, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mapped").finish_non_exhaustive()
    }
}
