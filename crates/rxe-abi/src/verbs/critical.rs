//! State that one call locks and a later one unlocks, as the extended CQ and QP interfaces ask.

use std::cell::UnsafeCell;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

#[derive(Default)]
pub struct Critical<T> {
    entered: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: only the thread that has entered reaches the value.
unsafe impl<T: Send> Sync for Critical<T> {}

impl<T> Critical<T> {
    /// Sections are short and rarely contended, so waiting is by yielding.
    #[inline]
    pub fn enter(&self) {
        while self.entered.swap(true, Acquire) {
            std::thread::yield_now();
        }
    }

    #[inline]
    pub fn leave(&self) {
        self.entered.store(false, Release);
    }

    /// # Safety
    ///
    /// The calling thread must have entered, and `body` must not call this again.
    #[inline]
    pub unsafe fn with<R>(&self, body: impl FnOnce(&mut T) -> R) -> R {
        // SAFETY: the caller's promise.
        body(unsafe { &mut *self.value.get() })
    }
}
