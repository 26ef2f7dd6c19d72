//! The way that a packet takes, as its IP header states it.

use serde::{Deserialize, Serialize};

use crate::Gid;

/// The bits of a traffic class that belong to ECN.
const ECN: u8 = 0b11;

/// The IP header fields that a sender chooses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Route {
    /// The sender's address.
    pub source: Gid,
    /// The receiver's address, of the same family.
    pub destination: Gid,
    /// The IPv4 TOS or IPv6 traffic class.
    pub traffic_class: u8,
    /// The IPv4 TTL or IPv6 hop limit. When sending, 0 asks for the system's default.
    pub hop_limit: u8,
}

impl Route {
    /// Whether the network has marked the packet as having met congestion (RFC 3168).
    #[inline]
    pub fn is_marked(&self) -> bool {
        self.traffic_class & ECN == ECN
    }

    /// The way back, in the same class of service.
    pub fn reversed(&self) -> Self {
        let traffic_class = self.traffic_class & !ECN;
        Self { source: self.destination, destination: self.source, traffic_class, hop_limit: 0 }
    }
}
