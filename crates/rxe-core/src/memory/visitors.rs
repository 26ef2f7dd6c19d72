//! A window's side of a [visit](super::visit).

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, fence};

/// Counts the shards that may be using a window's bytes.
#[derive(Default)]
pub(super) struct Visitors {
    pub(super) inside: AtomicU32,
    pub(super) barred: AtomicBool,
}

impl Visitors {
    /// Lets no shard in until [`admit`](Self::admit), and says whether all have left.
    pub(super) fn bar(&self) -> bool {
        self.barred.store(true, Relaxed);
        // Pairs with the fence in `Visit::enter`: either that sees the bar, or this the visitor.
        fence(SeqCst);
        self.inside.load(Acquire) == 0
    }

    pub(super) fn admit(&self) {
        self.barred.store(false, Release);
    }
}
