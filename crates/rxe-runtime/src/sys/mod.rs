//! The system calls that have no safe wrapper.

#![allow(unsafe_code)]

pub(crate) mod cancellation;
pub(crate) mod memory;
pub(crate) mod scheduling;

use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::time::TimeSpec;

/// Reads an event descriptor without blocking, whatever mode the application has put it in.
pub(crate) fn try_take_token(fd: BorrowedFd<'_>) -> bool {
    let mut token = [0_u8; 8];
    let part = libc::iovec { iov_base: token.as_mut_ptr().cast(), iov_len: token.len() };
    // SAFETY: the one part is a live buffer of the length that it states.
    match Errno::result(unsafe { libc::preadv2(fd.as_raw_fd(), &part, 1, -1, libc::RWF_NOWAIT) }) {
        Ok(_) => true,
        Err(Errno::EAGAIN) => false,
        // Old kernels and emulators have only this, which another reader can overtake.
        Err(_) => {
            poll(&mut [PollFd::new(fd, PollFlags::POLLIN)], PollTimeout::ZERO) == Ok(1)
                && nix::unistd::read(fd, &mut token).is_ok()
        }
    }
}

/// Sleeps until one of up to `N` descriptors has input, a signal comes, or the time is up. The
/// descriptors need not be open.
pub(crate) fn sleep_on<const N: usize>(fds: impl Iterator<Item = RawFd>, timeout: Duration) {
    let mut fds = fds.fuse();
    let mut watched: [_; N] = std::array::from_fn(|_| libc::pollfd {
        fd: fds.next().unwrap_or(-1),
        events: libc::POLLIN,
        revents: 0,
    });
    let timeout = TimeSpec::from(timeout);
    // SAFETY: the array has `N` entries, and it and the timeout outlive the call.
    unsafe { libc::ppoll(watched.as_mut_ptr(), N as _, timeout.as_ref(), std::ptr::null()) };
}

/// Has the C library call these around every `fork`, and at a normal exit.
pub(crate) fn install_hooks([before, in_parent, in_child, at_exit]: [extern "C" fn(); 4]) {
    // SAFETY: the hooks are plain functions, and glibc forgets them if their library is unloaded.
    unsafe {
        libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child));
        libc::atexit(at_exit);
    }
}

/// Closes a descriptor in a forked child, where its owner is never used or dropped.
pub(crate) fn close_abandoned(fd: RawFd) {
    // SAFETY: nothing in this process will use the number again.
    unsafe { libc::close(fd) };
}
