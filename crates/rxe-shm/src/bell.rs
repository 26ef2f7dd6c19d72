//! How two neighbours wake each other.
//!
//! A bell is a pair of sockets. An `eventfd` would be a little quicker, but whoever shares one can
//! make a write to it block for ever, or take the wake-ups that others have sent.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use nix::errno::Errno;
use nix::sys::socket::{MsgFlags, recv, send};

/// An open descriptor, in whatever wrapping its process keeps such things.
pub type Descriptor = Box<dyn AsFd + Send>;

/// One shard's end. It is readable once the other has rung, or closed its own.
pub(crate) struct Bell {
    pub(crate) end: Descriptor,
    /// The other end, if the shard is its own neighbour.
    pub(crate) echo: Option<Descriptor>,
}

impl Bell {
    /// A bell that is full has been rung already, and one that is closed is noticed elsewhere.
    #[cold]
    pub(crate) fn ring(&self) {
        let end = self.echo.as_ref().unwrap_or(&self.end).as_fd().as_raw_fd();
        _ = send(end, &[0], MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL);
    }

    /// Takes one ring, and says whether the other end is still open.
    pub(crate) fn answer(&self) -> bool {
        let heard = recv(self.as_fd().as_raw_fd(), &mut [0], MsgFlags::MSG_DONTWAIT);
        matches!(heard, Ok(1..) | Err(Errno::EAGAIN | Errno::EINTR))
    }
}

impl AsFd for Bell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.end.as_fd()
    }
}
