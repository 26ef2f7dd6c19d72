//! An established connection.

use std::net::SocketAddr;
use std::ops::Deref;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use rxe_runtime::cm::{Channel, Id};

use crate::event::{self, Deadline};
use crate::{Error, Qp, Result};

/// A connected queue pair, which it dereferences to. Dropping it disconnects.
///
/// When the peer disconnects or dies, all outstanding work completes as
/// [`Status::Flushed`](crate::Status::Flushed), so a thread that waits for a message wakes. From
/// then on the connection's descriptor is readable.
pub struct Connection {
    /// Dropped first, so that it lets go of the queue pair before the buffers are freed.
    pub(super) id: Id,
    pub(super) qp: Qp,
    pub(super) channel: Channel,
    pub(super) local: SocketAddr,
    pub(super) peer: SocketAddr,
    pub(super) private_data: Vec<u8>,
}

crate::debug_with!(Connection: local_addr, peer_addr);

impl Connection {
    /// This end's address.
    pub fn local_addr(&self) -> SocketAddr {
        self.local
    }

    /// The other end's address.
    pub fn peer_addr(&self) -> SocketAddr {
        self.peer
    }

    /// What the peer sent with its request or reply, padded with zeros to 56 or 196 bytes.
    pub fn private_data(&self) -> &[u8] {
        &self.private_data
    }

    /// Flushes all outstanding work, whose buffers come back as usual, and tells the peer.
    pub fn disconnect(&self) -> Result<()> {
        self.id.disconnect(Some(&self.qp.inner)).map(drop).map_err(Error::runtime)
    }

    /// Whether the connection is over: the peer has ended it or agreed to, or the device has gone.
    pub fn is_closed(&self) -> bool {
        // A thread that the flush has woken must not be told that the connection is open.
        self.id.await_end_in_hand();
        // Nothing else happens to an established connection, so the event is left where it is.
        !self.channel.is_empty()
    }

    /// Waits until it [is closed](Self::is_closed), for at most `timeout` unless that is `None`.
    pub fn wait_closed(&self, timeout: impl Into<Option<Duration>>) -> Result<()> {
        let deadline = Deadline::after(timeout.into());
        event::wait(self.as_fd(), deadline, || Ok(self.is_closed().then_some(())))
    }
}

impl Deref for Connection {
    type Target = Qp;

    fn deref(&self) -> &Qp {
        &self.qp
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // This sends any acknowledgement that is held back, ahead of the goodbye.
        _ = self.disconnect();
    }
}
