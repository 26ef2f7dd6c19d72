//! Packets that arrived after a gap, kept so that one resend can fill it.
//!
//! They are executed only in order, so nothing that an application sees changes.

use std::collections::VecDeque;
use std::time::Duration;

use crate::wire::{Headers, Packet};
use crate::{Order, Psn, Time};

/// How many packets a shard keeps, for all its queue pairs together.
const POOL_SIZE: usize = 2048;
/// How far ahead a packet may be, and how long it may wait. One that is a stray from an earlier
/// connection must not lie in wait for its number to come up.
const MAX_DISTANCE: u32 = 8192;
const MAX_AGE: Duration = Duration::from_millis(100);

/// A kept packet.
#[derive(Default)]
pub(crate) struct Held {
    headers: Headers,
    payload: Vec<u8>,
    since: Time,
}

impl Held {
    pub(crate) fn packet(&self) -> Packet<'_> {
        Packet { headers: self.headers, payload: &self.payload }
    }
}

/// A shard's buffers. They are allocated when loss first needs them, and then reused.
#[derive(Default)]
#[expect(clippy::vec_box, reason = "buffers move between the pool and the queue pairs")]
pub(crate) struct Pool {
    free: Vec<Box<Held>>,
    allocated: usize,
}

impl Pool {
    fn take(&mut self) -> Option<Box<Held>> {
        if self.free.is_empty() && self.allocated < POOL_SIZE {
            self.allocated += 1;
            return Some(Box::default());
        }
        self.free.pop()
    }

    pub(crate) fn give(&mut self, held: Box<Held>) {
        self.free.push(held);
    }
}

/// The early packets of one direction of a queue pair, in order.
#[derive(Default)]
pub(crate) struct Reorder(VecDeque<Box<Held>>);

impl Reorder {
    /// Keeps `packet` if it is new and there is room.
    pub(crate) fn keep(&mut self, packet: &Packet<'_>, expected: Psn, now: Time, pool: &mut Pool) {
        let distance = packet.headers.psn.since(expected);
        let distance_of = |held: &Held| held.headers.psn.since(expected);
        let place = match self.0.back() {
            Some(last) if distance_of(last) >= distance => {
                match self.0.binary_search_by_key(&distance, |held| distance_of(held)) {
                    Ok(_) => return,
                    Err(place) => place,
                }
            }
            _ => self.0.len(),
        };
        if distance < MAX_DISTANCE
            && let Some(mut held) = pool.take()
        {
            (held.headers, held.since) = (packet.headers, now);
            held.payload.clear();
            held.payload.extend_from_slice(packet.payload);
            self.0.insert(place, held);
        }
    }

    /// The earliest PSN that is kept.
    #[inline]
    pub(crate) fn first(&self) -> Option<Psn> {
        self.0.front().map(|held| held.headers.psn)
    }

    /// Removes the packet with the `expected` PSN, and discards any before it.
    #[inline]
    pub(crate) fn take(&mut self, expected: Psn, now: Time, pool: &mut Pool) -> Option<Box<Held>> {
        while self.first()?.relative_to(expected) != Order::Ahead {
            let held = self.0.pop_front()?;
            if held.headers.psn == expected && now - held.since <= MAX_AGE {
                return Some(held);
            }
            pool.give(held);
        }
        None
    }

    pub(crate) fn clear(&mut self, pool: &mut Pool) {
        pool.free.extend(self.0.drain(..));
    }
}
