//! Keeps `pthread_cancel` out of the engine. It acts at the C library's system calls, by an
//! unwinding that Rust cannot survive.

use std::ffi::c_int;
use std::os::fd::{AsRawFd, BorrowedFd};

const PTHREAD_CANCEL_DISABLE: c_int = 1;

unsafe extern "C" {
    fn pthread_setcancelstate(state: c_int, previous: *mut c_int) -> c_int;
}

/// This thread cannot be cancelled until this is dropped.
pub struct Uncancellable {
    previous: c_int,
}

impl Uncancellable {
    /// It costs two atomic operations, so a post or a poll pays only when it runs the protocol.
    #[inline]
    pub fn begin() -> Self {
        let mut previous = 0;
        // SAFETY: the pointer is to a local.
        unsafe { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &raw mut previous) };
        Self { previous }
    }
}

impl Drop for Uncancellable {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the pointer is to a field, which is not used again.
        unsafe { pthread_setcancelstate(self.previous, &raw mut self.previous) };
    }
}

/// Adds to an event descriptor, by a call that is no cancellation point. It fails only if the
/// application has closed the descriptor.
pub(crate) fn add_to_counter(fd: BorrowedFd<'_>, amount: u64) {
    // SAFETY: the pointer and length are those of `amount`.
    unsafe { libc::syscall(libc::SYS_write, fd.as_raw_fd(), &raw const amount, size_of::<u64>()) };
}
