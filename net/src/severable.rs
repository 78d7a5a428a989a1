//! A stream that can be cut from outside. hyper keeps a client's socket open for as long as any
//! call on it lasts, whatever becomes of the connection's handle.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    task::{Context, Poll},
};

use futures::{FutureExt, future::BoxFuture};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::{Revoked, Transport};

/// Reading fails once `ousting` has resolved, and HTTP/2 is always reading.
pub(crate) struct Severable<T> {
    stream: T,
    ousting: Option<BoxFuture<'static, Revoked>>,
    is_severed: bool,
}

impl<T> Severable<T> {
    pub fn new(stream: T, ousting: Option<impl Future<Output = Revoked> + Send + 'static>) -> Self {
        Self { stream, ousting: ousting.map(FutureExt::boxed), is_severed: false }
    }
}

impl<T: Transport> AsyncRead for Severable<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.ousting.take_if(|ousting| ousting.poll_unpin(cx).is_ready()).is_some() {
            self.is_severed = true;
        }
        if self.is_severed {
            return Poll::Ready(Err(io::Error::other("the node there holds a revoked token")));
        }
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl<T: Transport> AsyncWrite for Severable<T> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, data)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, parts)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
