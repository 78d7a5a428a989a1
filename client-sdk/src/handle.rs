//! The result of one submitted task.

use std::{
    fmt,
    marker::PhantomData,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use futures::{FutureExt, channel::oneshot};

use crate::{
    Error, Grid, Submit, TaskId,
    client::{Answer, Encoder, Lane, Observer},
};

/// A task that has been started, and a future of its result.
///
/// Dropping the handle leaves the task running, except inside a task, where it cancels the child.
/// Dropping one that came through [`tower::Service`] cancels its task too.
pub struct TaskHandle<T> {
    answer: oneshot::Receiver<Answer>,
    lane: Arc<Lane>,
    index: u64,
    cancels_on_drop: bool,
    _task: PhantomData<fn() -> T>,
}

impl<T: Submit> TaskHandle<T> {
    pub(crate) fn start(lane: Arc<Lane>, observer: Option<Arc<Observer>>, task: T) -> Self {
        let (reply, answer) = oneshot::channel();
        // A child that has a listener is heard of without its handle.
        let cancels_on_drop = lane.spec().scope.is_some() && observer.is_none();
        let index = lane.next_index();
        lane.push(Encoder::default().encode(index, observer, task).with_reply(reply), true);
        Self { answer, lane, index, cancels_on_drop, _task: PhantomData }
    }

    /// Blocks until the task ends, for code that is not async. Inside a task, this frees the slot
    /// just as awaiting does.
    ///
    /// # Errors
    ///
    /// [`Error::Task`] if the task failed on its host. Any other error says why it has no result.
    pub fn wait(self) -> Result<T::Output, Error> {
        crate::runner::block_on(self)
    }
}

impl<T> TaskHandle<T> {
    /// The id in this task's events.
    pub fn id(&self) -> TaskId {
        self.lane.id(self.index)
    }

    /// Drops the task, or kills it and its descendants if it is running. Its result is then
    /// [`Error::Cancelled`], unless it had already come.
    pub fn cancel(&self) {
        self.lane.cancel(self.index);
    }
}

impl<T: Submit> Future for TaskHandle<T> {
    type Output = Result<T::Output, Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let answer = ready!(self.answer.poll_unpin(cx));
        self.cancels_on_drop = false;
        Poll::Ready(answer.map_err(|_| Error::Cancelled)?.decode::<T>())
    }
}

impl<T> Drop for TaskHandle<T> {
    fn drop(&mut self) {
        if self.cancels_on_drop {
            self.cancel();
        }
    }
}

impl<T> fmt::Debug for TaskHandle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TaskHandle").field(&self.id()).finish()
    }
}

/// A request is a task, and its response is the task's output. Dropping the future cancels the
/// task, which is how tower's time-outs and hedges stop work.
///
/// The grid is always ready, as it queues whatever is submitted. To push back on callers, add a
/// concurrency limit.
impl<T: Submit> tower::Service<T> for Grid {
    type Response = T::Output;
    type Error = Error;
    type Future = TaskHandle<T>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, task: T) -> TaskHandle<T> {
        let mut handle = self.submit(task);
        handle.cancels_on_drop = true;
        handle
    }
}
