//! Sends probes, and listens for echoes and for ICMP errors.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg};
use rxe_core::icrc::{Envelope, Icrc};
use rxe_core::wire::{Headers, Opcode, Operation, Packet, Service};
use rxe_core::{Mtu, Psn, Qpn};
use socket2::Socket;

use super::{Echo, QUESTION};
use crate::sys;

/// Probes one peer.
#[derive(Debug)]
pub struct Prober {
    socket: UdpSocket,
    local: SocketAddr,
    peer: SocketAddr,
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
                let options = [libc::IP_RECVERR, libc::IP_MTU_DISCOVER];
                (Ipv4Addr::UNSPECIFIED.into(), libc::SOL_IP, options)
            }
            SocketAddr::V6(_) => {
                let options = [libc::IPV6_RECVERR, libc::IPV6_MTU_DISCOVER];
                (Ipv6Addr::UNSPECIFIED.into(), libc::SOL_IPV6, options)
            }
        };
        let socket = Socket::from(UdpSocket::bind((any, 0))?);
        for (option, value) in options.into_iter().zip([1, libc::IP_PMTUDISC_DO]) {
            sys::set_option(&socket, level, option, value)?;
        }
        let socket = UdpSocket::from(socket);
        socket.connect(peer)?;
        Ok(Self { local: socket.local_addr()?, socket, peer })
    }

    /// The source of the probes.
    pub fn local(&self) -> SocketAddr {
        self.local
    }

    /// Sends a probe as long as the longest packet at `mtu`, or else a short one, and waits up to
    /// `patience` for its echo.
    pub fn ask(&self, mtu: Option<Mtu>, patience: Duration) -> Result<Option<Echo>, Obstacle> {
        let probe = self.make(mtu);
        self.socket.send(&probe).map_err(|error| self.obstacle(&error))?;
        let (deadline, mut bytes) = (Instant::now() + patience, [0; 64]);
        // The timeout is refused once it is zero.
        while self.socket.set_read_timeout(Some(deadline - Instant::now())).is_ok() {
            match self.socket.recv(&mut bytes).map(|len| Echo::parse(&bytes[..len])) {
                Ok(Some(echo)) if usize::from(echo.len) == probe.len() => return Ok(Some(echo)),
                Ok(_) => {}
                Err(e) if matches!(e.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                Err(error) => return Err(self.obstacle(&error)),
            }
        }
        Ok(None)
    }

    fn make(&self, mtu: Option<Mtu>) -> Vec<u8> {
        // An XRC WRITE with immediate data has this many more bytes of headers than a datagram.
        const LONGER_HEADERS: usize = 16;
        let mut payload = QUESTION.to_vec();
        payload.resize(mtu.map_or(0, |mtu| mtu.bytes() as usize) + LONGER_HEADERS, 0);
        let opcode = Opcode::only(Service::Ud, Operation::Send);
        let headers = Headers::new(opcode, Qpn::new(0), Psn::new(0));
        let packet = Packet { headers, payload: &payload };
        let mut bytes = vec![0; packet.wire_len()];
        packet.encode(&mut bytes);
        let envelope = Envelope {
            source: self.local.ip().into(),
            destination: self.peer.ip().into(),
            source_port: self.local.port(),
            destination_port: self.peer.port(),
        };
        Icrc::new(&envelope, bytes.len()).seal(0, &mut bytes);
        bytes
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
        let mut control = nix::cmsg_space!(libc::sock_extended_err, libc::sockaddr_in6);
        let (socket, flags) = (self.socket.as_raw_fd(), MsgFlags::MSG_ERRQUEUE);
        let message = recvmsg::<()>(socket, &mut [], Some(&mut control), flags).ok()?;
        match message.cmsgs().ok()?.next() {
            Some(ControlMessageOwned::Ipv4RecvErr(e, _)) => Some((e.ee_type, e.ee_code)),
            _ => Some((0, 0)),
        }
    }
}
