//! Streams for a task. The engine wakes it directly, so they take no descriptor.

use std::future::poll_fn;
use std::io::{self, IoSlice, IoSliceMut};
use std::net::{Shutdown, SocketAddr};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use rxe_sockets::Signal;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::task::coop;

use super::{Stream, StreamListener};
use crate::Device;

/// A stream that is always ready must still let the thread's other tasks run.
fn poll<T>(
    signal: &Signal,
    cx: &mut Context<'_>,
    mut call: impl FnMut() -> rxe_sockets::Result<T>,
) -> Poll<io::Result<T>> {
    let budget = ready!(coop::poll_proceed(cx));
    let outcome = match signal.attempt(&mut call) {
        Err(error) if error.would_block() => signal.poll(cx.waker(), call),
        outcome => outcome,
    };
    if outcome.as_ref().is_err_and(|error| error.would_block()) {
        return Poll::Pending;
    }
    budget.made_progress();
    Poll::Ready(outcome.map_err(io::Error::from))
}

impl StreamListener {
    /// As [`accept`](Self::accept), for a task. Cancelling it loses no connection.
    pub async fn accept_async(&self) -> io::Result<Stream> {
        poll_fn(|cx| poll(self.0.signal(), cx, || self.0.accept())).await.map(Stream::new)
    }
}

impl Stream {
    /// As [`connect`](Self::connect), for a task. Cancelling it withdraws the request.
    pub async fn connect_async(device: &Device, address: SocketAddr) -> io::Result<Self> {
        let stream = Self::begin(device, address)?;
        poll_fn(|cx| poll(stream.inner.signal(), cx, || stream.inner.connected())).await?;
        Ok(stream)
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let read = || {
            // Only as much is zeroed as will be filled, however large the buffer.
            let len = self.inner.waiting().max(1).min(into.remaining());
            self.inner.read(&mut [IoSliceMut::new(into.initialize_unfilled_to(len))], 0, false)
        };
        poll(self.inner.signal(), cx, read).map_ok(|len| into.advance(len))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        from: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(from)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        poll(self.inner.signal(), cx, || self.inner.write(parts, 0))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    /// Ends once the peer's host has all that was written. Dropping the stream then blocks no thread.
    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.inner.shutdown(Shutdown::Write)?;
        poll(self.inner.signal(), cx, || self.inner.delivered())
    }
}
