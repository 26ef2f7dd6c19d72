//! Lets any number of threads into an account at once, until one wants it to itself.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::thread;
use std::time::Duration;

const VISITORS: u64 = BARRED - 1;
const BARRED: u64 = 1 << 31;
const EPOCH_SHIFT: u32 = 32;

/// An epoch, whether the gate is barred, and how many visitors are inside.
#[derive(Default)]
pub(super) struct Gate(AtomicU64);

/// A stay inside a gate.
pub(super) struct Visit<'a>(&'a Gate);

impl Gate {
    pub(super) fn epoch(&self) -> u32 {
        (self.0.load(Relaxed) >> EPOCH_SHIFT) as u32
    }

    /// Fails at once if the gate is barred, or has moved on from `epoch`.
    #[inline]
    pub(super) fn enter(&self, epoch: u32) -> Option<Visit<'_>> {
        let open = u64::from(epoch) << EPOCH_SHIFT;
        let admit = |word: u64| (word & !VISITORS == open).then_some(word + 1);
        self.0.fetch_update(Acquire, Relaxed, admit).ok().map(|_| Visit(self))
    }

    pub(super) fn unbar(&self) {
        self.0.fetch_and(!BARRED, Release);
    }

    /// Bars the gate, and waits for its visitors to leave.
    pub(super) fn clear(&self) {
        self.0.fetch_or(BARRED, Relaxed);
        while self.0.load(Acquire) & VISITORS != 0 {
            // Yielding would not let a visitor of lower priority run.
            thread::sleep(Duration::from_micros(20));
        }
    }

    /// Opens a [cleared](Self::clear) gate for another epoch.
    pub(super) fn reopen(&self, epoch: u32) {
        self.0.store(u64::from(epoch) << EPOCH_SHIFT, Release);
    }
}

impl Drop for Visit<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, Release);
    }
}
