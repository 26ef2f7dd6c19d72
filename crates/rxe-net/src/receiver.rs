//! Takes packets from a socket, many at a time.

use std::io;
use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rxe_core::Gid;
use rxe_core::link::{Batch, Route};
use socket2::Socket;

use crate::sys::{self, Inbox};

/// A call asks for no more than about this many bytes, so that they are still in the processor's
/// cache when the protocol reads them.
const BYTES_PER_CALL: usize = 128 << 10;

/// The receiving half of the data path.
pub struct Receiver {
    socket: Socket,
    address: Gid,
    port: u16,
    inbox: Inbox,
    /// How many arrivals the next call asks for. Preparing for one that does not come delays
    /// those that did, so this is 1 while the socket is quiet.
    appetite: usize,
    /// The kernel's count of the socket's drops, when last seen.
    drops: u32,
    overflows: u64,
}

impl Receiver {
    /// Takes over a bound UDP socket of either family, or of both.
    pub fn new(socket: impl Into<OwnedFd>) -> io::Result<Self> {
        let socket = Socket::from(socket.into());
        let local = socket.local_addr()?.as_socket().ok_or(io::ErrorKind::InvalidInput)?;
        let enable = |level, name| sys::set_option(&socket, level, name, 1);

        // The ICRC covers the destination address, so a wildcard socket has to be told it.
        let told = match local.ip() {
            IpAddr::V4(_) => enable(libc::SOL_IP, libc::IP_PKTINFO),
            IpAddr::V6(_) => enable(libc::SOL_IPV6, libc::IPV6_RECVPKTINFO),
        };
        if local.ip().is_unspecified() {
            told?;
        }
        // Emulators and old kernels refuse some of these, and packets arrive without them.
        for (level, name) in [
            (libc::SOL_UDP, libc::UDP_GRO),
            // Kernel rxe leaves the checksum 0, even over IPv6.
            (libc::SOL_UDP, libc::UDP_NO_CHECK6_RX),
            (libc::SOL_SOCKET, libc::SO_RXQ_OVFL),
            (libc::SOL_IP, libc::IP_RECVTTL),
            (libc::SOL_IP, libc::IP_RECVTOS),
            (libc::SOL_IPV6, libc::IPV6_RECVHOPLIMIT),
            (libc::SOL_IPV6, libc::IPV6_RECVTCLASS),
        ] {
            let _ = enable(level, name);
        }

        // A recycled socket still counts what it dropped for earlier holders.
        let drops = sys::option::<9>(&socket, libc::SOL_SOCKET, libc::SO_MEMINFO)
            .map_or(0, |[.., drops]| drops);
        let (address, port) = (local.ip().into(), local.port());
        Ok(Self { socket, address, port, inbox: Inbox::new(), appetite: 1, drops, overflows: 0 })
    }

    /// Passes some of the waiting batches to `handle`, in one system call that never blocks.
    ///
    /// Tells how many there were. Only 0 means that the socket is empty.
    #[inline]
    pub fn receive(&mut self, mut handle: impl FnMut(Batch<'_>)) -> usize {
        let mut longest = 1;
        let received = self.inbox.receive(&self.socket, self.appetite, |arrival| {
            longest = longest.max(arrival.bytes.len());
            // The count wraps, and a packet that was queued before `new` carries an older one.
            if let Some(drops) = arrival.drops
                && let Ok(more) = u64::try_from(drops.wrapping_sub(self.drops).cast_signed())
            {
                self.overflows += more;
                self.drops = drops;
            }
            handle(Batch {
                route: Route {
                    source: arrival.source,
                    destination: arrival.destination.unwrap_or(self.address),
                    traffic_class: arrival.traffic_class.unwrap_or(0),
                    hop_limit: arrival.hop_limit.unwrap_or(0),
                },
                source_port: arrival.source_port,
                destination_port: self.port,
                segment_len: arrival.segment_len.unwrap_or(arrival.bytes.len()).max(1),
                bytes: arrival.bytes,
            });
        });
        // An unconnected socket has no lasting errors: the next call starts afresh.
        let count = received.unwrap_or(0);
        self.appetite = if count < self.appetite {
            count.max(1)
        } else {
            (count * 2).min(BYTES_PER_CALL / longest).min(Inbox::CAPACITY)
        };
        count
    }

    /// How many packets or batches the socket has dropped. The next arrival brings the news.
    pub fn overflows(&self) -> u64 {
        self.overflows
    }
}

impl AsFd for Receiver {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use std::net::UdpSocket;
    use std::time::Duration;

    use super::*;

    #[test]
    fn an_ipv6_packet_with_no_udp_checksum_arrives() {
        let [socket, peer] = [(); 2].map(|()| UdpSocket::bind("[::1]:0").unwrap());
        let mut receiver = Receiver::new(socket.try_clone().unwrap()).unwrap();
        sys::set_option(&peer, libc::SOL_UDP, libc::UDP_NO_CHECK6_TX, 1).unwrap();
        peer.send_to(b"unchecked", socket.local_addr().unwrap()).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
        socket.peek(&mut [0]).unwrap();
        assert_eq!(receiver.receive(|batch| assert_eq!(batch.bytes, b"unchecked")), 1);
    }
}
