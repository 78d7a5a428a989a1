//! Starting a service's tasks, and feeding them from a peer's stream.

use futures::{FutureExt, Stream, TryStreamExt, future::BoxFuture};
use tokio::{sync::mpsc, task::JoinHandle};
use tonic::Status;

/// Starts a task whose output nobody reads.
///
/// Tokio compiles its machinery anew for each type of future, and every user's build pays for that.
pub fn spawn(task: impl Future + Send + 'static) -> JoinHandle<()> {
    fn spawn_boxed(task: BoxFuture<'static, ()>) -> JoinHandle<()> {
        tokio::spawn(task)
    }
    spawn_boxed(task.map(drop).boxed())
}

/// Turns a peer's messages into events until its stream ends, or until nobody takes them. A message
/// that makes no event is a later release's.
pub async fn forward<M, E>(
    mut messages: impl Stream<Item = Result<M, Status>> + Unpin,
    events: &mpsc::Sender<E>,
    event: impl Fn(M) -> Option<E>,
) -> Result<(), Status> {
    while let Some(message) = messages.try_next().await? {
        if let Some(event) = event(message)
            && events.send(event).await.is_err()
        {
            break;
        }
    }
    Ok(())
}
