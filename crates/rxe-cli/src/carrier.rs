//! The two carriers as users see them: in reports, and in the flag that chooses.

use std::fmt;

use serde::{Deserialize, Serialize};

/// What does carry some packets.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Carrier {
    #[default]
    Udp,
    SharedMemory,
}

impl Carrier {
    pub fn new(shared_memory: bool) -> Self {
        if shared_memory { Self::SharedMemory } else { Self::Udp }
    }
}

impl fmt::Display for Carrier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Udp => "UDP",
            Self::SharedMemory => "shared memory",
        })
    }
}

/// What may carry the packets for programs on this host.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Choice {
    /// Shared memory, or UDP where that cannot be had
    Auto,
    /// UDP, as for any other host
    Udp,
}

impl Choice {
    /// The value of the environment variable that chooses the same.
    pub fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Udp => "udp",
        }
    }
}
