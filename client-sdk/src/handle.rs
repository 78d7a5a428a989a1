//! The result of one submitted task.

use std::{
    marker::PhantomData,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use futures::{FutureExt, channel::oneshot};

use crate::{
    Error, Submit,
    client::{Answer, Encoder, Lane},
};

/// A task that has been started. Dropping the handle does not stop the task.
#[must_use = "a task's failure is seen only through its handle"]
pub struct TaskHandle<T> {
    answer: oneshot::Receiver<Answer>,
    _lane: Arc<Lane>,
    _task: PhantomData<fn() -> T>,
}

impl<T: Submit> TaskHandle<T> {
    pub(crate) fn start(lane: Arc<Lane>, task: T) -> Self {
        let (reply, answer) = oneshot::channel();
        match Encoder::default().encode(lane.next_id(), task) {
            Ok(submission) => lane.push(submission.with_reply(reply), true),
            Err(failed) => drop(reply.send(failed)),
        }
        Self { answer, _lane: lane, _task: PhantomData }
    }

    /// Blocks until the task ends, for programs with no async code.
    pub fn wait(self) -> Result<T::Output, Error> {
        futures::executor::block_on(self)
    }
}

impl<T: Submit> Future for TaskHandle<T> {
    type Output = Result<T::Output, Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.answer.poll_unpin(cx).map(|answer| answer.map_err(|_| Error::Stopped)?.decode::<T>())
    }
}
