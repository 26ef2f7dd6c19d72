//! What clients ask of the connection manager, which the control plane hosts for them all.

use std::io;
use std::net::{IpAddr, SocketAddr};

use rxe_core::cm::{self, Binding, Id, Offer, Path, RejectReason};
use serde::{Deserialize, Serialize};

use crate::{DeviceId, Escaped};

/// The most IDs that one client holds, counting requests that it has not answered.
pub const MAX_IDS: usize = 1 << 16;

/// What a client asks of the connection manager.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Request {
    /// Claims a port for a new ID, and is answered with [`Reply::Bound`].
    Bind(Binding),
    /// [`Bind`](Self::Bind) and [`Action::Resolve`] in one round trip: both or neither.
    BindToward(Binding, #[serde(with = "cm::with_scope")] SocketAddr),
    /// Asks for a copy of every packet of QP 1 from now on. Only the daemon's user and root may.
    Mirror,
    /// Does something with an ID of this client's.
    On(Id, Action),
}

/// What can be done with an ID. Most are the methods of [`cm::Manager`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Action {
    Listen {
        backlog: u32,
    },
    /// Finds the path to a peer, and is answered with [`Reply::Resolved`].
    Resolve(#[serde(with = "cm::with_scope")] SocketAddr),
    /// Connects along the resolved path.
    Connect {
        offer: Offer,
        traffic_class: u8,
        ack_timeout: u8,
    },
    Take,
    Accept(Offer),
    Reject(RejectReason, Vec<u8>),
    Establish,
    Disconnect,
    Destroy,
    Rebind {
        reuse: bool,
        v6_only: bool,
    },
    /// Waits for the resolved peer to show itself, and is answered with a notice.
    Seek {
        timeout_ms: u32,
    },
}

/// What a request that succeeds returns.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Reply {
    Done,
    /// The path leads from the address to itself. An unspecified address has none.
    Bound {
        id: Id,
        #[serde(with = "cm::with_scope")]
        local: SocketAddr,
        path: Option<Path>,
    },
    Resolved {
        id: Id,
        #[serde(with = "cm::with_scope")]
        local: SocketAddr,
        #[serde(with = "cm::with_scope")]
        peer: SocketAddr,
        path: Path,
    },
}

/// Why the connection manager turned a request down.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Refusal {
    #[error(transparent)]
    Manager(#[from] cm::Error),
    #[error("no RDMA device has the address {0}: {OFFER}")]
    NotOnADevice(IpAddr),
    #[error("the route to {0} starts at {1}, which no RDMA device has: {OFFER}")]
    RouteOffDevices(IpAddr, IpAddr),
    #[error("no route to {0}: {error}", error = io::Error::from_raw_os_error(*.1))]
    NoRoute(IpAddr, i32),
    #[error("one address is IPv4 and the other IPv6")]
    MixedFamilies,
    #[error("the interface {} is down", Escaped(.0))]
    LinkDown(String),
    #[error("the limit of {MAX_IDS} connection identifiers has been reached")]
    TooManyIds,
}

const OFFER: &str = "offer its interface with --netdev or `rxe link add`";

impl Refusal {
    /// The `errno` that Linux gives.
    pub fn errno(&self) -> i32 {
        match self {
            Self::Manager(cm::Error::PortInUse(_)) => libc::EADDRINUSE,
            Self::Manager(cm::Error::NoFreePort) => libc::EADDRNOTAVAIL,
            Self::Manager(_) | Self::MixedFamilies => libc::EINVAL,
            Self::NotOnADevice(_) | Self::RouteOffDevices(..) => libc::ENODEV,
            Self::NoRoute(_, errno) => *errno,
            Self::LinkDown(_) => libc::ENETDOWN,
            Self::TooManyIds => libc::ENOMEM,
        }
    }
}

impl From<cm::Device> for DeviceId {
    fn from(device: cm::Device) -> Self {
        Self(device.id)
    }
}
