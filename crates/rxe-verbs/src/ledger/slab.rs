//! Numbered items that threads borrow and return without a lock.

use std::ops::Index;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

const TOP_BITS: u32 = 22;
const TOP: u64 = (1 << TOP_BITS) - 1;

/// Up to `LIMIT` items, made as they are needed. None is ever moved or freed, so a number that is
/// out of date is still safe to look up.
pub(super) struct Slab<T, const LIMIT: u32> {
    items: boxcar::Vec<Item<T>>,
    /// The next [`Turn`], over the top of the stack of free items. The turn keeps a thread that
    /// has been stopped from mistaking a stack that has changed for the one that it saw.
    free: AtomicU64,
}

struct Item<T> {
    value: T,
    /// Like the top, an item's number plus one, or 0 for the end of the stack.
    below: AtomicU32,
}

/// Counts a slab's claims, and wraps around.
#[derive(Clone, Copy, Default)]
pub(super) struct Turn(u64);

impl Turn {
    #[inline]
    pub(super) fn nth(count: u64) -> Self {
        Self(count << TOP_BITS)
    }

    /// How many turns this is after `other`.
    #[inline]
    pub(super) fn since(self, other: Self) -> i64 {
        self.0.wrapping_sub(other.0) as i64 >> TOP_BITS
    }
}

impl<T: Default, const LIMIT: u32> Slab<T, LIMIT> {
    pub(super) const fn new() -> Self {
        const { assert!(LIMIT as u64 <= TOP) };
        Self { items: boxcar::Vec::new(), free: AtomicU64::new(0) }
    }

    /// Borrows an item, if `allowed` agrees to the turn that this would take.
    #[inline]
    pub(super) fn claim(&self, allowed: impl Fn(Turn) -> bool) -> Option<(u32, Turn)> {
        let top = |word: u64| ((word & TOP) as u32).checked_sub(1);
        let pop = |word: u64| {
            let below = match top(word) {
                Some(top) => self.items[top as usize].below.load(Relaxed),
                None if self.items.count() >= LIMIT as usize => return None,
                None => 0,
            };
            allowed(Turn(word & !TOP)).then(|| (word | TOP).wrapping_add(1) | u64::from(below))
        };
        let word = self.free.fetch_update(AcqRel, Acquire, pop).ok()?;
        Some((top(word).or_else(|| self.grow())?, Turn(word & !TOP)))
    }

    /// Returns a borrowed item.
    #[inline]
    pub(super) fn release(&self, number: u32) {
        let below = &self.items[number as usize].below;
        _ = self.free.fetch_update(Release, Relaxed, |word| {
            below.store((word & TOP) as u32, Relaxed);
            Some(word & !TOP | u64::from(number + 1))
        });
    }

    /// The turn of the next claim.
    pub(super) fn turn(&self) -> Turn {
        Turn(self.free.load(Relaxed) & !TOP)
    }

    /// The numbers of all items, borrowed or free.
    pub(super) fn numbers(&self) -> impl Iterator<Item = u32> {
        self.items.iter().map(|(number, _)| number as u32)
    }

    #[cold]
    fn grow(&self) -> Option<u32> {
        let number = self.items.push(Item { value: T::default(), below: AtomicU32::new(0) });
        u32::try_from(number).ok().filter(|&number| number < LIMIT)
    }
}

impl<T: Default, const LIMIT: u32> Default for Slab<T, LIMIT> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T, const LIMIT: u32> Index<u32> for Slab<T, LIMIT> {
    type Output = T;

    #[inline]
    fn index(&self, number: u32) -> &T {
        &self.items[number as usize].value
    }
}
