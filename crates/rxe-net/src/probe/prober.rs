//! Sends probes, and listens for echoes and for ICMP errors.

use std::cell::Cell;
use std::io::{self, ErrorKind, IoSliceMut};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg};
use rxe_core::Mtu;
use socket2::Socket;

use super::{Echo, Kind, SHORT_LEN, write};
use crate::sys;

/// Probes one peer.
#[derive(Debug)]
pub struct Prober {
    socket: UdpSocket,
    local: SocketAddr,
    peer: SocketAddr,
    return_interface: Cell<Option<u32>>,
}

/// What the network said of a probe that it did not deliver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// This host's own firewall stopped it.
    LocalFirewall,
    /// A firewall elsewhere refused it.
    Prohibited,
    /// Nothing has the port, or a firewall says so.
    PortClosed,
    /// The host did not answer address resolution, or a router knows no way to it.
    Unreachable,
    /// It is too long for a link on the way.
    TooLong,
}

impl Prober {
    /// Finds the route to `peer`. Nothing is sent yet.
    pub fn new(peer: SocketAddr) -> io::Result<Self> {
        let (any, level, options): (IpAddr, _, _) = match peer {
            SocketAddr::V4(_) => {
                let options = [libc::IP_PKTINFO, libc::IP_RECVERR, libc::IP_MTU_DISCOVER];
                (Ipv4Addr::UNSPECIFIED.into(), libc::SOL_IP, options)
            }
            SocketAddr::V6(_) => {
                let options = [libc::IPV6_RECVPKTINFO, libc::IPV6_RECVERR, libc::IPV6_MTU_DISCOVER];
                (Ipv6Addr::UNSPECIFIED.into(), libc::SOL_IPV6, options)
            }
        };
        let socket = Socket::from(UdpSocket::bind((any, 0))?);
        for (option, value) in options.into_iter().zip([1, 1, libc::IP_PMTUDISC_DO]) {
            sys::set_option(&socket, level, option, value)?;
        }
        let socket = UdpSocket::from(socket);
        socket.connect(peer)?;
        Ok(Self { local: socket.local_addr()?, socket, peer, return_interface: Cell::default() })
    }

    /// The source of the probes.
    pub fn local(&self) -> SocketAddr {
        self.local
    }

    /// Sends a probe as long as the longest packet at `mtu`, or else a short one, and waits up to
    /// `patience` for its echo.
    pub fn ask(&self, mtu: Option<Mtu>, patience: Duration) -> Result<Option<Echo>, Obstacle> {
        // The short one is as long as the headers of an XRC WRITE with immediate data.
        let len = SHORT_LEN + mtu.map_or(0, |mtu| mtu.bytes() as usize);
        let probe = write(Kind::Full, 0, len, self.local, self.peer);
        self.socket.send(&probe).map_err(|error| self.obstacle(&error))?;
        let deadline = Instant::now() + patience;
        // The timeout is refused once it is zero.
        while self.socket.set_read_timeout(Some(deadline - Instant::now())).is_ok() {
            match self.receive() {
                Ok(Some(echo)) if usize::from(echo.len) == probe.len() => return Ok(Some(echo)),
                Ok(_) => {}
                Err(e) if matches!(e.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                Err(error) => return Err(self.obstacle(&error)),
            }
        }
        Ok(None)
    }

    /// The interface that the last echo came in by.
    pub fn return_interface(&self) -> Option<u32> {
        self.return_interface.get()
    }

    fn receive(&self) -> io::Result<Option<Echo>> {
        let (mut bytes, mut control) = ([0; 64], nix::cmsg_space!(libc::in6_pktinfo));
        let (socket, mut data) = (self.socket.as_raw_fd(), [IoSliceMut::new(&mut bytes)]);
        let message = recvmsg::<()>(socket, &mut data, Some(&mut control), MsgFlags::empty())?;
        self.return_interface.set(match message.cmsgs().ok().and_then(|mut all| all.next()) {
            Some(ControlMessageOwned::Ipv4PacketInfo(info)) => Some(info.ipi_ifindex as _),
            Some(ControlMessageOwned::Ipv6PacketInfo(info)) => Some(info.ipi6_ifindex as _),
            _ => None,
        });
        let len = message.bytes;
        Ok(Echo::parse(&bytes[..len]))
    }

    fn obstacle(&self, error: &io::Error) -> Obstacle {
        // IPv4 reports "administratively prohibited" with the same errno as "unreachable".
        const ICMP_PROHIBITED: [(u8, u8); 3] = [(3, 9), (3, 10), (3, 13)];
        let icmp = std::iter::from_fn(|| self.next_icmp_error()).last();
        match error.raw_os_error() {
            Some(libc::EPERM) => Obstacle::LocalFirewall,
            Some(libc::EACCES) => Obstacle::Prohibited,
            Some(libc::ECONNREFUSED) => Obstacle::PortClosed,
            Some(libc::EMSGSIZE) => Obstacle::TooLong,
            _ if icmp.is_some_and(|icmp| ICMP_PROHIBITED.contains(&icmp)) => Obstacle::Prohibited,
            _ => Obstacle::Unreachable,
        }
    }

    /// Takes an error from the socket's queue, and gives its type and code if it is ICMPv4's.
    fn next_icmp_error(&self) -> Option<(u8, u8)> {
        let mut control =
            nix::cmsg_space!(libc::in6_pktinfo, libc::sock_extended_err, libc::sockaddr_in6);
        let (socket, flags) = (self.socket.as_raw_fd(), MsgFlags::MSG_ERRQUEUE);
        let message = recvmsg::<()>(socket, &mut [], Some(&mut control), flags).ok()?;
        match message.cmsgs().ok()?.last() {
            Some(ControlMessageOwned::Ipv4RecvErr(e, _)) => Some((e.ee_type, e.ee_code)),
            _ => Some((0, 0)),
        }
    }
}
