//! The frames on their way to one party. Whoever adds one writes it, with no other thread in the
//! path; the link's own task writes what did not fit.

use std::{
    collections::VecDeque,
    convert::Infallible,
    future::poll_fn,
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker, ready},
};

use bytes::{Buf, Bytes};
use jinni_net::Passage;
use jinni_proto::v1::group_header::Kind;
use jinni_store::Delivery;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncWrite, WriteHalf},
    sync::Notify,
};

use super::frame::Frame;

/// With this much unwritten, a sender waits.
const FULL_BYTES: usize = 4 << 20;
/// The most that is written in one go, so that a large value does not hold up other links.
const TURN_BYTES: usize = 1 << 20;

pub(super) struct Outlet {
    state: Mutex<State>,
    /// Told when there is room again.
    changed: Arc<Notify>,
}

#[derive(Default)]
struct State {
    queue: VecDeque<Bytes>,
    bytes: usize,
    /// The values that wait on the party's host to be opened, with their sizes.
    loans: VecDeque<(Arc<Delivery>, usize)>,
    /// The stream, and the task that sees to it when it can take more.
    pump: Option<(WriteHalf<Passage>, Waker)>,
    has_said_goodbye: bool,
    is_closed: bool,
}

impl Outlet {
    pub fn new(changed: Arc<Notify>) -> Arc<Self> {
        Arc::new(Self { state: Mutex::default(), changed })
    }

    pub fn has_room(&self) -> bool {
        self.state.lock().has_room()
    }

    pub fn is_closed(&self) -> bool {
        self.state.lock().is_closed
    }

    pub fn has_said_goodbye(&self) -> bool {
        self.state.lock().has_said_goodbye
    }

    pub fn say_goodbye(&self) {
        self.state.lock().has_said_goodbye = true;
        self.push(&Frame::signal(Kind::Goodbye(true)));
    }

    /// Once it is closed, frames are dropped.
    pub fn push(&self, frame: &Frame) {
        self.push_to(&mut self.state.lock(), frame);
    }

    fn push_to(&self, state: &mut State, frame: &Frame) {
        if !state.is_closed {
            state.bytes += frame.bytes.len();
            state.queue.push_back(frame.bytes.clone());
            if state.queue.len() == 1 {
                self.write(state);
            }
        }
    }

    /// Keeps a value on the party's host until that party, told by `frame`, has [opened](Self::repay) it.
    pub fn lend(&self, delivery: Arc<Delivery>, bytes: usize, frame: &Frame) {
        let mut state = self.state.lock();
        if !state.is_closed {
            state.loans.push_back((delivery, bytes));
        }
        self.push_to(&mut state, frame);
    }

    pub fn repay(&self) {
        self.state.lock().loans.pop_front();
        self.changed.notify_waiters();
    }

    /// Writes to `stream`, and never resolves.
    pub async fn pump(&self, stream: WriteHalf<Passage>) -> Infallible {
        let mut stream = Some(stream);
        poll_fn(|cx| {
            let mut state = self.state.lock();
            let stream = stream.take().or_else(|| Some(state.pump.take()?.0));
            state.pump = stream.map(|stream| (stream, cx.waker().clone()));
            self.write(&mut state);
            Poll::Pending
        })
        .await
    }

    /// Drops what is unwritten, and its half of the stream.
    pub fn close(&self) {
        *self.state.lock() = State { is_closed: true, ..State::default() };
        self.changed.notify_waiters();
    }

    fn write(&self, state: &mut State) {
        let was_full = !state.has_room();
        // The reading half reports a broken stream, once it has read all that came before.
        if let Poll::Ready(Err(_)) = state.poll_write() {
            state.pump = None;
        }
        if was_full && state.has_room() {
            self.changed.notify_waiters();
        }
    }
}

impl State {
    fn has_room(&self) -> bool {
        self.bytes + self.loans.iter().map(|(_, bytes)| bytes).sum::<usize>() < FULL_BYTES
    }

    fn poll_write(&mut self) -> Poll<io::Result<()>> {
        let Some((stream, waker)) = &mut self.pump else { return Poll::Pending };
        let (cx, mut turn) = (&mut Context::from_waker(waker), TURN_BYTES);
        while let Some(frame) = self.queue.front_mut() {
            if turn == 0 {
                waker.wake_by_ref();
                return Poll::Pending;
            }
            let part = &frame[..frame.len().min(turn)];
            let written = ready!(Pin::new(&mut *stream).poll_write(cx, part))?;
            if written == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            frame.advance(written);
            (self.bytes, turn) = (self.bytes - written, turn - written);
            self.queue.pop_front_if(|frame| frame.is_empty());
        }
        Pin::new(stream).poll_flush(cx)
    }
}
