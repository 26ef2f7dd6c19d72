//! Packets as a socket delivers them.

use crate::route::Route;

/// One or more packets that arrived together from one source port.
#[derive(Debug)]
pub struct Batch<'a> {
    /// The IP header fields they arrived with. The source is the peer.
    pub route: Route,
    /// The UDP source port.
    pub source_port: u16,
    /// The UDP destination port.
    pub destination_port: u16,
    /// The length of each packet in `bytes`, of which only the last may be shorter.
    pub segment_len: usize,
    /// The UDP payloads, end to end.
    pub bytes: &'a [u8],
}
