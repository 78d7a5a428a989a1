//! The timer of a task that drives a synchronous core.

use std::{pin::Pin, time::Instant};

use tokio::time::{Sleep, sleep};

/// Wakes a driver at its core's next deadline. One timer is reused, since setting a new one on
/// every turn of a busy loop costs more than the turn.
pub struct Alarm {
    clock: fn() -> Instant,
    timer: Option<(Instant, Pin<Box<Sleep>>)>,
}

impl Default for Alarm {
    fn default() -> Self {
        Self::on(Instant::now)
    }
}

impl Alarm {
    /// For deadlines on another clock than [`Instant::now`].
    pub fn on(clock: fn() -> Instant) -> Self {
        Self { clock, timer: None }
    }

    /// Resolves at `deadline` or before; never, if there is none. Safe to cancel.
    pub async fn ring(&mut self, deadline: Option<Instant>) {
        let Some(deadline) = deadline else { return std::future::pending().await };
        let left = || deadline.saturating_duration_since((self.clock)());
        let (set_for, timer) =
            self.timer.get_or_insert_with(|| (deadline, Box::pin(sleep(left()))));
        if timer.is_elapsed() || deadline < *set_for {
            *set_for = deadline;
            timer.as_mut().reset(tokio::time::Instant::now() + left());
        }
        timer.await;
    }
}
