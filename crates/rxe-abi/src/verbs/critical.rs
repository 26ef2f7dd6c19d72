//! State that one call locks and a later one unlocks, as the extended CQ and QP interfaces ask.
//!
//! They leave no way around a lock: between the two calls the program itself reads and writes
//! fields of the one C structure, such as `wr_id`.

use std::cell::UnsafeCell;

use rxe_guest::sanitizers;

use super::lending_lock::LendingLock;

#[derive(Default)]
pub struct Critical<T> {
    lock: LendingLock,
    value: UnsafeCell<T>,
}

// SAFETY: only the thread that has entered reaches the value.
unsafe impl<T: Send> Sync for Critical<T> {}

impl<T> Critical<T> {
    #[inline]
    pub fn enter(&self) {
        self.lock.acquire();
        sanitizers::acquire(self);
    }

    #[inline]
    pub fn leave(&self) {
        sanitizers::release(self);
        self.lock.release();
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
