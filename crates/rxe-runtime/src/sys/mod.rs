//! The system calls that have no safe wrapper.

#![allow(unsafe_code)]

pub(crate) mod memory;

use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::ptr;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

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

/// Asks the scheduler to run this thread as soon as it wakes, even beside one that spins. It gets
/// no more CPU time for that, so no privilege is needed; kernels before 6.12 ignore it.
pub(crate) fn prefer_short_slices() {
    // SAFETY: `sched_attr` is plain data, for which zeros are valid.
    let mut attributes: libc::sched_attr = unsafe { std::mem::zeroed() };
    let (pointer, size) = (ptr::from_mut(&mut attributes), size_of::<libc::sched_attr>());
    // SAFETY: both calls get a live structure of the size that they are told.
    unsafe {
        if libc::syscall(libc::SYS_sched_getattr, 0, pointer, size, 0) == 0 {
            (*pointer).sched_runtime = 100_000;
            libc::syscall(libc::SYS_sched_setattr, 0, pointer, 0);
        }
    }
    // The default slack would double the time for which an ACK is held.
    _ = nix::sys::prctl::set_timerslack(5_000);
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
