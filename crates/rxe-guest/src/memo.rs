//! A fact about the process that is worked out when it is first needed.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

const UNKNOWN: usize = usize::MAX;

/// Unlike a `LazyLock` it has no lock, which a child that was forked at the wrong moment would wait
/// on for ever. So several threads may work the fact out, and must get the same.
pub struct Memo {
    value: AtomicUsize,
    work_out: fn() -> usize,
}

impl Memo {
    /// One that is not known yet.
    pub const fn new(work_out: fn() -> usize) -> Self {
        Self { value: AtomicUsize::new(UNKNOWN), work_out }
    }

    /// The fact.
    #[inline]
    pub fn get(&self) -> usize {
        if self.value.load(Relaxed) == UNKNOWN {
            self.value.store((self.work_out)(), Relaxed);
        }
        self.value.load(Relaxed)
    }

    /// Whether it is other than 0.
    #[inline]
    pub fn holds(&self) -> bool {
        self.get() != 0
    }
}
