//! How much may be in flight to one receiving socket, and whose turn it is to send there.
//!
//! RoCE has no receive window, and what overflows is the receiver's socket buffer. All queue pairs
//! that send to one socket therefore share one congestion window, and wait for it in one line.
//! An overflow loses a run of packets, so only a run counts as congestion: a single loss does not.

use std::collections::VecDeque;
use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::{Gid, Slot, Time};

/// The most payload that one turn sends.
pub(crate) const QUANTUM: u32 = 64 << 10;
/// What a packet is taken to occupy beyond its payload.
pub(crate) const PACKET_OVERHEAD: u32 = 128;

const MIN_WINDOW: u32 = 16 << 10;
const INITIAL_WINDOW: u32 = 64 << 10;
const MAX_WINDOW: u32 = 1 << 20;
/// The growth for each window that is acknowledged, after the first overflow.
const INCREASE: u64 = 2 << 10;
/// Below this, a silence says more about the peer's scheduler than about the network.
const MIN_PROBE_DELAY: Duration = Duration::from_micros(200);

/// What is known of the path to one receiving socket.
pub(crate) struct Peer {
    key: (Gid, Slot),
    users: u32,
    window: u32,
    max_window: u32,
    /// Set by the first overflow, which ends the doubling of the window.
    shrunk_at: Option<Time>,
    in_flight: u32,
    /// A window that has filled stays shut until a quarter is free, so that what then leaves, READ
    /// requests above all, leaves together.
    shut: bool,
    /// The smoothed round-trip time and its mean deviation.
    round_trip: Option<(Duration, Duration)>,
    /// The queue pairs that have packets to send.
    line: VecDeque<u16>,
}

impl Peer {
    /// The queue pair that may send now.
    #[inline]
    pub(crate) fn turn(&self) -> Option<u16> {
        self.line.front().copied().filter(|_| !self.shut)
    }

    /// How much a turn may send. It may overshoot the window, so that batches stay whole.
    #[inline]
    pub(crate) fn quantum(&self) -> u32 {
        QUANTUM.min(self.window)
    }

    /// Whether a queue pair that is `sending` bytes in its turn gets another at once, and the bytes
    /// that it has not asked an ACK for leave most of the window to those for which it has.
    #[inline]
    pub(crate) fn can_wait_for_ack(&self, unasked: u64, sending: u32) -> bool {
        self.line.len() == 1
            && self.round_trip.is_some()
            && self.in_flight + sending + PACKET_OVERHEAD < self.window
            && unasked < u64::from(self.window / 2)
    }

    #[inline]
    pub(crate) fn join(&mut self, index: u16) {
        self.line.push_back(index);
    }

    #[inline]
    pub(crate) fn leave(&mut self, index: u16) {
        if let Some(place) = self.line.iter().position(|&waiting| waiting == index) {
            self.line.remove(place);
        }
    }

    #[inline]
    pub(crate) fn charge(&mut self, bytes: u32) {
        self.in_flight += bytes;
        self.shut |= self.in_flight >= self.window;
    }

    /// Takes back a charge for bytes that are given up on.
    #[inline]
    pub(crate) fn refund(&mut self, bytes: u32) {
        self.in_flight -= bytes;
        self.shut &= self.in_flight > self.window / 4 * 3;
    }

    #[inline]
    pub(crate) fn delivered(&mut self, bytes: u32) {
        // A window that is not being filled has not shown that a larger one would be safe.
        if self.in_flight >= self.window / 2 {
            let growth = match self.shrunk_at {
                None => bytes,
                Some(_) => (INCREASE * u64::from(bytes)).div_ceil(self.window.into()) as u32,
            };
            self.window = self.max_window.min(self.window + growth);
        }
        self.refund(bytes);
    }

    /// Halves the window, once for all the losses of one round trip.
    pub(crate) fn overflowed(&mut self, now: Time) {
        let round_trip = self.round_trip.map_or(Duration::ZERO, |(smoothed, _)| smoothed);
        if self.shrunk_at.is_none_or(|then| now - then > 2 * round_trip) {
            self.window = MIN_WINDOW.max(self.window / 2);
            self.shrunk_at = Some(now);
            self.shut |= self.in_flight >= self.window;
        }
    }

    /// Takes in a measured round trip, with the gains that TCP uses.
    #[inline]
    pub(crate) fn measured(&mut self, sample: Duration) {
        self.round_trip = Some(match self.round_trip {
            None => (sample, sample / 2),
            Some((smoothed, deviation)) => {
                ((smoothed * 7 + sample) / 8, (deviation * 3 + smoothed.abs_diff(sample)) / 4)
            }
        });
    }

    /// How long a silence must last to suggest a loss, once a round trip has been measured.
    #[inline]
    pub(crate) fn probe_delay(&self) -> Option<Duration> {
        let (smoothed, deviation) = self.round_trip?;
        Some(MIN_PROBE_DELAY.max(smoothed * 2 + deviation * 2))
    }
}

/// Names a [`Peer`] for as long as the queue pair that acquired it holds on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct PeerId(usize);

/// The peers of a shard's reliable queue pairs.
pub(crate) struct Peers {
    peers: Vec<Peer>,
    free: Vec<PeerId>,
    by_socket: FxHashMap<(Gid, Slot), PeerId>,
    max_window: u32,
}

impl Peers {
    /// READ responses land in our own buffer, and its size is the best guess at the peers' too.
    pub(crate) fn new(receive_buffer: usize) -> Self {
        let fits = u32::try_from(receive_buffer / 2).unwrap_or(u32::MAX);
        let max_window = fits.clamp(MIN_WINDOW, MAX_WINDOW);
        Self { peers: Vec::new(), free: Vec::new(), by_socket: FxHashMap::default(), max_window }
    }

    pub(crate) fn acquire(&mut self, address: Gid, slot: Slot) -> PeerId {
        let key = (address, slot);
        let id = *self.by_socket.entry(key).or_insert_with(|| {
            let peer = Peer {
                key,
                users: 0,
                window: INITIAL_WINDOW.min(self.max_window),
                max_window: self.max_window,
                shrunk_at: None,
                in_flight: 0,
                shut: false,
                round_trip: None,
                line: VecDeque::new(),
            };
            let id = self.free.pop().unwrap_or(PeerId(self.peers.len()));
            match self.peers.get_mut(id.0) {
                Some(vacant) => *vacant = peer,
                None => self.peers.push(peer),
            }
            id
        });
        self.get(id).users += 1;
        id
    }

    pub(crate) fn release(&mut self, id: PeerId) {
        let peer = &mut self.peers[id.0];
        peer.users -= 1;
        if peer.users == 0 {
            self.by_socket.remove(&peer.key);
            self.free.push(id);
        }
    }

    #[inline]
    pub(crate) fn get(&mut self, id: PeerId) -> &mut Peer {
        &mut self.peers[id.0]
    }
}
