//! Packets that arrived after a gap, kept so that one resend can fill it.
//!
//! They are executed only in order, so nothing that an application sees changes.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use crate::wire::{Headers, Packet};
use crate::{Order, Psn, Time};

/// The memory that a shard may use for this, for all its queue pairs together.
const BUDGET: usize = 64 << 20;
/// What a queue pair may keep is this many times what is still free, so that some always is.
const GREED: usize = 3;
/// What a shard holds on to when it has had no use for more.
const RESERVE: usize = 2 << 20;
/// How long packets are kept for a peer that has fallen silent, and spare buffers for nobody.
const PATIENCE: Duration = Duration::from_secs(2);
/// How far ahead a packet may be.
pub(crate) const MAX_DISTANCE: u32 = 1 << 18;

/// A kept packet.
#[derive(Default)]
pub(crate) struct Held {
    headers: Headers,
    payload: Vec<u8>,
    pub(crate) since: Time,
}

impl Held {
    pub(crate) fn packet(&self) -> Packet<'_> {
        Packet { headers: self.headers, payload: &self.payload }
    }

    fn size(&self) -> usize {
        size_of::<Self>() + size_of::<Place>() + self.payload.capacity()
    }
}

/// A shard's buffers. They are allocated when loss first needs them, and then reused.
#[derive(Default)]
#[expect(clippy::vec_box, reason = "buffers move between the pool and the queue pairs")]
pub(crate) struct Pool {
    spare: Vec<Box<Held>>,
    spare_bytes: usize,
    lent_bytes: usize,
    used_at: Time,
}

impl Pool {
    /// A copy of `packet` for a queue pair that `has` some bytes already.
    fn copy(&mut self, packet: &Packet<'_>, has: usize, now: Time) -> Option<Box<Held>> {
        if has >= GREED * BUDGET.saturating_sub(self.lent_bytes) {
            return None;
        }
        let mut held = self.take_spare().unwrap_or_default();
        (held.headers, held.since, self.used_at) = (packet.headers, now, now);
        held.payload.clear();
        held.payload.reserve_exact(packet.payload.len());
        held.payload.extend_from_slice(packet.payload);
        self.lent_bytes += held.size();
        self.shed(BUDGET.saturating_sub(self.lent_bytes));
        Some(held)
    }

    pub(crate) fn give(&mut self, held: Box<Held>) {
        self.lent_bytes -= held.size();
        self.spare_bytes += held.size();
        self.spare.push(held);
    }

    fn take_spare(&mut self) -> Option<Box<Held>> {
        self.spare.pop().inspect(|held| self.spare_bytes -= held.size())
    }

    fn shed(&mut self, keep: usize) {
        while self.spare_bytes > keep && self.take_spare().is_some() {}
    }

    /// When [`expire`](Self::expire) has buffers to free.
    #[inline]
    pub(crate) fn deadline(&self) -> Time {
        if self.spare_bytes > RESERVE { self.used_at + PATIENCE } else { Time::NEVER }
    }

    #[inline]
    pub(crate) fn expire(&mut self, now: Time) {
        if self.deadline() <= now {
            self.shed(RESERVE);
        }
    }
}

struct Place {
    psn: Psn,
    held: Box<Held>,
}

/// The early packets of one direction of a queue pair, in order.
#[derive(Default)]
pub(crate) struct Reorder {
    places: VecDeque<Place>,
    bytes: usize,
    used_at: Time,
}

