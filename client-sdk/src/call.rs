//! The grid as a tower service.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use futures::FutureExt;

use crate::{Error, Grid, Submit, TaskHandle};

/// A request is a task, and its response is the task's output.
///
/// The grid is always ready, as it queues whatever is submitted. To push back on callers, add a
/// concurrency limit.
impl<T: Submit> tower::Service<T> for Grid {
    type Response = T::Output;
    type Error = Error;
    type Future = Call<T>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, task: T) -> Call<T> {
        Call { handle: self.submit(task), has_ended: false }
    }
}

/// A task started through [`tower::Service`]. Dropping it cancels the task, which is how tower's
/// time-outs and hedges stop work.
#[must_use = "dropping a call cancels its task"]
pub struct Call<T> {
    handle: TaskHandle<T>,
    has_ended: bool,
}

impl<T: Submit> Future for Call<T> {
    type Output = Result<T::Output, Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let result = ready!(self.handle.poll_unpin(cx));
        self.has_ended = true;
        Poll::Ready(result)
    }
}

impl<T> Drop for Call<T> {
    fn drop(&mut self) {
        if !self.has_ended {
            self.handle.cancel();
        }
    }
}
