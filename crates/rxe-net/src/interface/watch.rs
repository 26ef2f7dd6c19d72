//! Word that an interface or address has changed.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use nix::errno::Errno;
use nix::sys::socket::{self, AddressFamily, MsgFlags, NetlinkAddr, SockFlag, SockProtocol};

/// A descriptor that becomes readable when [`Interface::all`](super::Interface::all) may have a
/// new answer. The messages are not parsed, so losing some does no harm.
#[derive(Debug)]
pub struct Watcher(OwnedFd);

impl Watcher {
    /// Starts watching the calling thread's network namespace.
    pub fn new() -> io::Result<Self> {
        let socket = socket::socket(
            AddressFamily::Netlink,
            socket::SockType::Raw,
            SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK,
            SockProtocol::NetlinkRoute,
        )?;
        let groups = libc::RTMGRP_LINK | libc::RTMGRP_IPV4_IFADDR | libc::RTMGRP_IPV6_IFADDR;
        socket::bind(socket.as_raw_fd(), &NetlinkAddr::new(0, groups as u32))?;
        Ok(Self(socket))
    }

    /// Discards the messages that have arrived. Call it before listing the interfaces again.
    pub fn clear(&self) {
        while let Ok(_) | Err(Errno::ENOBUFS | Errno::EINTR) =
            socket::recv(self.0.as_raw_fd(), &mut [0], MsgFlags::empty())
        {}
    }
}

impl AsFd for Watcher {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
