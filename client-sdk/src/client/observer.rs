//! Carries events to a listener or a stream, however slow, without holding up the job.

use std::{
    collections::VecDeque,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    task::{Poll, Waker},
};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::{Engine, Submission, engine::Spawner};
use crate::{Event, EventKind, Listener, TaskId};

/// With this many events unread, a task's new progress replaces its last.
const BEHIND: usize = 1024;
/// With this much unread, output and tasks' own events give way to [`EventKind::Missed`].
const MAX_BYTES: usize = 16 << 20;
/// How many events a listener takes at once. Those are no longer coalesced.
const HELPING: usize = 256;

/// The sending end. When the last one goes, a stream of its events ends.
pub(crate) struct Observer {
    inbox: Arc<Inbox>,
    listener: Option<(Arc<Mutex<dyn Listener>>, Spawner)>,
    /// One that was attached earlier, and hears the same.
    next: Option<Arc<Observer>>,
}

/// The events that have not been read.
#[derive(Default)]
pub(crate) struct Inbox(Mutex<Backlog>);

#[derive(Default)]
struct Backlog {
    events: VecDeque<Event>,
    bytes: usize,
    /// How many events have been read.
    read: usize,
    /// For a task whose latest event may be replaced: where that is, counting from the first ever.
    replaceable: FxHashMap<TaskId, usize>,
    reader: Option<Waker>,
    is_being_read: bool,
    /// Whether either end has gone.
    is_closed: bool,
}

impl Observer {
    pub fn for_listener(
        listener: impl Listener,
        engine: &Engine,
        next: Option<Arc<Self>>,
    ) -> Arc<Self> {
        let listener: Arc<Mutex<dyn Listener>> = Arc::new(Mutex::new(listener));
        Arc::new(Self {
            inbox: Arc::default(),
            listener: Some((listener, engine.spawner().clone())),
            next,
        })
    }

    pub fn for_stream(next: Option<Arc<Self>>) -> (Arc<Self>, Arc<Inbox>) {
        let inbox = Arc::<Inbox>::default();
        (Arc::new(Self { inbox: inbox.clone(), listener: None, next }), inbox)
    }

    fn post(&self, events: Vec<Event>) {
        self.next.as_ref().inspect(|next| next.post(events.clone()));
        let mut backlog = self.inbox.0.lock();
        if backlog.is_closed {
            return;
        }
        events.into_iter().for_each(|event| backlog.push(event));
        let reader = backlog.reader.take();
        let was_being_read = std::mem::replace(&mut backlog.is_being_read, true);
        drop(backlog);
        reader.into_iter().for_each(Waker::wake);
        if let Some((listener, spawner)) = self.listener.as_ref().filter(|_| !was_being_read) {
            let (inbox, listener) = (self.inbox.clone(), listener.clone());
            spawner.listen(move || inbox.read_to(&listener));
        }
    }
}

impl Drop for Observer {
    fn drop(&mut self) {
        self.inbox.close();
    }
}

impl Inbox {
    pub fn poll_next(&self, reader: &Waker) -> Poll<Option<Event>> {
        let mut backlog = self.0.lock();
        match backlog.pop() {
            None if !backlog.is_closed => {
                backlog.reader = Some(reader.clone());
                Poll::Pending
            }
            event => Poll::Ready(event),
        }
    }

    pub fn close(&self) {
        let mut backlog = self.0.lock();
        backlog.is_closed = true;
        let reader = backlog.reader.take();
        drop(backlog);
        reader.into_iter().for_each(Waker::wake);
    }

    fn read_to(&self, listener: &Mutex<dyn Listener>) {
        let mut helping = Vec::new();
        loop {
            let mut backlog = self.0.lock();
            helping.extend(std::iter::from_fn(|| backlog.pop()).take(HELPING));
            backlog.is_being_read = !helping.is_empty();
            drop(backlog);
            if helping.is_empty() {
                return;
            }
            let mut listener = listener.lock();
            for event in helping.drain(..) {
                // The panic hook has reported it, and the listener hears the next event.
                let _ = catch_unwind(AssertUnwindSafe(|| listener.on_event(event)));
            }
        }
    }
}

impl Backlog {
    fn push(&mut self, mut event: Event) {
        if event.kind.bytes() > 0 && self.bytes >= MAX_BYTES {
            event.kind = EventKind::Missed(1);
        }
        let is_behind = self.events.len() >= BEHIND || self.bytes >= MAX_BYTES;
        let latest = self.replaceable.remove(&event.task).filter(|_| is_behind);
        let latest =
            latest.and_then(|at| Some((at, self.events.get_mut(at.checked_sub(self.read)?)?)));
        let task = event.task;
        let place = match (latest, &event.kind) {
            (
                Some((at, Event { kind: EventKind::Progress(old), .. })),
                EventKind::Progress(new),
            ) => {
                *old = *new;
                at
            }
            (Some((at, Event { kind: EventKind::Missed(count), .. })), EventKind::Missed(_)) => {
                *count += 1;
                at
            }
            (_, kind) => {
                let is_replaceable = matches!(kind, EventKind::Progress(_) | EventKind::Missed(_));
                self.bytes += kind.bytes();
                self.events.push_back(event);
                if !is_replaceable {
                    return;
                }
                self.read + self.events.len() - 1
            }
        };
        self.replaceable.insert(task, place);
    }

    fn pop(&mut self) -> Option<Event> {
        let event = self.events.pop_front()?;
        self.read += 1;
        self.bytes -= event.kind.bytes();
        Some(event)
    }
}

/// Gathers one lane's events, so that each observer is woken once for many.
pub(crate) struct Herald {
    lane: u64,
    pending: Vec<(Arc<Observer>, Vec<Event>)>,
}

impl Herald {
    pub fn new(lane: u64) -> Self {
        Self { lane, pending: Vec::new() }
    }

    /// A task that nobody listens to pays one test for this.
    pub fn tell(&mut self, task: &Submission, kind: impl FnOnce() -> EventKind) {
        let Some(observer) = &task.observer else { return };
        let event = Event { task: TaskId { lane: self.lane, index: task.id }, kind: kind() };
        match self.pending.last_mut() {
            Some((last, events)) if Arc::ptr_eq(last, observer) => events.push(event),
            _ => self.pending.push((observer.clone(), vec![event])),
        }
    }

    pub fn flush(&mut self) {
        self.pending.drain(..).for_each(|(observer, events)| observer.post(events));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unread(kinds: impl Iterator<Item = EventKind>) -> Vec<EventKind> {
        let mut backlog = Backlog::default();
        kinds.for_each(|kind| backlog.push(Event { task: TaskId { lane: 0, index: 0 }, kind }));
        std::iter::from_fn(|| backlog.pop()).map(|event| event.kind).collect()
    }

    #[test]
    fn unread_progress_is_coalesced_and_the_latest_comes_before_the_end() {
        let progress = (0..=100_000).map(|step| EventKind::Progress(f64::from(step) / 1e5));
        let events = unread(progress.chain([EventKind::Cancelled]));
        assert_eq!(events.len(), BEHIND + 1);
        assert!(matches!(events[..], [.., EventKind::Progress(1.0), EventKind::Cancelled]));
    }

    #[test]
    fn unread_output_is_bounded_and_what_is_dropped_is_counted() {
        let output = || EventKind::Stdout(vec![0; 1 << 20].into());
        let events = unread((0..100).map(|_| output()).chain([EventKind::Cancelled]));
        assert_eq!(events.len(), 18);
        assert!(matches!(events[..], [.., EventKind::Missed(84), EventKind::Cancelled]));
    }
}
