//! What processes write to the journal.

use std::ffi::OsString;

use rxe_core::Gid;
use serde::{Deserialize, Serialize};

use crate::Rule;

/// One entry of the journal.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Record {
    /// A mistake that this process has not made at this place before.
    Finding(Finding),
    /// A queue pair is ready to send.
    Sends(Half),
    /// A queue pair is ready to receive.
    Receives(Half),
    /// A queue pair has left its connection.
    Parted {
        /// The queue pair.
        own: End,
        /// The one that it was connected to.
        peer: End,
    },
}

impl Record {
    /// Reads one, whose bytes it spoils.
    pub fn decode(bytes: &mut [u8]) -> Option<Self> {
        postcard::from_bytes_cobs(bytes).ok()
    }
}

/// A mistake.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding {
    /// Its kind.
    pub rule: Rule,
    /// Who made it.
    pub process: u32,
    /// What it was made with.
    pub object: String,
    /// What happened.
    pub what: String,
    /// What the call in `frames` did, as in "posted".
    pub site: String,
    /// That call, and then its callers.
    pub frames: Vec<Frame>,
    /// Where on the board its repeats are counted.
    pub tally: u32,
}

/// A place in a program's code.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Frame {
    /// The program or library.
    pub file: OsString,
    /// The address in that file's symbols.
    pub address: u64,
}

/// A queue pair, as its peer knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct End {
    /// Its address.
    pub gid: Gid,
    /// Its number.
    pub qpn: u32,
}

/// What one end believes of one direction of a connection.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Half {
    /// Whose belief it is.
    pub own: End,
    /// The other end.
    pub peer: End,
    /// The first PSN, on a reliable connection.
    pub psn: Option<u32>,
    /// The path MTU, in bytes.
    pub mtu: u32,
    /// The READ depth, if the program has set it.
    pub reads: Option<u8>,
    /// The process.
    pub process: u32,
    /// The call that set it.
    pub frames: Vec<Frame>,
}
