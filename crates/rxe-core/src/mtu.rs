//! Path MTUs.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The payload bytes that one packet carries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Mtu {
    /// 256 bytes.
    B256 = 1,
    /// 512 bytes.
    B512,
    /// 1024 bytes: the most that fits a 1500-byte link.
    #[default]
    B1024,
    /// 2048 bytes.
    B2048,
    /// 4096 bytes.
    B4096,
}

impl Mtu {
    /// Every MTU, smallest first.
    pub const ALL: [Self; 5] = [Self::B256, Self::B512, Self::B1024, Self::B2048, Self::B4096];

    /// The size in bytes.
    pub const fn bytes(self) -> u32 {
        128 << self as u32
    }

    /// The code, 1 to 5, that verbs and the connection manager use.
    pub const fn code(self) -> u8 {
        self as u8
    }

    /// The MTU with that code.
    pub fn from_code(code: u8) -> Option<Self> {
        Self::ALL.into_iter().find(|mtu| mtu.code() == code)
    }

    /// The largest MTU whose packets fit a link of `link_mtu` bytes, or the smallest there is.
    #[doc(hidden)]
    pub fn for_link(link_mtu: u32) -> Self {
        // IPv6, UDP, the longest transport headers that precede a full payload, and the ICRC,
        // with the margin that Linux's connection manager leaves.
        const OVERHEAD: u32 = 96;
        Self::ALL.into_iter().rfind(|mtu| mtu.bytes() + OVERHEAD <= link_mtu).unwrap_or(Self::B256)
    }

    /// How many packets a message of `length` bytes takes. An empty one still takes one.
    #[doc(hidden)]
    pub const fn packets(self, length: u32) -> u32 {
        (length.saturating_sub(1) >> (7 + self as u32)) + 1
    }
}

impl fmt::Display for Mtu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.bytes().fmt(f)
    }
}
