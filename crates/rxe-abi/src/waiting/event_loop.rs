//! `poll` and `epoll_wait`, for a thread that has armed a completion queue.
//!
//! `rxe-preload` sends those calls here. They may unwind, and a signal handler may jump out of
//! them, so nothing here has a destructor and no handler runs inside the engine.

use std::ffi::{c_int, c_void};
use std::time::Duration;
use std::{mem, ptr, slice};

use libc::{POLLIN, epoll_event, nfds_t, pollfd, sigset_t, timespec};
use rxe_core::Time;
use rxe_runtime::{MAX_SOCKETS, Wait, now};

use super::signals::Held;
use crate::call;

/// A `poll` of more descriptors than this leaves the sockets to the background threads.
const MAX_POLLED: usize = 120;

type Poll = unsafe extern "C-unwind" fn(*mut pollfd, nfds_t, c_int) -> c_int;
type EpollPwait =
    unsafe extern "C-unwind" fn(c_int, *mut epoll_event, c_int, c_int, *const sigset_t) -> c_int;

unsafe extern "C-unwind" {
    fn ppoll(
        fds: *mut pollfd,
        count: nfds_t,
        time: *const timespec,
        mask: *const sigset_t,
    ) -> c_int;
}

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
    let finish = |left: Option<Duration>, mask: *const sigset_t| {
        let left = left.map(to_timespec);
        // SAFETY: as above, and the other two pointers are null or to live values.
        unsafe { ppoll(fds, count, left.as_ref().map_or(ptr::null(), ptr::from_ref), mask) }
    };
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
    // SAFETY: the arguments are the program's own.
    let attempt = || unsafe { real(epoll, events, room, 0, ptr::null()) };
    let finish = |left: Option<Duration>, mask: *const sigset_t| {
        let left = left.map_or(-1, |left| left.as_nanos().div_ceil(1_000_000) as c_int);
        // SAFETY: as above, and the mask is null or live.
        unsafe { real(epoll, events, room, left, mask) }
    };
    let mut watched = [input(-1); MAX_SOCKETS + 1];
    watched[MAX_SOCKETS] = input(epoll);
    attend(&mut watched, timeout, mask, attempt, finish)
}

/// Waits as the program's call would, with its `timeout` in milliseconds and its `mask`, if any.
///
/// `watched` has room for the sockets, and then what the call waits for. `attempt` is the call
/// without its wait. `finish` is the call with the time that is left and a signal mask.
fn attend(
    watched: &mut [pollfd],
    timeout: c_int,
    mask: *const sigset_t,
    attempt: impl Fn() -> c_int + Copy,
    finish: impl Fn(Option<Duration>, *const sigset_t) -> c_int + Copy,
) -> c_int {
    let deadline = u64::try_from(timeout).map(|ms| now() + Duration::from_millis(ms)).ok();
    let mut wait = call::quietly(Wait::begin);
    // A call that finds something at once need not touch the signals.
    let mut held: Option<Held> = None;
    let asleep = |held: &Held| if mask.is_null() { ptr::from_ref(&held.mask) } else { mask };

    let outcome = loop {
        let Some(doze) = call::quietly(|| wait.as_mut()?.drive()) else { break None };
        let (found, left) = (attempt(), deadline.unwrap_or(Time::NEVER) - now());
        if found != 0 || timeout == 0 {
            break Some(found);
        }
        if left.is_zero() {
            break None;
        }
        let mask = asleep(held.get_or_insert_with(Held::new));
        if !doze.timeout.is_zero() {
            watched.iter_mut().zip(doze.sockets).for_each(|(place, socket)| *place = input(socket));
            let time = to_timespec(doze.timeout.min(left));
            // SAFETY: the slice, the time and the mask are all live.
            if unsafe { ppoll(watched.as_mut_ptr(), watched.len() as _, &raw const time, mask) } < 0
            {
                break (call::get_errno() == libc::EINTR).then_some(-1);
            }
        }
    };
    call::quietly(|| wait.map(Wait::end));
    let left = deadline.map(|deadline| deadline - now());
    let result = outcome.unwrap_or_else(|| finish(left, held.as_ref().map_or(mask, asleep)));
    held.inspect(Held::release);
    result
}

fn input(fd: c_int) -> pollfd {
    pollfd { fd, events: POLLIN, revents: 0 }
}

fn to_timespec(time: Duration) -> timespec {
    timespec { tv_sec: time.as_secs() as _, tv_nsec: time.subsec_nanos() as _ }
}
