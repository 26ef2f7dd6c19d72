//! The record of which shards share rings, and of how much memory that may take.

use std::collections::BTreeMap;

use rxe_core::link::Ends;
use rxe_core::{Gid, Slot};
use rxe_shm::RING_LENS;

use super::clients::ClientId;
use super::{MAX_NEIGHBOURS_PER_CLIENT, MAX_RING_BYTES};
use crate::DeviceId;

/// New rings are of the quickest length until all together have this much.
const ROOMY_BYTES: usize = MAX_RING_BYTES / 4;

/// A shard at one of its device's addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct End {
    pub(super) client: ClientId,
    pub(super) device: DeviceId,
    pub(super) slot: Slot,
    pub(super) address: Gid,
}

impl End {
    /// What this end calls its pair with `other`.
    pub(super) fn towards(self, other: Self) -> Ends {
        Ends { ours: self.address, theirs: other.address, slot: other.slot }
    }
}

/// Every pair that has been given rings. The daemon keeps neither their memory nor a descriptor.
#[derive(Default)]
pub(super) struct Pairs {
    /// The bytes of each pair's rings. One that has parted has none, and does not get them again.
    pairs: BTreeMap<[End; 2], usize>,
    bytes: usize,
    ends_of: BTreeMap<ClientId, usize>,
}

impl Pairs {
    /// The length for the rings of a new pair, if it is new and within the limits.
    pub(super) fn ring_len(&self, pair: [End; 2]) -> Option<usize> {
        let [quickest, smallest] = RING_LENS;
        let len = if self.bytes < ROOMY_BYTES { quickest } else { smallest };
        let has_room = |end: &End| {
            self.ends_of.get(&end.client).is_none_or(|&ends| ends < MAX_NEIGHBOURS_PER_CLIENT)
        };
        let fits = self.bytes + 2 * len <= MAX_RING_BYTES && pair.iter().all(has_room);
        (fits && !self.pairs.contains_key(&sorted(pair))).then_some(len)
    }

    pub(super) fn insert(&mut self, pair: [End; 2], ring_len: usize) {
        self.pairs.insert(sorted(pair), 2 * ring_len);
        self.bytes += 2 * ring_len;
        pair.iter().for_each(|end| *self.ends_of.entry(end.client).or_default() += 1);
    }

    /// Notes that a pair has given up its rings, and says whether it had any.
    pub(super) fn part(&mut self, pair: [End; 2]) -> bool {
        let bytes = self.pairs.get_mut(&sorted(pair)).map_or(0, std::mem::take);
        self.bytes -= bytes;
        bytes > 0
    }

    /// Forgets every pair with an end that `is_over`, and returns them.
    pub(super) fn remove(&mut self, is_over: impl Fn(End) -> bool) -> Vec<[End; 2]> {
        let over: Vec<_> =
            self.pairs.keys().copied().filter(|pair| pair.iter().copied().any(&is_over)).collect();
        for pair in &over {
            self.bytes -= self.pairs.remove(pair).unwrap_or(0);
            pair.iter().for_each(|end| *self.ends_of.entry(end.client).or_insert(1) -= 1);
        }
        self.ends_of.retain(|_, ends| *ends > 0);
        over
    }
}

fn sorted([a, b]: [End; 2]) -> [End; 2] {
    [a.min(b), a.max(b)]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn end(client: u64) -> End {
        let (device, slot) = (DeviceId(0), Slot(client as u16));
        End { client: ClientId(client), device, slot, address: Gid::default() }
    }

    fn meet(pairs: &mut Pairs, a: u64, b: u64) -> bool {
        let pair = [end(a), end(b)];
        pairs.ring_len(pair).inspect(|&len| pairs.insert(pair, len)).is_some()
    }

    fn all_meet(pairs: &mut Pairs, count: u64) -> bool {
        let every = (0..count).flat_map(|a| (a..count).map(move |b| (a, b)));
        every.filter(|&(a, b)| !meet(pairs, a, b)).count() == 0
    }

    #[test]
    fn sixty_four_processes_all_meet_in_less_than_the_limit() {
        let mut pairs = Pairs::default();
        assert!(all_meet(&mut pairs, 64));
        assert!(pairs.bytes < 1 << 30, "{}", pairs.bytes);
    }

    #[test]
    fn a_larger_crowd_is_refused_rings_until_some_leave() {
        let mut pairs = Pairs::default();
        assert!(!all_meet(&mut pairs, 100));
        assert_eq!((pairs.bytes, meet(&mut pairs, 200, 201)), (MAX_RING_BYTES, false));
        assert_eq!(pairs.remove(|end| end.client == ClientId(0)).len(), 100);
        assert!(meet(&mut pairs, 200, 201));
        pairs.remove(|_| true);
        assert_eq!((pairs.bytes, pairs.ends_of.len()), (0, 0));
    }

    #[test]
    fn one_process_gets_a_bounded_number_of_neighbours() {
        let mut pairs = Pairs::default();
        let met = (1..1000).filter(|&other| meet(&mut pairs, other, 0)).count();
        assert_eq!(met, MAX_NEIGHBOURS_PER_CLIENT);
    }

    #[test]
    fn a_pair_gets_rings_once_whichever_end_asks_and_even_after_parting() {
        let mut pairs = Pairs::default();
        assert_eq!([meet(&mut pairs, 1, 2), meet(&mut pairs, 2, 1)], [true, false]);
        assert_eq!([(); 2].map(|()| pairs.part([end(2), end(1)])), [true, false]);
        assert_eq!((pairs.bytes, meet(&mut pairs, 1, 2)), (0, false));
    }
}
