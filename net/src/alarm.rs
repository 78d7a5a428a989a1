//! The timer of a task that drives a synchronous core.

use std::{pin::Pin, time::Instant};

use tokio::time::{Sleep, sleep_until};

/// Wakes a driver at its core's next deadline. One timer is reused, since setting a new one on
/// every turn of a busy loop costs more than the turn.
#[derive(Default)]
pub struct Alarm(Option<Pin<Box<Sleep>>>);

impl Alarm {
    /// Resolves at `deadline` or before; never, if there is none. Safe to cancel.
    pub async fn ring(&mut self, deadline: Option<Instant>) {
        let Some(deadline) = deadline.map(Into::into) else { return std::future::pending().await };
        let sleep = self.0.get_or_insert_with(|| Box::pin(sleep_until(deadline)));
        if sleep.is_elapsed() || deadline < sleep.deadline() {
            sleep.as_mut().reset(deadline);
        }
        sleep.await;
    }
}
