//! Finds out whether packets keep the IPv4 Identification that their ICRC was computed with.
//!
//! The ICRC cannot tell: solving it gives the number that the sender expected, whatever the header
//! held. But a socket filter sees the header. So a numbered probe says which number it should have,
//! the peer's filter cuts its end off if it has another, and the echo gives its length.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, UdpSocket};
use std::time::Duration;

use libc::sock_filter;
use libc::{BPF_ABS, BPF_H, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_LD, BPF_LEN, BPF_RET, BPF_W};

use super::{Echo, HEADERS_LEN, Kind, QUESTION, SHORT_LEN, write};
use crate::sys;

const NUMBERED_LEN: usize = SHORT_LEN + 4;
/// A receiver may put up to 64 packets together again, and its filter sees only the first one's
/// header. Older kernels send no more than 64 at once.
const BATCHES: [u16; 2] = [66, 64];

/// What becomes of the numbers of some packets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Numbering {
    /// All that arrived were as this host's kernel numbers them.
    Kept,
    /// At least one had another number.
    Changed,
    /// No packet was echoed.
    Lost,
}

impl Numbering {
    /// Sends one packet from `local`'s address to a peer that [checks](Echo::checks_numbers).
    pub fn of_one(local: SocketAddr, peer: SocketAddr, patience: Duration) -> io::Result<Self> {
        Self::of(1, local, peer, patience)
    }

    /// Likewise for a batch, which the kernel, the NIC or a hypervisor cuts up.
    pub fn of_batch(local: SocketAddr, peer: SocketAddr, patience: Duration) -> io::Result<Self> {
        let [long, short] = BATCHES;
        Self::of(long, local, peer, patience).or_else(|_| Self::of(short, local, peer, patience))
    }

    fn of(count: u16, local: SocketAddr, peer: SocketAddr, patience: Duration) -> io::Result<Self> {
        // As for data: an unconnected socket that never fragments numbers each batch from 0.
        let socket = UdpSocket::bind((local.ip(), 0))?;
        sys::set_option(&socket, libc::SOL_IP, libc::IP_MTU_DISCOVER, libc::IP_PMTUDISC_DO)?;
        if count > 1 {
            sys::set_option(&socket, libc::SOL_UDP, libc::UDP_SEGMENT, NUMBERED_LEN as _)?;
        }
        let local = socket.local_addr()?;
        let probe = |id| write(Kind::Numbered, id, NUMBERED_LEN, local, peer);
        socket.send_to(&(0..count).flat_map(probe).collect::<Vec<_>>(), peer)?;

        socket.set_read_timeout(Some(patience))?;
        let (mut found, mut bytes) = (Self::Lost, [0; 64]);
        for _ in 0..count {
            match socket.recv(&mut bytes).map(|len| Echo::parse(&bytes[..len])) {
                Ok(Some(echo)) if usize::from(echo.len) < NUMBERED_LEN => return Ok(Self::Changed),
                Ok(Some(_)) => found = Self::Kept,
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                _ => {}
            }
        }
        Ok(found)
    }
}

/// Lets everything through, but shortens a numbered probe that has the wrong number. Offset 0 is
/// the UDP header.
pub(super) fn filter() -> Vec<sock_filter> {
    const UDP_HEADER_LEN: usize = 8;
    const PAYLOAD: u32 = (UDP_HEADER_LEN + HEADERS_LEN) as u32;
    const IPV4_ID: u32 = (libc::SKF_NET_OFF + 4) as u32;
    let step = |code: u32, k| sock_filter { code: code as u16, jt: 0, jf: 0, k };
    let load = |width, offset| step(BPF_LD | width | BPF_ABS, offset);
    let accept = step(BPF_RET, u32::MAX);
    let require = |load, test, k| [load, sock_filter { jt: 1, ..step(BPF_JMP | test, k) }, accept];
    let word = |index: usize| u32::from_be_bytes(QUESTION.as_chunks().0[index]);
    let mut program = [
        // A load past the end would drop the packet.
        require(step(BPF_LD | BPF_LEN, 0), BPF_JGE, (UDP_HEADER_LEN + NUMBERED_LEN) as u32),
        require(load(BPF_W, UDP_HEADER_LEN as u32 + 4), BPF_JEQ, 0),
        require(load(BPF_W, PAYLOAD), BPF_JEQ, word(0)),
        require(load(BPF_W, PAYLOAD + 4), BPF_JEQ, word(1)),
        require(load(BPF_H, PAYLOAD + 8), BPF_JEQ, Kind::Numbered as u32),
    ]
    .concat();
    program.extend([
        load(BPF_H, IPV4_ID),
        step(libc::BPF_MISC | libc::BPF_TAX, 0),
        load(BPF_H, PAYLOAD + 10),
        sock_filter { jf: 1, ..step(BPF_JMP | BPF_JEQ | libc::BPF_X, 0) },
        accept,
        step(BPF_RET, (UDP_HEADER_LEN + SHORT_LEN) as u32),
    ]);
    program
}
