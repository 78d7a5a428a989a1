//! The sending half of a long-lived stream, for code that must never wait.

use std::{
    pin::Pin,
    task::{Context, Poll},
};

use futures::Stream;
use tokio::sync::mpsc;

/// Credit keeps a healthy stream far below this.
const MAX_FRAMES: usize = 1 << 20;

/// Queues frames for a peer. Whatever has gathered goes out in one write.
///
/// If the queue overflows, or the outbox is dropped, the stream ends after what is queued.
pub struct Outbox<T>(Option<mpsc::Sender<T>>);

/// The frames of an [`Outbox`], as a gRPC request or response body.
pub struct Outgoing<T>(mpsc::Receiver<T>);

impl<T> Outbox<T> {
    /// A new, empty queue.
    pub fn new() -> (Self, Outgoing<T>) {
        let (sender, receiver) = mpsc::channel(MAX_FRAMES);
        (Self(Some(sender)), Outgoing(receiver))
    }

    /// Queues a frame. A broken stream shows on its receiving half, so there is no error here.
    pub fn send(&mut self, frame: T) {
        self.0.take_if(|sender| sender.try_send(frame).is_err());
    }
}

impl<T> Stream for Outgoing<T> {
    type Item = T;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<T>> {
        self.0.poll_recv(cx)
    }
}
