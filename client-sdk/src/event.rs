//! What happens to a task, as listeners and streams hear it.
//!
//! | For | A closure, or any [`Listener`] | A stream of [`Events`] |
//! |---|---|---|
//! | One task | [`Grid::submit_with`] | [`Grid::submit_watched`] |
//! | Every task of a view | [`Grid::with_listener`] | [`Grid::with_events`] |
//!
//! ```
//! use jinni::prelude::*;
//!
//! #[jinni::task]
//! fn halves(cx: TaskContext) {
//!     cx.progress(0.5);
//! }
//!
//! let (_handle, events) = Grid::local_blocking()?.submit_watched(halves());
//! let heard: Vec<_> = events.blocking().map(|event| event.kind).collect();
//! use EventKind::{Progress, Queued, Started, Succeeded};
//! assert!(matches!(heard[..], [Queued, Started { .. }, Progress(0.5), Succeeded(_)]));
//! # Ok::<(), jinni::Error>(())
//! ```
//!
//! [`Grid::submit_with`]: crate::Grid::submit_with
//! [`Grid::submit_watched`]: crate::Grid::submit_watched
//! [`Grid::with_listener`]: crate::Grid::with_listener
//! [`Grid::with_events`]: crate::Grid::with_events

use std::{
    any::type_name,
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use futures::Stream;
use jinni_proto::v1::{Output, output::Kind};
use serde::de::DeserializeOwned;

use crate::{AnyOutput, Bytes, Error, client::Inbox, registry::kind_of};

/// Names one submitted task within this process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TaskId {
    pub(crate) lane: u64,
    pub(crate) index: u64,
}

impl TaskId {
    /// For a task of a map, its position in the input.
    pub fn index(self) -> u64 {
        self.index
    }
}

/// One thing that happened to one task.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Event {
    /// Which task.
    pub task: TaskId,
    /// What happened.
    pub kind: EventKind,
}

/// A task's events come in order: `Queued`; for each attempt, `Started` and what the task gives
/// out, with `Retried` between attempts; and last, exactly one [final](Self::is_final) event.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum EventKind {
    /// It has been submitted.
    Queued,
    /// It has begun to run.
    Started {
        /// The name of the host.
        host: Arc<str>,
    },
    /// It reported this fraction done. A slow listener may hear only the latest.
    Progress(f64),
    /// It wrote to its standard output.
    Stdout(Bytes),
    /// It wrote to its standard error.
    Stderr(Bytes),
    /// It sent a value with [`TaskContext::emit`](crate::TaskContext::emit).
    Emitted(Emitted),
    /// This many of its writes and values were dropped, because 16 MiB of them lay unread.
    Missed(u64),
    /// It will start again.
    Retried {
        /// What became of the last attempt.
        reason: String,
    },
    /// It finished, with this output.
    Succeeded(AnyOutput),
    /// It ended with no output.
    Failed(Error),
    /// It was cancelled.
    Cancelled,
}

impl EventKind {
    /// Whether this is the task's last event.
    pub fn is_final(&self) -> bool {
        matches!(self, Self::Succeeded(_) | Self::Failed(_) | Self::Cancelled)
    }

    /// What a listener hears of something that a running task gives out.
    pub(crate) fn of(output: &Output) -> Option<Self> {
        // A slice would keep its whole receive buffer alive.
        let data = Bytes::copy_from_slice(&output.data);
        Some(match Kind::try_from(output.kind).ok()? {
            Kind::Stdout => Self::Stdout(data),
            Kind::Stderr => Self::Stderr(data),
            Kind::Progress => Self::Progress(f64::from_le_bytes(*data.first_chunk()?)),
            Kind::Event => Self::Emitted(Emitted { event_type: output.event_type, value: data }),
            Kind::Started => return None,
        })
    }

    /// About how much memory it holds, if it is of a kind that may be dropped.
    pub(crate) fn bytes(&self) -> usize {
        match self {
            Self::Stdout(data)
            | Self::Stderr(data)
            | Self::Emitted(Emitted { value: data, .. }) => data.len() + size_of::<Event>(),
            _ => 0,
        }
    }
}

/// A value that a running task sent.
#[derive(Clone)]
pub struct Emitted {
    pub(crate) event_type: u64,
    pub(crate) value: Bytes,
}

impl Emitted {
    /// The value, if `T` is the type that the task sent.
    pub fn downcast<T: DeserializeOwned>(&self) -> Option<T> {
        let is_same = kind_of(type_name::<T>()) == self.event_type;
        is_same.then(|| jinni_codec::decode(&self.value).ok())?
    }
}

impl fmt::Debug for Emitted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Emitted").finish_non_exhaustive()
    }
}

/// Hears tasks' events, one at a time, on a thread that is not the program's or the job's.
///
/// Any `FnMut(Event)` is one. It may be slow, and if it panics it still hears the next event.
pub trait Listener: Send + 'static {
    /// Called for each event.
    fn on_event(&mut self, event: Event);
}

impl<F: FnMut(Event) + Send + 'static> Listener for F {
    fn on_event(&mut self, event: Event) {
        self(event);
    }
}

/// A stream of events. It ends when its tasks have, and no more can be submitted.
pub struct Events(pub(crate) Arc<Inbox>);

impl Events {
    /// The same events as an iterator, for programs with no async code.
    pub fn blocking(self) -> impl Iterator<Item = Event> {
        crate::runner::block_on_stream(self)
    }
}

impl Stream for Events {
    type Item = Event;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Event>> {
        self.0.poll_next(cx.waker())
    }
}

impl Drop for Events {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl fmt::Debug for Events {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Events").finish_non_exhaustive()
    }
}
