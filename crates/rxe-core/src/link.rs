//! The boundary between the protocol and whatever carries its packets.

use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};

use crate::{Gid, Slot};

/// The UDP port that RoCEv2 packets are sent to.
pub const ROCE_PORT: u16 = 4791;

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

/// Where a packet goes. The receiver steers a whole batch by its first packet, so only packets of
/// one flow may share a batch or a source port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Flow {
    /// The addresses.
    pub route: Route,
    /// The slot of the destination queue pair.
    pub slot: Slot,
}

/// Carries packets away.
pub trait Link {
    /// Queues a packet of `len` bytes, from the BTH to the ICRC inclusive.
    ///
    /// `write` is called at most once, with exactly `len` bytes, and fills all but the last four;
    /// the link adds the ICRC, because that covers header fields that only the link knows. If
    /// `write` returns `false` the packet is abandoned.
    ///
    /// `Ok` does not promise delivery. On an error `write` has not been called.
    fn send(
        &mut self,
        flow: &Flow,
        len: usize,
        write: impl FnOnce(&mut [u8]) -> bool,
    ) -> Result<(), SendError>;

    /// Queues up to `count` packets of one length, as [`send`](Self::send) would in turn, and
    /// returns how many. It stops at the first that is refused or abandoned.
    #[inline]
    fn send_run(
        &mut self,
        flow: &Flow,
        len: usize,
        count: usize,
        write: impl FnMut(&mut [u8]) -> bool,
    ) -> usize {
        send_singly(self, flow, len, count, write)
    }
}

/// [`Link::send_run`] for a link that knows no quicker way.
pub fn send_singly(
    link: &mut (impl Link + ?Sized),
    flow: &Flow,
    len: usize,
    count: usize,
    mut write: impl FnMut(&mut [u8]) -> bool,
) -> usize {
    let mut send = || {
        let mut whole = true;
        let taken = link.send(flow, len, |packet| {
            whole = write(packet);
            whole
        });
        taken.is_ok() && whole
    };
    (0..count).take_while(|_| send()).count()
}

/// Why a link took no packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SendError {
    /// The flow has no room now. Other flows may have, and the packet can be offered again.
    #[error("the socket has no room")]
    Busy,
    /// The path is known not to carry packets this long.
    #[error("the packet is too long for the path")]
    TooLong {
        /// The path's MTU, if the system told it.
        path_mtu: Option<NonZeroU32>,
    },
}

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
