//! `poll` and `epoll_wait`, for a thread that has armed a completion queue.
//!
//! `rxe-preload` sends those calls here.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::time::Duration;
use std::{mem, ptr, slice};

use libc::{epoll_event, nfds_t, pollfd, sigset_t};
use rxe_runtime::{MAX_SOCKETS, Wait};

use super::attend::{attend, input, sleep};
use crate::call;

/// A `poll` of more descriptors than this leaves the sockets to the background threads.
const MAX_POLLED: usize = 120;

type Poll = unsafe extern "C-unwind" fn(*mut pollfd, nfds_t, c_int) -> c_int;
type EpollPwait =
    unsafe extern "C-unwind" fn(c_int, *mut epoll_event, c_int, c_int, *const sigset_t) -> c_int;

/// What `rxe-preload` calls. It declares the same.
#[repr(C)]
struct Waiter {
    is_due: extern "C" fn() -> bool,
    poll: unsafe extern "C-unwind" fn(*mut pollfd, nfds_t, c_int, Poll) -> c_int,
    epoll: unsafe extern "C-unwind" fn(
        c_int,
        *mut epoll_event,
        c_int,
        c_int,
        *const sigset_t,
        EpollPwait,
    ) -> c_int,
}

/// Asks the preload library for the program's waits, if it is there and that is not turned off.
pub fn join_event_loops() {
    static WAITER: Waiter = Waiter { is_due, poll, epoll };
    if std::env::var_os("RXE_EVENT_LOOPS").is_some_and(|value| value == "off") {
        return;
    }
    // SAFETY: the name is a C string, and a function of that name has this type.
    let share = unsafe {
        let share = libc::dlsym(libc::RTLD_DEFAULT, c"rxe_share_waits_1".as_ptr());
        mem::transmute::<*mut c_void, Option<extern "C" fn(&'static Waiter)>>(share)
    };
    share.inspect(|share| share(&WAITER));
}

extern "C" fn is_due() -> bool {
    Wait::is_due()
}

unsafe extern "C-unwind" fn poll(
    fds: *mut pollfd,
    count: nfds_t,
    timeout: c_int,
    real: Poll,
) -> c_int {
    // SAFETY: the arguments are the program's own.
    let attempt = || unsafe { real(fds, count, 0) };
    // SAFETY: as above, and the mask is null or live.
    let finish = |left, mask| unsafe { sleep(fds, count as usize, left, mask) };
    // With nothing to watch it is a sleep, and no part of an event loop.
    if fds.is_null() || !(1..=MAX_POLLED).contains(&(count as usize)) {
        // SAFETY: as above.
        return unsafe { real(fds, count, timeout) };
    }
    let mut watched = [input(-1); MAX_SOCKETS + MAX_POLLED];
    let watched = &mut watched[..MAX_SOCKETS + count as usize];
    // SAFETY: the program has that many entries there.
    watched[MAX_SOCKETS..].copy_from_slice(unsafe { slice::from_raw_parts(fds, count as usize) });
    attend(watched, timeout, ptr::null(), attempt, finish)
}

unsafe extern "C-unwind" fn epoll(
    epoll: c_int,
    events: *mut epoll_event,
    room: c_int,
    timeout: c_int,
    mask: *const sigset_t,
    real: EpollPwait,
) -> c_int {
    let was_open = Cell::new(false);
    // The system's call would outlast a descriptor that another thread closes.
    let call = |timeout: c_int, mask: *const sigset_t| {
        // SAFETY: the arguments are the program's own, and the mask is null or live.
        let count = unsafe { real(epoll, events, room, timeout, mask) };
        let closed = was_open.replace(true) && count < 0 && call::get_errno() == libc::EBADF;
        (!closed).then_some(count)
    };
    let attempt = || call(0, ptr::null()).unwrap_or(0);
    let finish = |left: Option<Duration>, mask| {
        let timeout = left.map_or(-1, |left| left.as_nanos().div_ceil(1_000_000) as c_int);
        // SAFETY: there are no descriptors, and the mask is null or live.
        call(timeout, mask).unwrap_or_else(|| unsafe { sleep(ptr::null_mut(), 0, left, mask) })
    };
    let mut watched = [input(-1); MAX_SOCKETS + 1];
    watched[MAX_SOCKETS] = input(epoll);
    attend(&mut watched, timeout, mask, attempt, finish)
}
