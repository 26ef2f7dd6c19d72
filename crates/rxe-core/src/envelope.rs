//! The IP and UDP headers around a packet.
//!
//! A UDP socket neither takes nor shows these, but the ICRC covers them, a datagram's receiver is
//! given them, and a capture holds them. So they are rebuilt here, as the kernel builds them.

use std::net::IpAddr;

use etherparse::{IpDscp, IpEcn, IpNumber, Ipv4Header, Ipv6Header, UdpHeader};

use crate::Gid;
use crate::batch::Batch;

/// The addresses and ports of a UDP datagram.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope {
    /// The sender's address.
    pub source: Gid,
    /// The receiver's address, of the same family.
    pub destination: Gid,
    /// The sender's port.
    pub source_port: u16,
    /// The receiver's port.
    pub destination_port: u16,
}

/// The IP header fields that differ between packets with the same envelope.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct IpFields {
    /// The IPv4 Identification.
    pub id: u16,
    /// The TOS or traffic class.
    pub traffic_class: u8,
    /// The TTL or hop limit.
    pub hop_limit: u8,
}

impl Envelope {
    /// The length of an IPv6 and a UDP header.
    pub const MAX_HEADERS_LEN: usize = Ipv6Header::LEN + UdpHeader::LEN;

    /// Writes the IP and UDP headers for a UDP payload of `packet_len` bytes, with no UDP
    /// checksum, and returns them.
    pub fn write_headers<'a>(
        &self,
        fields: IpFields,
        packet_len: usize,
        out: &'a mut [u8; Self::MAX_HEADERS_LEN],
    ) -> &'a mut [u8] {
        let length = (UdpHeader::LEN + packet_len) as u16;
        let ip_len = match (self.source.ip(), self.destination.ip()) {
            (IpAddr::V4(source), IpAddr::V4(destination)) => {
                let mut header = Ipv4Header {
                    dscp: IpDscp::try_new(fields.traffic_class >> 2).unwrap_or_default(),
                    ecn: IpEcn::try_new(fields.traffic_class & 3).unwrap_or_default(),
                    total_len: length.wrapping_add(Ipv4Header::MIN_LEN_U16),
                    identification: fields.id,
                    dont_fragment: true,
                    time_to_live: fields.hop_limit,
                    protocol: IpNumber::UDP,
                    source: source.octets(),
                    destination: destination.octets(),
                    ..Ipv4Header::default()
                };
                header.header_checksum = header.calc_header_checksum();
                out[..Ipv4Header::MIN_LEN].copy_from_slice(&header.to_bytes());
                Ipv4Header::MIN_LEN
            }
            _ => {
                let header = Ipv6Header {
                    traffic_class: fields.traffic_class,
                    payload_length: length,
                    next_header: IpNumber::UDP,
                    hop_limit: fields.hop_limit,
                    source: self.source.0,
                    destination: self.destination.0,
                    ..Ipv6Header::default()
                };
                out[..Ipv6Header::LEN].copy_from_slice(&header.to_bytes());
                Ipv6Header::LEN
            }
        };
        let Self { source_port, destination_port, .. } = *self;
        let udp = UdpHeader { source_port, destination_port, length, checksum: 0 };
        out[ip_len..][..UdpHeader::LEN].copy_from_slice(&udp.to_bytes());
        &mut out[..ip_len + UdpHeader::LEN]
    }
}

impl From<&Batch<'_>> for Envelope {
    fn from(batch: &Batch<'_>) -> Self {
        Self {
            source: batch.route.source,
            destination: batch.route.destination,
            source_port: batch.source_port,
            destination_port: batch.destination_port,
        }
    }
}
