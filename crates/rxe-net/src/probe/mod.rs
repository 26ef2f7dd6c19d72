//! Probes, which show what the network does to packets on their way to another rxe daemon.
//!
//! A probe is a well-formed datagram for QP 0, which RoCE does not have, so other implementations
//! drop it. Ours answers to its source port, even if the ICRC is wrong. The answer is shorter than
//! the probe and is not a probe itself, so it can neither amplify traffic nor loop.

mod numbering;
mod prober;

use std::io::IoSlice;
use std::net::{IpAddr, SocketAddr, SocketAddrV4, SocketAddrV6};
use std::os::fd::{AsRawFd, BorrowedFd};

use nix::sys::socket::{ControlMessage, MsgFlags, SockaddrStorage, sendmsg};
use rxe_core::icrc::{Envelope, Icrc};
use rxe_core::link::Batch;
use rxe_core::wire::{Headers, ICRC_LEN, Opcode, Operation, Packet, Service};
use rxe_core::{Gid, Psn, Qpn};

use crate::sys;

pub use numbering::Numbering;
pub use prober::{Obstacle, Prober};

const QUESTION: &[u8; 8] = b"rxe-ping";
const ANSWER: &[u8; 8] = b"rxe-pong";
const ANSWER_LEN: usize = 8 + 2 + 16 + 2 + 1 + 1;
/// The BTH and the DETH.
const HEADERS_LEN: usize = 12 + 8;
/// The length of the shortest probe.
const SHORT_LEN: usize = HEADERS_LEN + 16 + ICRC_LEN;

/// The 16 bits that follow the question. Then come 16 of the probe's IPv4 Identification.
#[derive(Clone, Copy)]
enum Kind {
    /// From the first release, whose prober takes no answer that has flags.
    Plain,
    Full,
    /// See [`numbering`].
    Numbered,
}

/// How a probe looked when it arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Echo {
    /// The length of its UDP payload.
    pub len: u16,
    /// Its source.
    pub source: SocketAddr,
    /// Whether its ICRC was right.
    pub intact: bool,
    /// Whether it arrived on an interface that does not have its destination address.
    pub astray: bool,
    /// Whether the peer can tell what becomes of [`Numbering`].
    pub checks_numbers: bool,
}

impl Echo {
    fn encode(&self, with_flags: bool) -> Vec<u8> {
        let (len, port) = (self.len.to_be_bytes(), self.source.port().to_be_bytes());
        let source = Gid::from(self.source.ip()).0;
        let mut bytes = [&ANSWER[..], &len, &source, &port, &[self.intact.into()]].concat();
        bytes
            .extend(with_flags.then(|| u8::from(self.astray) | u8::from(self.checks_numbers) << 1));
        bytes
    }

    fn parse(bytes: &[u8]) -> Option<Self> {
        let (len, rest) = bytes.strip_prefix(ANSWER)?.split_first_chunk()?;
        let (address, &[high, low, intact, ref more @ ..]) = rest.split_first_chunk()? else {
            return None;
        };
        let flags = more.first().unwrap_or(&0);
        Some(Self {
            len: u16::from_be_bytes(*len),
            source: SocketAddr::new(Gid(*address).ip(), u16::from_be_bytes([high, low])),
            intact: intact == 1,
            astray: flags & 1 != 0,
            checks_numbers: flags & 2 != 0,
        })
    }
}

/// A probe of `len` bytes, which is to travel with the IPv4 Identification `id`.
fn write(kind: Kind, id: u16, len: usize, local: SocketAddr, peer: SocketAddr) -> Vec<u8> {
    let mut payload = [&QUESTION[..], &(kind as u16).to_be_bytes(), &id.to_be_bytes()].concat();
    payload.resize(len - HEADERS_LEN - ICRC_LEN, 0);
    let opcode = Opcode::only(Service::Ud, Operation::Send);
    let headers = Headers::new(opcode, Qpn::new(0), Psn::new(0));
    let mut bytes = vec![0; len];
    Packet { headers, payload: &payload }.encode(&mut bytes);
    let envelope = Envelope {
        source: local.ip().into(),
        destination: peer.ip().into(),
        source_port: local.port(),
        destination_port: peer.port(),
    };
    Icrc::new(&envelope, len).seal(id, &mut bytes);
    bytes
}

/// Answers the probes that come to a daemon's own socket on one interface.
pub struct Answerer {
    interface: u32,
    checks_numbers: bool,
}

impl Answerer {
    /// Prepares `socket`, which must have no filter of its own.
    pub fn new(socket: BorrowedFd<'_>, interface: u32) -> Self {
        let filtered = sys::attach_program(&socket, libc::SO_ATTACH_FILTER, &numbering::filter());
        Self { interface, checks_numbers: filtered.is_ok() }
    }

    /// If `batch` consists of probes, answers them from `socket`, on which it came, and returns
    /// true. `gids` are the interface's addresses.
    pub fn answer(&self, socket: BorrowedFd<'_>, gids: &[Option<Gid>], batch: &Batch<'_>) -> bool {
        let (envelope, segment_len) = (Envelope::from(batch), batch.segment_len.max(1));
        let probes = batch.bytes.chunks(segment_len);
        if envelope.destination.is_multicast()
            || batch.bytes.is_empty()
            || !probes.clone().all(|bytes| kind_of(bytes).is_some())
        {
            return false;
        }
        for probe in probes {
            let echo = Echo {
                len: probe.len() as u16,
                source: SocketAddr::new(envelope.source.ip(), envelope.source_port),
                intact: Icrc::new(&envelope, probe.len()).verify(0, probe).is_ok(),
                astray: !gids.contains(&Some(envelope.destination)),
                checks_numbers: self.checks_numbers,
            };
            let bytes = echo.encode(kind_of(probe) != Some(Kind::Plain as u16));
            // An answer that cannot leave is lost like any other, and the prober asks again.
            let _ = reply(socket, self.interface, &envelope, &bytes);
        }
        true
    }
}

/// The number of a packet's [`Kind`], if it is a probe.
fn kind_of(bytes: &[u8]) -> Option<u16> {
    let Packet { headers, payload } = Packet::parse(bytes).ok()?;
    let kind = payload.strip_prefix(QUESTION)?.first_chunk()?;
    (headers.destination == Qpn::new(0) && bytes.len() > ANSWER_LEN)
        .then_some(u16::from_be_bytes(*kind))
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
