//! The addresses that `rdma_cm` puts ahead of an application's private data.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use super::fields::{Reader, Writer};

/// The addresses of a request, as the applications know them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IpHeader {
    /// The active side.
    pub source: SocketAddr,
    /// The passive side, of the same family. Its port is in the service ID.
    pub destination: IpAddr,
}

impl IpHeader {
    pub(super) const LEN: usize = 36;

    pub(super) fn parse(body: Reader<'_>, at: usize) -> Option<Self> {
        let [source, destination]: [IpAddr; 2] = match (body.u8(at), body.bits(at + 1, 4, 4)) {
            (0, 4) => [16, 32].map(|field| Ipv4Addr::from(body.u32(at + field)).into()),
            (0, 6) => [4, 20].map(|field| Ipv6Addr::from(body.array::<16>(at + field)).into()),
            _ => return None,
        };
        Some(Self { source: SocketAddr::new(source, body.u16(at + 2)), destination })
    }

    pub(super) fn encode(header: Option<Self>, body: &mut Writer<'_>, at: usize) {
        let Some(Self { source, destination }) = header else { return };
        body.bits(at + 1, 4, 4, if destination.is_ipv4() { 4 } else { 6 });
        body.u16(at + 2, source.port());
        for (field, address) in [(at + 4, source.ip()), (at + 20, destination)] {
            match address {
                // Unlike in a GID, no ffff precedes it.
                IpAddr::V4(address) => body.bytes(field + 12, &address.octets()),
                IpAddr::V6(address) => body.bytes(field, &address.octets()),
            }
        }
    }
}
