//! The boundary between the protocol and whatever carries its packets.

use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};

pub use crate::batch::Batch;
use crate::icrc::Icrc;
use crate::memory::Stores;
pub use crate::route::Route;
use crate::{Gid, Slot, Time};

/// The UDP port that RoCEv2 packets are sent to.
pub const ROCE_PORT: u16 = 4791;

/// Where a packet goes. The receiver steers a whole batch by its first packet, so only packets of
/// one flow may share a batch or a source port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Flow {
    /// The addresses.
    pub route: Route,
    /// The slot of the destination queue pair.
    pub slot: Slot,
}

impl Flow {
    /// The two sockets that it runs between.
    #[inline]
    pub fn ends(&self) -> Ends {
        Ends { ours: self.route.source, theirs: self.route.destination, slot: self.slot }
    }
}

/// One of a shard's own addresses, and another shard's socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Ends {
    /// This shard's address.
    pub ours: Gid,
    /// The other's.
    pub theirs: Gid,
    /// The other's slot.
    pub slot: Slot,
}

/// How a shard reaches another's socket.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Reach {
    /// Over UDP.
    #[default]
    Wire,
    /// Through shared memory, which loses nothing and keeps the order.
    Ring {
        /// How many bytes each way.
        capacity: usize,
    },
    /// Over UDP, but its process is known to have closed it.
    Gone,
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

    /// Queues the packets of `run`, as [`send`](Self::send) would in turn. It stops at the first
    /// that is refused or abandoned, and leaves that in the run.
    #[inline]
    fn send_run(&mut self, flow: &Flow, run: &mut impl Run) {
        send_singly(self, flow, run);
    }

    /// Whether the flow's receiver is known to be alive, but to have read nothing since this was
    /// last asked. Only a ring can tell.
    fn is_stopped(&mut self, _flow: &Flow, _now: Time) -> bool {
        false
    }
}

/// Packets of one length that are still to be written. A link has each written into its own
/// buffer, with an ICRC if it needs one.
pub trait Run {
    /// How many packets are left.
    fn packets(&self) -> usize;

    /// The length of each, from the BTH to the ICRC inclusive.
    fn packet_len(&self) -> usize;

    /// Writes all of the next packet but its ICRC. `false` abandons it.
    fn write_next(&mut self, packet: &mut [u8]) -> bool;

    /// [`write_next`](Self::write_next) and then [`Icrc::seal`], in one pass if it can.
    fn seal_next(&mut self, packet: &mut [u8], icrc: &Icrc, ipv4_id: u16) -> bool {
        self.write_next(packet).then(|| icrc.seal(ipv4_id, packet)).is_some()
    }

    /// Fills `room` with packets that are [sealed](Self::seal_next) from `ipv4_id` upwards, and
    /// returns how many. It may stop at any of them.
    #[inline(always)]
    fn seal_more(&mut self, room: &mut [u8], icrc: &Icrc, ipv4_id: u16) -> usize {
        let places = room.chunks_exact_mut(self.packet_len()).zip(ipv4_id..);
        places.map_while(|(packet, id)| self.seal_next(packet, icrc, id).then_some(())).count()
    }

    /// The length of each payload, if the packets can be joined into a [`Frame`].
    fn stride(&self) -> Option<usize> {
        None
    }

    /// Writes the next `packets` as one [`Frame`], which is longer than a packet by a
    /// [`stride`](Self::stride) for each but the first. `false` abandons them.
    fn write_joined(&mut self, packets: usize, frame: &mut [u8], _: Stores) -> bool {
        packets == 1 && self.write_next(frame)
    }
}

/// [`Link::send_run`] for a link that knows no quicker way.
pub fn send_singly(link: &mut (impl Link + ?Sized), flow: &Flow, run: &mut impl Run) {
    for left in (0..run.packets()).rev() {
        _ = link.send(flow, run.packet_len(), |packet| run.write_next(packet));
        if run.packets() > left {
            return;
        }
    }
}

/// Why a link took no packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SendError {
    /// The flow has no room now. Other flows may have, and the packet can be offered again.
    #[error("the socket has no room")]
    Busy,
    /// The flow's ring has no room. Its shard will be told when to offer the packet again.
    #[error("the ring has no room")]
    Full,
    /// The same, but its reader seems to have stopped. Only a reliable packet should wait for it.
    #[error("the ring is not being read")]
    Stalled,
    /// The system has refused an earlier packet of this flow for good, as it does for want of a
    /// route or because of a firewall. Each refusal is told once; the packet can be offered again.
    #[error("{}", std::io::Error::from_raw_os_error(*os_error))]
    Refused {
        /// The system's reason.
        os_error: i32,
    },
    /// The path is known not to carry packets this long.
    #[error("the packet is too long for the path")]
    TooLong {
        /// The path's MTU, if the system told it.
        path_mtu: Option<NonZeroU32>,
    },
}

/// Enough of a [`Frame`] to hold any packet's headers.
pub const FRAME_HEAD_LEN: usize = 48;

/// What arrives through shared memory: a packet, whose ICRC is left blank.
///
/// It may stand for several that only continue each other. Then it has the headers of the first,
/// and all their payloads end to end.
#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    /// The IP header fields that it would have arrived with. The source is the peer.
    pub route: &'a Route,
    /// How many packets its sender says it stands for.
    pub packets: u16,
    /// A copy of its first bytes, which its sender cannot change.
    pub head: &'a [u8; FRAME_HEAD_LEN],
    /// All its bytes. Its sender can change them at any time, so they must only be copied.
    pub bytes: &'a [u8],
}
