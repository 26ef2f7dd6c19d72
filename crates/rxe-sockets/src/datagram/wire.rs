//! The headers of datagrams, as `docs/rsocket` in rdma-core describes them.

use std::net::{IpAddr, SocketAddr};

use rxe_core::Qpn;

const TAG: [u8; 4] = [0x55; 4];
const DATA: u8 = 0;
const REPLY: u8 = 7;

/// The longest header of a datagram that goes by RDMA.
pub(super) const MAX_HEADER: usize = 24;

/// What starts a datagram that goes by UDP. It names the sender's queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Introduction {
    pub qpn: Qpn,
    /// Whether it only answers another. If not, data follows it, and it wants an answer.
    pub is_reply: bool,
}

impl Introduction {
    /// Gives the data too.
    pub fn parse(packet: &[u8]) -> Option<(Self, &[u8])> {
        let (&[version, op, len, _, qpn @ ..], _) =
            packet.strip_prefix(&TAG)?.split_first_chunk::<8>()?;
        let known = matches!((version, len), (4, 16) | (6, 28)) && matches!(op, DATA | REPLY);
        let data = packet.get(len.into()..).filter(|_| known)?;
        Some((
            Self { qpn: Qpn::new(u32::from_be_bytes(qpn) & 0xff_ffff), is_reply: op == REPLY },
            data,
        ))
    }

    pub fn to_bytes(self, source: IpAddr) -> Vec<u8> {
        let (version, address) = split(source);
        let (op, len) = (if self.is_reply { REPLY } else { DATA }, 12 + address.len() as u8);
        [&TAG[..], &[version, op, len, 0], &self.qpn.get().to_be_bytes(), &address].concat()
    }
}

/// What starts a datagram that goes by RDMA: the sender's address.
pub(super) fn header(source: SocketAddr) -> Vec<u8> {
    let (version, address) = split(source.ip());
    let flow: &[u8] = if source.is_ipv4() { &[] } else { &[0; 4] };
    let len = (4 + flow.len() + address.len()) as u8;
    [&[version, len], &source.port().to_be_bytes(), flow, &address].concat()
}

/// The sender's address, and the length of its header.
pub(super) fn parse_header(header: &[u8; MAX_HEADER]) -> Option<(SocketAddr, usize)> {
    let ip = match header[..2] {
        [4, 8] => IpAddr::from(*header[4..].first_chunk::<4>()?),
        [6, 24] => IpAddr::from(*header[8..].first_chunk::<16>()?).to_canonical(),
        _ => return None,
    };
    Some(((ip, u16::from_be_bytes([header[2], header[3]])).into(), header[1].into()))
}

fn split(address: IpAddr) -> (u8, Vec<u8>) {
    match address {
        IpAddr::V4(address) => (4, address.octets().into()),
        IpAddr::V6(address) => (6, address.octets().into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_introduction_parses_back_and_no_shorter_packet_does() {
        let sent = Introduction { qpn: Qpn::new(0x12_3456), is_reply: false };
        for source in ["192.0.2.1", "2001:db8::1"] {
            let packet = sent.to_bytes(source.parse().unwrap());
            assert_eq!(Introduction::parse(&[&packet[..], b"x"].concat()), Some((sent, &b"x"[..])));
            assert!((0..packet.len()).all(|len| Introduction::parse(&packet[..len]).is_none()));
        }
    }

    #[test]
    fn a_header_names_its_sender() {
        for source in ["192.0.2.1:7", "[2001:db8::1]:258"].map(|text| text.parse().unwrap()) {
            let (mut room, sent) = ([0; MAX_HEADER], header(source));
            room[..sent.len()].copy_from_slice(&sent);
            assert_eq!(parse_header(&room), Some((source, sent.len())));
        }
        assert_eq!(parse_header(&[4; MAX_HEADER]), None);
    }
}
