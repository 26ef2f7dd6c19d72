//! Routes and neighbours.

use std::io;
use std::net::IpAddr;

use super::Netlink;
use super::message::{Request, address, attribute, half, word};

/// The length of `rtmsg`, and of `ndmsg`.
const STRUCTURE_LEN: usize = 12;
const RTA_VIA: u16 = 18;
const RTAX_MTU: u16 = 2;
const RTM_F_FIB_MATCH: u32 = 0x2000;
const RTNH_F_LINKDOWN: u32 = 16;

#[derive(Clone, Copy)]
pub(crate) struct RouteQuery {
    pub destination: IpAddr,
    pub source: Option<IpAddr>,
    /// The interface that the packet must leave by.
    pub interface: Option<u32>,
}

/// What the kernel would do with a packet.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RouteAnswer {
    /// Whether the destination is an address of this host.
    pub local: bool,
    pub interface: u32,
    pub gateway: Option<IpAddr>,
    /// `None` where the interface's own holds.
    pub mtu: Option<u32>,
}

/// How far the kernel has come in finding a neighbour's hardware address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Neighbour {
    /// Packets for it leave.
    Known,
    /// Packets for it wait.
    Sought,
    /// The next packet for it starts a search.
    Unknown,
}

impl Netlink {
    /// Given an interface, IPv4 takes a destination with no route to be on its link.
    pub fn route(&mut self, query: RouteQuery) -> io::Result<RouteAnswer> {
        self.get(route_request(query, 0), |body| {
            let value = |kind| attribute(body, STRUCTURE_LEN, kind);
            let via = || value(RTA_VIA)?.get(size_of::<libc::sa_family_t>()..);
            let mtu = || word(attribute(value(libc::RTA_METRICS)?, 0, RTAX_MTU)?, 0);
            Some(RouteAnswer {
                local: *body.get(7)? == libc::RTN_LOCAL,
                interface: word(value(libc::RTA_OIF)?, 0)?,
                gateway: value(libc::RTA_GATEWAY).or_else(via).and_then(address),
                mtu: mtu(),
            })
        })
    }

    /// Whether the link of the routing table's entry has a carrier. Fails if there is no entry.
    pub fn route_has_carrier(&mut self, query: RouteQuery) -> io::Result<bool> {
        let request = route_request(query, RTM_F_FIB_MATCH);
        self.get(request, |body| Some(word(body, 8)? & RTNH_F_LINKDOWN == 0))
    }

    pub fn neighbour(&mut self, interface: u32, neighbour: IpAddr) -> io::Result<Neighbour> {
        let mut structure = [0; STRUCTURE_LEN];
        structure[0] = family(neighbour).0;
        structure[4..8].copy_from_slice(&interface.to_ne_bytes());
        let request =
            Request::one(libc::RTM_GETNEIGH, &structure).with_address(libc::NDA_DST, neighbour);
        match self.get(request, |body| half(body, 8)) {
            Ok(libc::NUD_INCOMPLETE) => Ok(Neighbour::Sought),
            Ok(libc::NUD_NONE | libc::NUD_FAILED) => Ok(Neighbour::Unknown),
            Ok(_) => Ok(Neighbour::Known),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Neighbour::Unknown),
            Err(error) => Err(error),
        }
    }
}

#[inline(always)]
fn route_request(query: RouteQuery, flags: u32) -> Request {
    let (family, bits) = family(query.destination);
    let mut structure = [0; STRUCTURE_LEN];
    structure[..3].copy_from_slice(&[family, bits, query.source.map_or(0, |_| bits)]);
    structure[8..].copy_from_slice(&flags.to_ne_bytes());
    let mut request =
        Request::one(libc::RTM_GETROUTE, &structure).with_address(libc::RTA_DST, query.destination);
    if let Some(source) = query.source {
        request = request.with_address(libc::RTA_SRC, source);
    }
    match query.interface {
        Some(index) => request.with(libc::RTA_OIF, &index.to_ne_bytes()),
        None => request,
    }
}

/// The family of `address`, and its length in bits.
fn family(address: IpAddr) -> (u8, u8) {
    match address {
        IpAddr::V4(_) => (libc::AF_INET as u8, 32),
        IpAddr::V6(_) => (libc::AF_INET6 as u8, 128),
    }
}
