//! What applications tell the connection manager, and what it tells them.

use std::fmt;
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::link::Route;
use crate::{Mtu, Psn, Qpn};

/// A communication ID. It also names a bound address or a listener, which never send theirs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Id(pub u32);

impl Id {
    /// Stands for the peer's ID until that is known.
    pub const UNKNOWN: Self = Self(0);
}

/// A set of 65,536 ports, separate from the others and from the host's TCP and UDP ports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum PortSpace {
    /// Datagram services of IP over InfiniBand.
    Ipoib = 0x0002,
    /// Connected services.
    Tcp = 0x0106,
    /// Datagram services.
    Udp = 0x0111,
    /// Services of any transport.
    Ib = 0x013f,
}

impl PortSpace {
    /// The space with the number that service IDs and librdmacm use.
    pub fn from_code(code: u64) -> Option<Self> {
        [Self::Ipoib, Self::Tcp, Self::Udp, Self::Ib].into_iter().find(|s| *s as u64 == code)
    }

    /// The service ID of `port` in this space.
    pub fn service(self, port: u16) -> u64 {
        (self as u64) << 16 | u64::from(port)
    }
}

/// The kind of queue pair at both ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Transport {
    /// Reliable connection.
    #[default]
    Rc,
    /// Unreliable connection.
    Uc,
    /// Extended reliable connection.
    Xrc,
    /// Unreliable datagram: the service is looked up, and no connection is made.
    Ud,
}

/// A claim on a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Binding {
    /// Where the port is.
    pub space: PortSpace,
    /// The local address, perhaps unspecified. Port 0 asks for a free one.
    #[serde(with = "super::with_scope")]
    pub address: SocketAddr,
    /// Shares the port with others that say the same, until one of them listens.
    pub reuse: bool,
    /// Keeps the unspecified IPv6 address from covering IPv4.
    pub v6_only: bool,
}

/// A local device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Device {
    /// The host's number for it, which the manager only hands back.
    pub id: u32,
    /// Its node GUID.
    pub guid: u64,
}

/// The way from this end to the other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Path {
    /// The local device.
    pub device: Device,
    /// The addresses. The source is this end.
    pub route: Route,
    /// The path MTU, which the active side chooses.
    pub mtu: Mtu,
    /// The code of the queue pairs' ACK timeout.
    pub ack_timeout: u8,
}

impl Path {
    /// The ACK timeout that Linux proposes on RoCE: 537 ms.
    pub const ACK_TIMEOUT: u8 = 17;
    /// The usual TTL. Linux takes a path with a limit below 2 for one within an InfiniBand subnet.
    pub const HOP_LIMIT: u8 = 64;
}

/// One end's queue pair, and what it asks of the other end.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Offer {
    /// The queue pair's kind. The passive side must answer in kind, so its value is ignored.
    pub transport: Transport,
    /// The queue pair's number.
    pub qpn: Qpn,
    /// The Q_Key of a datagram service.
    pub qkey: u32,
    /// How many READs and atomics the offering end serves at once.
    pub responder_resources: u8,
    /// How many READs and atomics the offering end issues at once.
    pub initiator_depth: u8,
    /// Whether the offering end gives credits.
    pub flow_control: bool,
    /// How often both ends resend after a timeout. Only the active side chooses.
    pub retry_count: u8,
    /// How often the other end resends after an RNR NAK; 7 is without end.
    pub rnr_retry_count: u8,
    /// Whether the queue pair receives through a shared queue.
    pub srq: bool,
    /// For the other application. No length travels, so it arrives padded with zeros.
    pub private_data: Vec<u8>,
}

/// All that is needed to make a queue pair ready for its peer.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    /// The way to the peer.
    pub path: Path,
    /// What the peer offered.
    pub peer: Offer,
    /// The PSN of the first request to arrive.
    pub receive_psn: Psn,
    /// The PSN of the first request to send.
    pub send_psn: Psn,
}

/// Something that happened to an [`Id`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Event {
    /// A peer asks for a connection or a datagram service. The ID is new.
    Requested {
        /// The listener that it asked for.
        listener: Id,
        /// The address that it asked for.
        #[serde(with = "super::with_scope")]
        local: SocketAddr,
        /// Its own address.
        #[serde(with = "super::with_scope")]
        peer: SocketAddr,
        /// What it proposes.
        terms: Terms,
    },
    /// The peer accepted, and awaits [`establish`](super::Manager::establish).
    Accepted(Terms),
    /// The active side is ready too. Only the passive side is told.
    Established,
    /// The peer refused, or gave up during the handshake.
    Rejected {
        /// Why.
        reason: RejectReason,
        /// From the other application.
        private_data: Vec<u8>,
    },
    /// A datagram service was found.
    Found(Terms),
    /// A datagram service was not found.
    NotFound {
        /// 1 if nothing listens, 2 if the application refused.
        status: u8,
        /// From the other application.
        private_data: Vec<u8>,
    },
    /// The peer never answered during the handshake.
    Unreachable,
    /// The connection is over. It is reported once, whichever side ended it.
    Disconnected {
        /// Whether the peer never answered this side's request to end it.
        timed_out: bool,
    },
    /// Packets of the ended connection have left the network.
    TimewaitExit,
    /// The device is gone.
    DeviceRemoved,
}

/// Why a connection was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RejectReason(pub u16);

impl RejectReason {
    /// The host cannot take another connection.
    pub const NO_RESOURCES: Self = Self(3);
    /// The sender stopped waiting.
    pub const TIMEOUT: Self = Self(4);
    /// The message named no known connection.
    pub const UNKNOWN_ID: Self = Self(6);
    /// Nothing listens on the port.
    pub const NO_LISTENER: Self = Self(8);
    /// The queue pair is still part of an older connection.
    pub const STALE: Self = Self(10);
    /// The path does not match the packet that proposed it.
    pub const BAD_GID: Self = Self(12);
    /// The path MTU is more than the passive side's link carries.
    pub const BAD_MTU: Self = Self(26);
    /// The application refused.
    pub const APPLICATION: Self = Self(28);
    /// The application refused the vendor's connection options.
    pub const VENDOR_OPTION: Self = Self(35);
}

impl fmt::Display for RejectReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match *self {
            Self::NO_RESOURCES => "the peer has no room for another connection",
            Self::TIMEOUT => "the peer stopped waiting",
            Self::UNKNOWN_ID => "the peer has forgotten the connection",
            Self::NO_LISTENER => "nothing listens on that port",
            Self::STALE => "the queue pair is still part of an older connection",
            Self::BAD_GID => "the peer cannot use that pair of addresses",
            Self::BAD_MTU => "the peer's link has a smaller MTU than this one",
            Self::APPLICATION => "the application refused",
            Self(code) => return write!(f, "reject reason {code}"),
        })
    }
}

/// Why the manager refused a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Error {
    /// The ID was never given out, or was destroyed.
    #[error("no such connection identifier")]
    UnknownId,
    /// The call does not fit how far the connection has come.
    #[error("the call does not fit the connection's state")]
    WrongState,
    /// Another ID holds the port.
    #[error("port {0} is in use")]
    PortInUse(u16),
    /// Every port of the ephemeral range is held.
    #[error("no port is free")]
    NoFreePort,
    /// The private data does not fit the message.
    #[error("this message carries at most {0} bytes of private data")]
    PrivateDataTooLong(u8),
}
