//! Drives the task in hand on the task thread, and its recursive children while it waits.
//!
//! It can be entered again from inside a task, which is how a blocking wait frees the slot.

use std::{
    cell::{Cell, RefCell},
    pin::{Pin, pin},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll, Wake, Waker},
};

use futures::{FutureExt, Stream, StreamExt, future::LocalBoxFuture};
use jinni_proto::v1::Failure;

use super::{
    Station, attempt,
    nest::{Child, Step, is_cancelled},
};
use crate::{TaskContext, TaskFailure, blob::Packed};

/// Each blocking wait is on the stack. Past this many, children go to other processes.
const MAX_NESTING: usize = 128;

thread_local! {
    /// Set only on a runner's task thread.
    static STATION: Cell<Option<&'static Station>> = const { Cell::new(None) };
    /// How deep the running code is below the task in hand.
    static DEPTH: Cell<usize> = const { Cell::new(0) };
    static NESTING: Cell<usize> = const { Cell::new(0) };
    static CHILDREN: RefCell<Children> = RefCell::default();
}

/// The children that have started. Places are reused, and a stray wake does no harm.
#[derive(Default)]
struct Children {
    places: Vec<Place>,
    free: Vec<usize>,
}

struct Place {
    /// `None` while it is free, or being polled further down the stack.
    future: Option<LocalBoxFuture<'static, ()>>,
    key: (u64, u64),
    depth: usize,
    waker: Waker,
    /// Whether it was woken while being polled.
    is_owed: bool,
}

/// Wakes a child, or else whatever a `block_on` waits for.
pub(super) struct Bell {
    station: &'static Station,
    place: Option<usize>,
    has_rung: AtomicBool,
}

impl Bell {
    pub fn new(station: &'static Station, place: Option<usize>) -> Arc<Self> {
        Arc::new(Self { station, place, has_rung: false.into() })
    }
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.has_rung.store(true, Ordering::Release);
        self.station.nest.wake(self.place);
    }
}

pub(super) fn claim_thread(station: &'static Station) {
    STATION.set(Some(station));
}

/// How deep the running code is; `None` if its children cannot run on this thread.
pub(super) fn depth() -> Option<usize> {
    (STATION.get().is_some() && NESTING.get() < MAX_NESTING).then(|| DEPTH.get())
}

/// Blocks on a future. Inside a task, its children run meanwhile, or its slot is lent.
pub(crate) fn block_on<F: Future>(future: F) -> F::Output {
    let Some(station) = STATION.get() else { return futures::executor::block_on(future) };
    let bell = Bell::new(station, None);
    drive(&bell, &bell.clone().into(), pin!(future))
}

pub(crate) fn block_on_stream<S: Stream + Unpin>(mut stream: S) -> impl Iterator<Item = S::Item> {
    std::iter::from_fn(move || {
        stream.next().now_or_never().unwrap_or_else(|| block_on(stream.next()))
    })
}

/// `waker` is the bell's.
pub(super) fn drive<F: Future>(bell: &Bell, waker: &Waker, mut future: Pin<&mut F>) -> F::Output {
    let station = bell.station;
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(waker)) {
            return output;
        }
        NESTING.set(NESTING.get() + 1);
        // A step comes first, so that a task that only ever yields does not starve its children.
        loop {
            match station.nest.next_step() {
                Some(Step::Start(child, depth)) => resume(station, seat(station, child, depth)),
                Some(Step::Resume(place)) => resume(station, place),
                Some(Step::Cancel(keys)) => drop_children(|key| is_cancelled(key, &keys)),
                None if bell.has_rung.load(Ordering::Acquire) => {}
                None => station.wait(),
            }
            if bell.has_rung.swap(false, Ordering::Acquire) {
                break;
            }
        }
        NESTING.set(NESTING.get() - 1);
    }
}

/// Drops the started children that `is_doomed` picks, but for those that are on the stack.
pub(super) fn drop_children(is_doomed: impl Fn((u64, u64)) -> bool) {
    let doomed = CHILDREN.with_borrow_mut(|Children { places, free }| {
        let doomed = places.iter_mut().enumerate().filter(|(_, place)| is_doomed(place.key));
        let take =
            |(index, place): (_, &mut Place)| place.future.take().inspect(|_| free.push(index));
        doomed.filter_map(take).collect::<Vec<_>>()
    });
    // Their handles cancel their own children as they drop.
    drop(doomed);
}

fn seat(station: &'static Station, child: Child, depth: usize) -> usize {
    let key = child.key();
    let future = Some(run(station, child).boxed_local());
    CHILDREN.with_borrow_mut(|Children { places, free }| {
        let index = free.pop().unwrap_or_else(|| {
            let waker = Bell::new(station, Some(places.len())).into();
            places.push(Place { future: None, key, depth, waker, is_owed: false });
            places.len() - 1
        });
        let place = &mut places[index];
        (place.future, place.key, place.depth, place.is_owed) = (future, key, depth, false);
        index
    })
}

fn resume(station: &'static Station, index: usize) {
    let taken = CHILDREN.with_borrow_mut(|children| {
        let place = children.places.get_mut(index)?;
        place.is_owed = place.future.is_none();
        Some((place.future.take()?, place.waker.clone(), place.depth))
    });
    let Some((mut future, waker, depth)) = taken else { return };
    let outer = DEPTH.replace(depth);
    station.turnstile.set_in_child(true);
    let is_pending = future.poll_unpin(&mut Context::from_waker(&waker)).is_pending();
    station.turnstile.set_in_child(outer > 0);
    DEPTH.set(outer);
    CHILDREN.with_borrow_mut(|Children { places, free }| {
        if !is_pending {
            return free.push(index);
        }
        places[index].future = Some(future);
        if places[index].is_owed {
            waker.wake();
        }
    });
}

async fn run(station: &'static Station, Child { lane, task }: Child) {
    let mut buffer = Vec::new();
    let context = TaskContext { station, listened: None };
    let ended = attempt(task.registration, task.body.clone(), context, &mut buffer).await;
    let value = ended.map(|handles| Packed { bytes: buffer.into(), handles }).map_err(
        |(cause, message)| {
            let failure =
                Failure { cause: cause.into(), message, host: station.setup.host_name.clone() };
            Box::new(TaskFailure::new(task.registration.name(), failure).into())
        },
    );
    lane.deliver(task.reply(value));
}
