//! A local copy of the items that match a template, kept current from every lookup in reach.

mod backlog;
mod feeds;
#[cfg(test)]
mod tests;
#[doc(hidden)]
pub(crate) mod tracker;

use std::{
    collections::HashMap,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker},
};

use futures::Stream;
use jinni_net::spawn;
use jinni_proto::ServiceId;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::Instant,
};
use tokio_util::task::AbortOnDropHandle;

use self::{backlog::Backlog, tracker::Tracker};
use crate::{Discovery, Item, Template};

/// The services that match a template. Reading it never touches the network.
///
/// It stays current until the last clone, and the last of its [`CacheEvents`], is dropped.
#[derive(Clone)]
pub struct LookupCache {
    shared: Arc<Shared>,
    is_settled: watch::Receiver<bool>,
    _task: Arc<AbortOnDropHandle<()>>,
}

/// What happened to one service, however many lookups list it.
#[derive(Clone, Debug, PartialEq)]
pub enum CacheEvent {
    /// It is new, or back from being set aside.
    Added(Arc<Item>),
    /// It says something else now, or has restarted.
    Changed(Arc<Item>),
    /// It is gone, no longer matches, or was set aside.
    Removed(ServiceId),
}

/// One listener's events. The stream never ends.
///
/// A slow reader skips versions of an item, and never hears of one that came and went unread.
pub struct CacheEvents {
    cache: LookupCache,
    key: u64,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    /// Tells the task that the tracker's next deadline has moved.
    rescheduled: Notify,
}

#[derive(Default)]
struct State {
    tracker: Tracker,
    listeners: HashMap<u64, Listener>,
    next_key: u64,
}

#[derive(Default)]
struct Listener {
    backlog: Backlog,
    waker: Option<Waker>,
}

impl LookupCache {
    /// Starts to follow the items that match `template`, in the current tokio runtime.
    pub fn start(discovery: &Discovery, template: Template) -> Self {
        let shared = Arc::new(Shared::default());
        let (settled, is_settled) = watch::channel(false);
        let task = spawn(feeds::run(discovery.clone(), template, shared.clone(), settled));
        Self { shared, is_settled, _task: Arc::new(AbortOnDropHandle::new(task)) }
    }

    /// The services known now and not set aside, in the order of their ids.
    pub fn items(&self) -> Vec<Arc<Item>> {
        self.shared.state.lock().tracker.items().collect()
    }

    /// A new listener. It first hears of each service that is already known, as added.
    pub fn events(&self) -> CacheEvents {
        let mut state = self.shared.state.lock();
        let mut listener = Listener::default();
        state.tracker.items().for_each(|item| listener.backlog.push(CacheEvent::Added(item)));
        state.next_key += 1;
        let key = state.next_key;
        state.listeners.insert(key, listener);
        CacheEvents { cache: self.clone(), key }
    }

    /// Removes a service that could not be reached. If its registration lives on, it is added again
    /// after a back-off of up to four seconds, or as soon as it restarts or moves.
    pub fn set_aside(&self, id: ServiceId) {
        self.shared.update(|tracker, now| tracker.set_aside(id, now));
        self.shared.rescheduled.notify_one();
    }

    /// Waits until the cache has had a first full picture: from the lookups reached, and from those
    /// that they reveal. One that does not answer is waited for only briefly.
    ///
    /// It waits for as long as no lookup is reached; [`Discovery::first_lookup`] bounds that.
    pub async fn settled(&self) {
        // It fails only if the runtime is shutting down.
        let _ = self.is_settled.clone().wait_for(|is_settled| *is_settled).await;
    }
}

impl Shared {
    /// Runs `change`, and passes the events that it causes to every listener.
    fn update<T>(&self, change: impl FnOnce(&mut Tracker, Instant) -> T) -> T {
        let State { tracker, listeners, .. } = &mut *self.state.lock();
        let result = change(tracker, Instant::now());
        let events = tracker.take_events();
        for listener in listeners.values_mut().filter(|_| !events.is_empty()) {
            events.iter().for_each(|event| listener.backlog.push(event.clone()));
            if let Some(waker) = listener.waker.take() {
                waker.wake();
            }
        }
        result
    }
}

impl CacheEvent {
    /// The service that it is about.
    pub fn id(&self) -> ServiceId {
        match self {
            Self::Added(item) | Self::Changed(item) => item.id,
            Self::Removed(id) => *id,
        }
    }
}

impl Stream for CacheEvents {
    type Item = CacheEvent;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<CacheEvent>> {
        let mut state = self.cache.shared.state.lock();
        let listener = state.listeners.entry(self.key).or_default();
        let event = listener.backlog.pop();
        if event.is_none() {
            listener.waker = Some(cx.waker().clone());
            return Poll::Pending;
        }
        Poll::Ready(event)
    }
}

impl Drop for CacheEvents {
    fn drop(&mut self) {
        self.cache.shared.state.lock().listeners.remove(&self.key);
    }
}
