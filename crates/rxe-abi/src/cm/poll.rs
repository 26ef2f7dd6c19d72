//! `rpoll` and `rselect`. Without rsockets, every descriptor is an ordinary one.

use std::ffi::c_int;

use libc::{fd_set, nfds_t, pollfd, timeval};

// A program may cancel a thread that waits here, which unwinds through these frames.
unsafe extern "C-unwind" {
    fn poll(fds: *mut pollfd, count: nfds_t, timeout: c_int) -> c_int;
    fn select(n: c_int, r: *mut fd_set, w: *mut fd_set, e: *mut fd_set, t: *mut timeval) -> c_int;
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn rpoll(fds: *mut pollfd, count: nfds_t, timeout: c_int) -> c_int {
    // SAFETY: `rpoll` asks of its caller what `poll` does.
    unsafe { poll(fds, count, timeout) }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn rselect(
    count: c_int,
    read: *mut fd_set,
    write: *mut fd_set,
    except: *mut fd_set,
    timeout: *mut timeval,
) -> c_int {
    // SAFETY: `rselect` asks of its caller what `select` does.
    unsafe { select(count, read, write, except, timeout) }
}
