//! What follows the page of the first release: later counters, and the busiest paths.
//!
//! A client of that release insists on its page's size, so only one that asks gets the annex.

use std::sync::atomic::{AtomicU32, AtomicU64};

use rxe_core::counters::Counter;
use rxe_core::path::PathReport;
use rxe_core::{Gid, Slot};
use serde::{Deserialize, Serialize};

use super::FIRST_COUNTERS;

/// The most paths that one shard shows.
pub const MAX_SHOWN_PATHS: usize = 64;
pub(super) const PATH_WORDS: usize = 7;
/// A bit of the word that holds a path's slot.
const SHARED_MEMORY: u64 = 1 << 16;
/// Room for counters to come, so that they will not move anything.
const LATER_COUNTERS: usize = 64;

const _: () = assert!(Counter::ALL.len() <= FIRST_COUNTERS + LATER_COUNTERS);

#[repr(C)]
pub(super) struct Annex {
    pub counters: [AtomicU64; LATER_COUNTERS],
    /// Odd while the paths are being written.
    pub edition: AtomicU32,
    pub path_count: AtomicU32,
    pub paths: [[AtomicU64; PATH_WORDS]; MAX_SHOWN_PATHS],
}

/// What the page says of the path to one socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PathRecord {
    /// The peer's address.
    pub peer: Gid,
    /// Its socket there.
    pub slot: Slot,
    /// Whether shared memory carries it, and not UDP.
    pub shared_memory: bool,
    /// How many queue pairs send on the path.
    pub queue_pairs: u32,
    /// The usual round trip in nanoseconds, or 0 if none has been measured.
    pub round_trip: u64,
    /// How many bytes may be in flight.
    pub window: u32,
    /// The bytes delivered in a second, headers included.
    pub rate: u64,
    /// Packets known to be lost.
    pub losses: u64,
}

impl From<PathReport> for PathRecord {
    fn from(report: PathReport) -> Self {
        let PathReport { peer, slot, shared_memory, queue_pairs, window, rate, losses, .. } =
            report;
        let round_trip = report.round_trip.as_nanos() as u64;
        Self { peer, slot, shared_memory, queue_pairs, round_trip, window, rate, losses }
    }
}

impl PathRecord {
    pub(super) fn to_words(self) -> [u64; PATH_WORDS] {
        let peer = u128::from_le_bytes(self.peer.0);
        let sizes = u64::from(self.queue_pairs) << 32 | u64::from(self.window);
        let Self { slot, round_trip, rate, losses, .. } = self;
        let slot = u64::from(slot.0) | if self.shared_memory { SHARED_MEMORY } else { 0 };
        [peer as u64, (peer >> 64) as u64, slot, sizes, round_trip, rate, losses]
    }

    /// Returns `None` for nonsense.
    pub(super) fn from_words(words: [u64; PATH_WORDS]) -> Option<Self> {
        let [low, high, slot, sizes, round_trip, rate, losses] = words;
        let peer = Gid((u128::from(high) << 64 | u128::from(low)).to_le_bytes());
        let (slot, shared_memory) = (slot & !SHARED_MEMORY, slot & SHARED_MEMORY != 0);
        let slot = Some(Slot(slot.try_into().ok()?)).filter(|&slot| slot <= Slot::MULTICAST)?;
        let (queue_pairs, window) = ((sizes >> 32) as u32, sizes as u32);
        Some(Self { peer, slot, shared_memory, queue_pairs, round_trip, window, rate, losses })
    }
}