impl Reorder {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.places.is_empty()
    }

    /// Keeps `packet` if there is room, and says whether a packet with its PSN is now kept. It replaces
    /// an earlier one, which may be a stray from another connection.
    pub(crate) fn keep(
        &mut self,
        packet: &Packet<'_>,
        expected: Psn,
        now: Time,
        pool: &mut Pool,
    ) -> bool {
        let psn = packet.headers.psn;
        let (distance, distance_of) = (psn.since(expected), |at: &Place| at.psn.since(expected));
        let found = match self.places.back() {
            Some(last) if distance_of(last) >= distance => {
                self.places.binary_search_by_key(&distance, distance_of)
            }
            _ => Err(self.places.len()),
        };
        let held = (distance < MAX_DISTANCE).then(|| pool.copy(packet, self.bytes, now));
        let Some(held) = held.flatten() else { return found.is_ok() };
        (self.bytes, self.used_at) = (self.bytes + held.size(), now);
        match found {
            Ok(index) => {
                let old = std::mem::replace(&mut self.places[index].held, held);
                self.bytes -= old.size();
                pool.give(old);
            }
            Err(index) => self.places.insert(index, Place { psn, held }),
        }
        true
    }

    /// Removes the packet with the `expected` PSN, and discards any before it.
    #[inline]
    pub(crate) fn take(&mut self, expected: Psn, pool: &mut Pool) -> Option<Box<Held>> {
        while self.places.front()?.psn.relative_to(expected) != Order::Ahead {
            let Place { psn, held } = self.places.pop_front()?;
            self.bytes -= held.size();
            if psn == expected {
                return Some(held);
            }
            pool.give(held);
        }
        None
    }

    /// When the first packet that is kept arrived.
    pub(crate) fn first_since(&self) -> Option<Time> {
        self.places.front().map(|place| place.held.since)
    }

    /// The runs of PSNs that are kept, counted from `expected`, in order. They may touch or overlap,
    /// because a packet takes as many PSNs as its `span` says.
    pub(crate) fn runs(
        &self,
        expected: Psn,
        span: impl Fn(&Headers) -> u32,
    ) -> impl Iterator<Item = Range<u32>> {
        let distance = move |index: usize| self.places[index].psn.since(expected);
        let mut first = 0;
        std::iter::from_fn(move || {
            self.places.get(first)?;
            // Within a run, PSNs rise exactly as fast as places do.
            let (start, mut last, mut beyond) = (distance(first), first, self.places.len());
            while last + 1 < beyond {
                let middle = last.midpoint(beyond);
                match (distance(middle) - start) as usize == middle - first {
                    true => last = middle,
                    false => beyond = middle,
                }
            }
            first = last + 1;
            Some(start..distance(last).saturating_add(span(&self.places[last].held.headers)))
        })
    }

    /// When the peer has been silent for too long, and the packets should be [cleared](Self::clear).
    #[inline]
    pub(crate) fn deadline(&self) -> Time {
        if self.is_empty() { Time::NEVER } else { self.used_at + PATIENCE }
    }

    pub(crate) fn clear(&mut self, pool: &mut Pool) {
        self.places.drain(..).for_each(|place| pool.give(place.held));
        self.places.shrink_to(64);
        self.bytes = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keep(reorder: &mut Reorder, psn: u32, pool: &mut Pool) -> bool {
        let headers = Headers { psn: Psn::new(psn), ..Headers::default() };
        reorder.keep(&Packet { headers, payload: &[0; 4096] }, Psn::new(0), Time(1), pool)
    }

    #[test]
    fn runs_are_found_whatever_the_order_of_arrival() {
        let (mut reorder, mut pool) = (Reorder::default(), Pool::default());
        assert!([9, 2, 3, 7, 4, 3, 10].into_iter().all(|psn| keep(&mut reorder, psn, &mut pool)));
        let runs: Vec<_> = reorder.runs(Psn::new(0), |_| 1).collect();
        assert_eq!(runs, [2..5, 7..8, 9..11]);
    }

    #[test]
    fn no_queue_pair_takes_the_whole_budget_and_all_of_it_comes_back() {
        let (mut pool, mut reorders) = (Pool::default(), [(); 3].map(|()| Reorder::default()));
        for reorder in &mut reorders {
            assert!((1..).take_while(|&psn| keep(reorder, psn, &mut pool)).count() > 500);
        }
        assert!(pool.lent_bytes < BUDGET);
        reorders.iter_mut().for_each(|reorder| reorder.clear(&mut pool));
        pool.expire(pool.deadline());
        assert!(pool.lent_bytes == 0 && pool.spare_bytes <= RESERVE);
    }
}
