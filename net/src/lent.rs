//! A socket that a runner has handed over. The runner may have kept a copy, and can make that
//! block, which would stop the node's one thread. So each call here says itself not to wait.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll, ready},
};

use rustix::net::{RecvFlags, SendFlags, recv, send};
use tokio::{
    io::{AsyncRead, AsyncWrite, Interest, ReadBuf},
    net::UnixStream,
};

pub(crate) struct Lent(pub UnixStream);

impl AsyncRead for Lent {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        loop {
            ready!(self.0.poll_read_ready(cx))?;
            let read = || Ok(recv(&self.0, buffer.initialize_unfilled(), RecvFlags::DONTWAIT)?.0);
            match self.0.try_io(Interest::READABLE, read) {
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {}
                count => return Poll::Ready(count.map(|count| buffer.advance(count))),
            }
        }
    }
}

impl AsyncWrite for Lent {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        loop {
            ready!(self.0.poll_write_ready(cx))?;
            let write = || Ok(send(&self.0, data, SendFlags::DONTWAIT | SendFlags::NOSIGNAL)?);
            match self.0.try_io(Interest::WRITABLE, write) {
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {}
                count => return Poll::Ready(count),
            }
        }
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}
