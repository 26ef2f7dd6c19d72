//! Probes, which show what the network does to packets on their way to another rxe daemon.
//!
//! A probe is a well-formed datagram for QP 0, which RoCE does not have, so other implementations
//! drop it. Ours answers to its source port, even if the ICRC is wrong. The answer is shorter than
//! the probe and is not a probe itself, so it can neither amplify traffic nor loop.

mod prober;

use std::io::IoSlice;
use std::net::{IpAddr, SocketAddr, SocketAddrV4, SocketAddrV6};
use std::os::fd::{AsRawFd, BorrowedFd};

use nix::sys::socket::{ControlMessage, MsgFlags, SockaddrStorage, sendmsg};
use rxe_core::icrc::{Envelope, Icrc};
use rxe_core::link::Batch;
use rxe_core::wire::Packet;
use rxe_core::{Gid, Qpn};

pub use prober::{Obstacle, Prober};

const QUESTION: &[u8; 8] = b"rxe-ping";
const ANSWER: &[u8; 8] = b"rxe-pong";
const ANSWER_LEN: usize = 8 + 2 + 16 + 2 + 1;

/// How a probe looked when it arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Echo {
    /// The length of its UDP payload.
    pub len: u16,
    /// Its source.
    pub source: SocketAddr,
    /// Whether its ICRC was right.
    pub intact: bool,
}

impl Echo {
    fn encode(&self) -> Vec<u8> {
        let (len, port) = (self.len.to_be_bytes(), self.source.port().to_be_bytes());
        [&ANSWER[..], &len, &Gid::from(self.source.ip()).0, &port, &[self.intact.into()]].concat()
    }

    fn parse(bytes: &[u8]) -> Option<Self> {
        let (len, rest) = bytes.strip_prefix(ANSWER)?.split_first_chunk()?;
        let (address, &[high, low, intact]) = rest.split_first_chunk()? else { return None };
        let source = SocketAddr::new(Gid(*address).ip(), u16::from_be_bytes([high, low]));
        Some(Self { len: u16::from_be_bytes(*len), source, intact: intact == 1 })
    }
}

/// If `batch` consists of probes, answers them from `socket`, on which it came, and returns true.
pub fn answer(socket: BorrowedFd<'_>, interface: u32, batch: &Batch<'_>) -> bool {
    let is_probe = |bytes| {
        Packet::parse(bytes).is_ok_and(|Packet { headers, payload }| {
            headers.destination == Qpn::new(0) && payload.starts_with(QUESTION)
        })
    };
    let (envelope, segment_len) = (Envelope::from(batch), batch.segment_len.max(1));
    let mut segments = batch.bytes.chunks(segment_len).peekable();
    if envelope.destination.is_multicast()
        || segments.peek().is_none()
        || !segments.all(|bytes| bytes.len() > ANSWER_LEN && is_probe(bytes))
    {
        return false;
    }
    for probe in batch.bytes.chunks(segment_len) {
        let echo = Echo {
            len: probe.len() as u16,
            source: SocketAddr::new(envelope.source.ip(), envelope.source_port),
            intact: Icrc::new(&envelope, probe.len()).verify(0, probe).is_ok(),
        };
        // An answer that cannot leave is lost like any other, and the prober asks again.
        let _ = reply(socket, interface, &envelope, &echo.encode());
    }
    true
}

/// Sends from the address that was probed, so that firewalls and translators know the reply.
fn reply(
    socket: BorrowedFd<'_>,
    interface: u32,
    to: &Envelope,
    bytes: &[u8],
) -> nix::Result<usize> {
    let send = |from, address: SockaddrStorage| {
        let data = [IoSlice::new(bytes)];
        sendmsg(socket.as_raw_fd(), &data, &[from], MsgFlags::MSG_DONTWAIT, Some(&address))
    };
    if let (IpAddr::V4(ours), IpAddr::V4(theirs)) = (to.destination.ip(), to.source.ip()) {
        let ours = libc::in_addr { s_addr: u32::from_ne_bytes(ours.octets()) };
        let from = libc::in_pktinfo { ipi_ifindex: 0, ipi_spec_dst: ours, ipi_addr: ours };
        let address = SocketAddrV4::new(theirs, to.source_port);
        return send(ControlMessage::Ipv4PacketInfo(&from), address.into());
    }
    let ours = libc::in6_addr { s6_addr: to.destination.0 };
    let from = libc::in6_pktinfo { ipi6_addr: ours, ipi6_ifindex: interface };
    let address = SocketAddrV6::new(to.source.0.into(), to.source_port, 0, interface);
    send(ControlMessage::Ipv6PacketInfo(&from), address.into())
}
