//! One end of a stream.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::net::{Shutdown, SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use rxe_sockets::{self as sockets, Endpoint, Settings};

use crate::Device;
use crate::cm::first_that_works;

/// A reliable stream of bytes each way. One thread can read it while another writes, through `&Stream`.
///
/// A peer that dies gives `ConnectionReset`, and one that falls silent `TimedOut` within 15 seconds.
///
/// Dropping it waits until the peer's host has all that was written, which takes a round trip. No
/// kernel finishes the job, so drop it before the process exits.
pub struct Stream {
    pub(super) inner: Arc<sockets::Stream>,
    timeout: Option<Duration>,
}

crate::debug_with!(Stream: local_addr, peer_addr);

impl Stream {
    /// Connects to a [`StreamListener`](super::StreamListener), or to any rsocket that listens.
    ///
    /// The route to the address chooses among the devices of `device`'s daemon.
    pub fn connect(device: &Device, address: impl ToSocketAddrs) -> io::Result<Self> {
        first_that_works(address, |peer| {
            let stream = Self::begin(device, peer)?;
            stream.wait(|| stream.inner.connected()).map(|()| stream)
        })
    }

    pub(super) fn begin(device: &Device, peer: SocketAddr) -> io::Result<Self> {
        let endpoint = Endpoint::new(&device.stack()?)?;
        Ok(Self::new(endpoint.connect(peer, Settings::default(), Arc::default())?))
    }

    pub(super) fn new(inner: Arc<sockets::Stream>) -> Self {
        Self { inner, timeout: None }
    }

    /// This end's address.
    pub fn local_addr(&self) -> SocketAddr {
        self.inner.local_addr()
    }

    /// The other end's address.
    pub fn peer_addr(&self) -> SocketAddr {
        self.inner.peer_addr()
    }

    /// Has a read or a write fail with `WouldBlock` after this long. `None`, the default, is for ever.
    pub fn set_timeout(&mut self, timeout: impl Into<Option<Duration>>) {
        self.timeout = timeout.into();
    }

    /// Closes one direction, or both. The peer reads the rest of what was written, and then the end.
    pub fn shutdown(&self, how: Shutdown) -> io::Result<()> {
        Ok(self.inner.shutdown(how)?)
    }

    fn wait<T>(&self, call: impl FnMut() -> sockets::Result<T>) -> io::Result<T> {
        let signal = self.inner.signal();
        Ok(match self.timeout {
            Some(Duration::ZERO) => signal.attempt(call),
            timeout => signal.wait(timeout, call),
        }?)
    }
}

macro_rules! read_and_write {
    ($($type:ty),*) => {$(
        impl Read for $type {
            fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
                self.read_vectored(&mut [IoSliceMut::new(into)])
            }

            fn read_vectored(&mut self, parts: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
                self.wait(|| self.inner.read(parts, 0, false))
            }
        }

        impl Write for $type {
            fn write(&mut self, from: &[u8]) -> io::Result<usize> {
                self.write_vectored(&[IoSlice::new(from)])
            }

            fn write_vectored(&mut self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
                self.wait(|| self.inner.write(parts, 0))
            }

            /// Does nothing, because every write leaves at once.
            fn flush(&mut self) -> io::Result<()> {
                Ok(())
            }
        }
    )*};
}

read_and_write!(Stream, &Stream);

impl Drop for Stream {
    fn drop(&mut self) {
        self.inner.close(Settings::LINGER);
    }
}
