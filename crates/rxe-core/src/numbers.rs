//! Queue pair numbers that are hard to guess, and that late packets are unlikely to carry.

use std::collections::VecDeque;

use rustc_hash::FxHashSet;

use crate::Qpn;

/// A destroyed queue pair's number rests until this many more have been destroyed.
const RESTING_NUMBERS: usize = 3072;

pub(crate) struct Numbers {
    random: fastrand::Rng,
    resting: FxHashSet<u16>,
    oldest_first: VecDeque<u16>,
}

impl Numbers {
    pub(crate) fn new(seed: u64) -> Self {
        let random = fastrand::Rng::with_seed(seed);
        Self { random, resting: FxHashSet::default(), oldest_first: VecDeque::new() }
    }

    /// An index and a serial number. At least one index in 16 is free, so this ends quickly.
    pub(crate) fn draw(&mut self, in_use: impl Fn(u16) -> bool) -> (u16, u64) {
        loop {
            // In slot 0 the first two would be the management queue pairs.
            let index = self.random.u16(2..1 << Qpn::INDEX_BITS);
            if !in_use(index) && !self.resting.contains(&index) {
                return (index, self.random.u64(..));
            }
        }
    }

    pub(crate) fn rest(&mut self, index: u16) {
        self.resting.insert(index);
        self.oldest_first.push_back(index);
        if self.oldest_first.len() > RESTING_NUMBERS
            && let Some(rested) = self.oldest_first.pop_front()
        {
            self.resting.remove(&rested);
        }
    }
}
