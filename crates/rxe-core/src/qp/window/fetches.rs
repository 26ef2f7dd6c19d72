//! The request packets that await responses of their own: atomics, and READs or pieces of them.

use std::collections::VecDeque;
use std::ops::Range;

/// One request packet, and the responses that it asks for.
#[derive(Clone)]
pub(in crate::qp) struct Fetch {
    pub(in crate::qp) packets: Range<u64>,
    /// Whether it shares the responder resource of the one before it.
    pub(in crate::qp) continues: bool,
}

#[derive(Default)]
pub(in crate::qp) struct Fetches {
    list: VecDeque<Fetch>,
    resources: u32,
}

impl Fetches {
    /// How many of the responder's resources they take.
    #[inline]
    pub(in crate::qp) fn resources(&self) -> u32 {
        self.resources
    }

    /// The one that `seq` belongs to.
    pub(in crate::qp) fn around(&self, seq: u64) -> Option<&Fetch> {
        self.within(seq..seq + 1).next()
    }

    #[inline]
    pub(super) fn first(&self) -> Option<u64> {
        self.list.front().map(|fetch| fetch.packets.start)
    }

    /// Those that have any of `packets`.
    pub(super) fn within(&self, packets: Range<u64>) -> impl Iterator<Item = &Fetch> {
        let first = self.list.partition_point(|fetch| fetch.packets.end <= packets.start);
        self.list.range(first..).take_while(move |fetch| fetch.packets.start < packets.end)
    }

    #[inline]
    pub(super) fn add(&mut self, fetch: Fetch) {
        self.resources += u32::from(!fetch.continues || self.list.is_empty());
        self.list.push_back(fetch);
    }

    /// Forgets those that end by `seq`.
    #[inline]
    pub(super) fn finish(&mut self, seq: u64) {
        while self.list.front().is_some_and(|fetch| fetch.packets.end <= seq) {
            self.list.pop_front();
            self.resources -= u32::from(self.list.front().is_none_or(|next| !next.continues));
        }
    }
}
