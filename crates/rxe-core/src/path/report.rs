//! What a path shows of itself.

use std::time::Duration;

use crate::{Gid, Slot, Time};

/// The rate is that of the last interval of at least this length.
const INTERVAL: Duration = Duration::from_millis(250);

/// The state of the path to one socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PathReport {
    /// The peer's address.
    pub peer: Gid,
    /// Its socket there.
    pub slot: Slot,
    /// Whether shared memory carries it, and not UDP.
    pub shared_memory: bool,
    /// How many queue pairs send on the path.
    pub queue_pairs: u32,
    /// The usual round trip, or zero if none has been measured.
    pub round_trip: Duration,
    /// How many bytes may be in flight.
    pub window: u32,
    /// The bytes that were delivered in a second, shortly before `heard_at`. Headers count too.
    pub rate: u64,
    /// Packets known to be lost.
    pub losses: u64,
    /// When the peer last answered.
    pub heard_at: Time,
}

/// Measures a rate of delivery.
#[derive(Default)]
pub(super) struct Meter {
    since: Time,
    bytes: u64,
    rate: u64,
}

impl Meter {
    #[inline]
    pub(super) fn delivered(&mut self, bytes: u32, now: Time) {
        self.bytes += u64::from(bytes);
        if now >= self.since + INTERVAL {
            let rate = (self.bytes as f64 / (now - self.since).as_secs_f64()) as u64;
            *self = Self { since: now, bytes: 0, rate };
        }
    }

    pub(super) fn rate(&self) -> u64 {
        self.rate
    }
}
