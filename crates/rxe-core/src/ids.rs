//! The names that travel in packets: queue pair numbers, keys and GIDs.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// A 24-bit queue pair number.
///
/// In the numbers that rxe hands out, the high bits are the [`Slot`] of the socket that receives
/// for the queue pair, so the kernel can deliver a packet straight to the process that owns it.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
#[serde(from = "u32", into = "u32")]
pub struct Qpn(u32);

impl Qpn {
    /// QP 1, which carries connection management.
    #[doc(hidden)]
    pub const CM: Self = Self(1);
    /// The destination of every multicast datagram.
    pub const MULTICAST: Self = Self(0xff_ffff);
    /// How many low bits number a queue pair within its slot.
    #[doc(hidden)]
    pub const INDEX_BITS: u32 = 14;

    /// Takes the low 24 bits of `number`.
    pub const fn new(number: u32) -> Self {
        Self(number & 0xff_ffff)
    }

    /// The number.
    pub const fn get(self) -> u32 {
        self.0
    }

    #[doc(hidden)]
    pub const fn from_parts(slot: Slot, index: u16) -> Self {
        Self::new(
            (slot.0 as u32) << Self::INDEX_BITS | index as u32 & ((1 << Self::INDEX_BITS) - 1),
        )
    }

    #[doc(hidden)]
    pub const fn slot(self) -> Slot {
        Slot((self.0 >> Self::INDEX_BITS) as u16)
    }

    #[doc(hidden)]
    pub const fn index(self) -> u16 {
        (self.0 & ((1 << Self::INDEX_BITS) - 1)) as u16
    }
}

impl From<u32> for Qpn {
    fn from(number: u32) -> Self {
        Self::new(number)
    }
}

impl From<Qpn> for u32 {
    fn from(qpn: Qpn) -> Self {
        qpn.0
    }
}

impl fmt::Display for Qpn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#08x}", self.0)
    }
}

/// A receive socket's place among those that share a device's UDP port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Slot(pub u16);

impl Slot {
    /// The control plane's own socket, which receives for QP 1.
    pub const CONTROL: Self = Self(0);
    /// Never handed out, because [`Qpn::MULTICAST`] falls in it.
    pub const MULTICAST: Self = Qpn::MULTICAST.slot();
}

/// The 24-bit number by which an XRC sender names a shared receive queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Srqn(pub u32);

/// The key by which local work names a memory region.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(transparent)]
pub struct Lkey(pub u32);

/// The key by which a peer names a memory region or window.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Rkey(pub u32);

/// A port's address. In RoCEv2 it is an IP address, with IPv4 written as `::ffff:a.b.c.d`.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Gid(pub [u8; 16]);

impl Gid {
    /// The IP address that this GID stands for.
    pub fn ip(self) -> IpAddr {
        Ipv6Addr::from(self.0).to_canonical()
    }

    /// Whether packets for this GID travel over IPv4.
    pub fn is_ipv4(self) -> bool {
        self.ip().is_ipv4()
    }

    /// Whether this GID is an IPv6 address that means something on one link only.
    #[doc(hidden)]
    pub fn is_link_local(self) -> bool {
        Ipv6Addr::from(self.0).is_unicast_link_local()
    }

    /// Whether this GID names a multicast group.
    pub fn is_multicast(self) -> bool {
        self.ip().is_multicast()
    }
}

impl From<IpAddr> for Gid {
    fn from(ip: IpAddr) -> Self {
        match ip {
            IpAddr::V4(ip) => Self(ip.to_ipv6_mapped().octets()),
            IpAddr::V6(ip) => Self(ip.octets()),
        }
    }
}

impl fmt::Display for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.ip().fmt(f)
    }
}

impl fmt::Debug for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Gid({self})")
    }
}
