//! Lets a window's key be withdrawn on one shard while another is copying through it.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::fence;

use super::Window;

/// The window that a shard has last reached through. It uses one at a time.
#[derive(Default)]
pub(super) struct Visit {
    window: Cell<Option<Arc<Window>>>,
    /// Whether a request is waiting for other shards to leave a window.
    pub(super) held_up: Cell<bool>,
}

impl Visit {
    /// Leaves any other window, and says whether this one may be used.
    pub(super) fn enter(&self, window: &Arc<Window>) -> bool {
        let is_open = || !window.visitors.barred.load(Acquire);
        let current = self.window.take();
        let stays = current.as_ref().is_some_and(|current| Arc::ptr_eq(current, window));
        self.window.set(current);
        if !stays && is_open() {
            self.leave();
            window.visitors.inside.fetch_add(1, Relaxed);
            self.window.set(Some(Arc::clone(window)));
            fence(SeqCst);
            return is_open();
        }
        stays && is_open()
    }

    #[inline]
    pub(super) fn leave(&self) {
        if let Some(window) = self.window.take() {
            window.visitors.inside.fetch_sub(1, Release);
        }
    }
}

/// A copy of a key table is another shard's, which is in no window.
impl Clone for Visit {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        self.leave();
    }
}
