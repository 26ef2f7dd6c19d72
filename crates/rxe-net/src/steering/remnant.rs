//! Tells whether anybody else has a socket open, by closing it and seeing whether it is still there.

use std::io;
use std::net::Shutdown;

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use socket2::Socket;

/// Watches a socket without keeping it open. An epoll set forgets a socket at its last `close`.
#[derive(Debug)]
pub(super) struct Remnant(Epoll);

impl Remnant {
    /// Makes the socket useless, and starts to watch it.
    pub(super) fn watch(socket: &Socket) -> io::Result<Self> {
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        epoll.add(socket, EpollEvent::new(EpollFlags::EPOLLHUP, 0))?;
        // This fails for a socket with no peer, and yet hangs it up, which no holder can undo.
        _ = socket.shutdown(Shutdown::Both);
        Ok(Self(epoll))
    }

    /// Whether any process has the socket open.
    pub(super) fn exists(&self) -> bool {
        self.0.wait(&mut [EpollEvent::empty()], EpollTimeout::ZERO) != Ok(0)
    }
}
