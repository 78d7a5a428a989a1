//! The lane that carries a placement's tasks to one host, and what comes back on it.

use std::{
    future::poll_fn,
    sync::Arc,
    task::{Context, Poll},
};

use futures::StreamExt;
use jinni_proto::ServiceId;
use serde::{Deserialize, Serialize};

use crate::{
    Error, EventKind, Events, FailureKind, Grid, Submit, Task, TaskContext, TaskResult,
    client::{Answer, Encoder, Lane, Milestone, Observer},
    registry::{Registered, Registration, TASKS},
};

/// Dropping it cancels its tasks.
pub(super) struct Outpost {
    /// `None` if the broker chooses the host.
    pub host: Option<ServiceId>,
    /// Whether it gets no more tasks.
    pub is_retired: bool,
    lane: Arc<Lane>,
    observer: Option<Arc<Observer>>,
    events: Option<Events>,
    encoder: Encoder,
}

impl Outpost {
    pub fn new(view: &Grid, host: Option<ServiceId>) -> Self {
        // Starts are worth hearing of only where there are hosts to choose among.
        let (view, events) = match host.map(|_| view.with_events()) {
            Some((view, events)) => (view, Some(events)),
            None => (view.clone(), None),
        };
        let (lane, observer) = (view.lane.sibling(), view.observer);
        Self { host, is_retired: false, lane, observer, events, encoder: Encoder::default() }
    }

    /// Resolves once the host has started the program, so that the time for that is not taken for a
    /// task's. Listeners hear nothing of it.
    pub async fn greet(&mut self) -> Result<(), Error> {
        self.lane.push(self.encoder.encode(u64::MAX, None, Greeting), true);
        let mut answers = Vec::new();
        let answer = poll_fn(|cx| {
            self.poll_answers(&mut answers, cx);
            answers.pop().map_or(Poll::Pending, Poll::Ready)
        });
        match answer.await.decode::<Greeting>() {
            Err(Error::Task(failure)) if failure.kind == FailureKind::TimedOut => Ok(()),
            outcome => outcome,
        }
    }

    /// Returns the task's size.
    pub fn send(&mut self, index: usize, task: impl Submit) -> usize {
        let submission = self.encoder.encode(index as u64, self.observer.clone(), task);
        let bytes = submission.body.size();
        self.lane.push(submission, false);
        bytes
    }

    pub fn cancel(&self, index: usize) {
        self.lane.cancel(index as u64);
    }

    /// Those that its tasks have passed, by index.
    pub fn poll_milestones(&self, cx: &Context<'_>) -> Vec<(u64, Milestone)> {
        self.host.map(|_| self.lane.milestones(cx.waker())).unwrap_or_default()
    }

    /// The next task that has started.
    pub fn poll_start(&mut self, cx: &mut Context<'_>) -> Option<usize> {
        while let Poll::Ready(Some(event)) = self.events.as_mut()?.poll_next_unpin(cx) {
            if let EventKind::Started { .. } = event.kind {
                return Some(event.task.index() as usize);
            }
        }
        None
    }

    /// Fills an empty vector with the answers that have come.
    pub fn poll_answers(&self, answers: &mut Vec<Answer>, cx: &Context<'_>) {
        self.lane.exchange(answers, cx.waker());
    }
}

impl Drop for Outpost {
    fn drop(&mut self) {
        self.lane.abandon();
    }
}

/// Shows that a host can start this program.
#[derive(Serialize, Deserialize)]
struct Greeting;

impl Task for Greeting {
    type Output = ();

    async fn execute(self, _: TaskContext) -> TaskResult<()> {
        Ok(())
    }
}

static GREETING: Registration = Registration::of::<Greeting>();

#[linkme::distributed_slice(TASKS)]
#[allow(unsafe_code)]
static GREETING_ENTRY: &Registration = &GREETING;

impl Registered for Greeting {
    fn registration() -> &'static Registration {
        &GREETING
    }
}
