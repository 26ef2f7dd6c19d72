//! A reliable stream of bytes each way.
//!
//! Each end has a ring of bytes, and offers its free parts to the other through a table in that
//! one's memory. Data is copied to a ring at the sender, written to the offered part, and copied
//! out by the reader. A write takes only what can be sent at once, so nothing that the program has
//! written waits for its next call.

mod connection;
mod endpoint;
mod handshake;
mod inflow;
mod listener;
mod mappings;
mod outflow;
mod wire;

use std::io::{IoSlice, IoSliceMut};
use std::net::{Shutdown, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

use nix::errno::Errno;

use self::connection::Connection;
pub use self::endpoint::Endpoint;
pub use self::listener::Listener;
use crate::memory::{self, total};
use crate::stack::Ticket;
use crate::{Error, Ready, Result, Settings, Signal, lock};

/// Hears that a stream's handshake is over, and whether it has made a connection.
type OnSettled = Box<dyn Fn(&Arc<Stream>, bool) + Send + Sync>;

/// One end of a stream. Dropping it without [closing](Self::close) resets the connection.
pub struct Stream {
    connection: Mutex<Connection>,
    signal: Arc<Signal>,
    local: SocketAddr,
    peer: SocketAddr,
    mtu: u32,
    on_settled: Option<OnSettled>,
    ticket: Ticket,
}

impl Stream {
    /// What tells of changes to it.
    pub fn signal(&self) -> &Arc<Signal> {
        &self.signal
    }

    /// This end's address.
    pub fn local_addr(&self) -> SocketAddr {
        self.local
    }

    /// The other end's address.
    pub fn peer_addr(&self) -> SocketAddr {
        self.peer
    }

    /// The most bytes in one packet.
    pub fn mtu(&self) -> u32 {
        self.mtu
    }

    /// Succeeds once the connection has been made, even if it has ended since.
    pub fn connected(&self) -> Result {
        match &*self.connection()? {
            Connection { established: true, .. } => Ok(()),
            Connection { failure, .. } => Err(failure.clone().unwrap_or(Error::WOULD_BLOCK)),
        }
    }

    /// Why it has failed, if it has.
    pub fn error(&self) -> Option<Error> {
        self.connection().map_or_else(Some, |connection| connection.error().cloned())
    }

    /// What would not block.
    pub fn ready(&self) -> Ready {
        self.connection().map_or(Ready::all(), |connection| connection.ready())
    }

    /// How many bytes can be read at once.
    pub fn waiting(&self) -> usize {
        self.connection().map_or(0, |connection| connection.inflow.waiting())
    }

    /// Changes [`Settings::keepalive`].
    pub fn set_keepalive(&self, silence: Option<Duration>) -> Result {
        self.connection().map(|mut connection| connection.keepalive = silence)
    }

    /// Fills `parts`, after their first `skip` bytes. Zero is the end of the stream.
    pub fn read(&self, parts: &mut [IoSliceMut<'_>], skip: usize, peek: bool) -> Result<usize> {
        self.connection()?.read(parts, skip, peek)
    }

    /// Sends what fits of `parts`, after their first `skip` bytes.
    pub fn write(&self, parts: &[IoSlice<'_>], skip: usize) -> Result<usize> {
        self.repeat(total(parts) - skip, |connection, done| connection.write(parts, skip + done))
    }

    /// Sends what fits of `bytes` to the buffers that the peer has mapped at `offset`.
    pub fn write_at(&self, bytes: &[u8], offset: u64) -> Result<usize> {
        self.repeat(bytes.len(), |connection, done| {
            connection.write_at(&bytes[done..], offset.wrapping_add(done as u64))
        })
    }

    /// Registers a buffer. With an `offset`, the peer may [write there](Self::write_at) once it has
    /// read something that was written after this call.
    ///
    /// # Safety
    ///
    /// Until it is unmapped or the stream closed, the buffer must stay in memory, and with an
    /// `offset` no reference to it may exist while the peer writes.
    #[allow(unsafe_code)]
    pub unsafe fn map(&self, address: usize, len: usize, offset: Option<u64>) -> Result {
        let connection = &mut *self.connection()?;
        if !connection.established {
            return Err(Errno::ENOTCONN.into());
        }
        // SAFETY: the caller's promise.
        let region = unsafe { memory::lend(&connection.pd, address, len, offset.is_some()) }?;
        connection.mappings.add(region, offset, &connection.peer)?;
        connection.catch_up();
        Ok(())
    }

    /// Undoes [`map`](Self::map).
    pub fn unmap(&self, address: usize, len: usize) -> Result {
        let mut connection = self.connection()?;
        connection.mappings.remove(address, len).map(|()| connection.catch_up())
    }

    /// Closes one direction, or both.
    pub fn shutdown(&self, how: Shutdown) -> Result {
        self.connection()?.shutdown(how).inspect(|()| self.signal.raise())
    }

    /// After a shutdown of writing, succeeds once the peer's host has everything.
    pub fn delivered(&self) -> Result {
        self.connection()?.delivered()
    }

    /// Ends the stream. It waits up to `linger` for the peer's host to have everything, which
    /// takes a round trip. With zero it resets the connection.
    pub fn close(&self, linger: Duration) {
        if !linger.is_zero() && self.shutdown(Shutdown::Both).is_ok() {
            _ = self.signal.wait(Some(linger), || self.delivered());
        }
        if let Ok(mut connection) = self.connection() {
            connection.fail(Error::CLOSED);
            connection.mappings = Default::default();
            self.signal.raise();
        }
    }

    /// Ends the streams of a process that is exiting, side by side. That may be in a signal handler
    /// that has interrupted a call, so a stream that stays locked is left as it is.
    pub fn part(streams: &[Arc<Self>]) {
        const PATIENCE: Duration = Duration::from_millis(100);
        const PAUSE: Duration = Duration::from_micros(100);
        let (start, mut left) = (Instant::now(), streams.to_vec());
        while !left.is_empty() && start.elapsed() < Settings::LINGER {
            left.retain(|stream| {
                let Ok(mut connection) = stream.connection.try_lock() else {
                    return start.elapsed() < PATIENCE;
                };
                connection.update();
                let ended =
                    connection.shutdown(Shutdown::Write).and_then(|()| connection.delivered());
                ended.is_err_and(|error| error.would_block())
            });
            thread::sleep(PAUSE);
        }
    }

    /// Its state, brought up to date.
    #[inline]
    fn connection(&self) -> Result<MutexGuard<'_, Connection>> {
        self.ticket.stack.check_process()?;
        let mut connection = lock(&self.connection);
        connection.update();
        Ok(connection)
    }

    /// Makes WRITEs until `len` bytes have gone or one fails, and reports the failure if none has.
    fn repeat(
        &self,
        len: usize,
        mut write: impl FnMut(&mut Connection, usize) -> Result<usize>,
    ) -> Result<usize> {
        let mut connection = self.connection()?;
        let mut done = write(&mut connection, 0)?;
        while done < len {
            connection.update();
            let Ok(more) = write(&mut connection, done) else { break };
            done += more;
        }
        Ok(done)
    }
}
