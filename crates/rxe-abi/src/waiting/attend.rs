//! The wait itself. It may unwind, and a signal handler may jump out of it, so nothing here has a
//! destructor.

use std::ffi::c_int;
use std::ptr;
use std::time::Duration;

use libc::{POLLIN, nfds_t, pollfd, sigset_t, timespec};
use rxe_core::Time;
use rxe_runtime::{MAX_SOCKETS, Wait, now};

use super::signals::Held;
use crate::call;

unsafe extern "C-unwind" {
    fn ppoll(
        fds: *mut pollfd,
        count: nfds_t,
        time: *const timespec,
        mask: *const sigset_t,
    ) -> c_int;
}

/// Waits as the program's call would, with its `timeout` in milliseconds and its `mask`, if any.
///
/// `watched` has room for the sockets, and then what the call waits for. `attempt` is the call
/// without its wait. `finish` is the call with the time that is left and a signal mask.
pub fn attend(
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
            let time = Some(doze.timeout.min(left));
            // SAFETY: the slice and the mask are live.
            if unsafe { sleep(watched.as_mut_ptr(), watched.len(), time, mask) } < 0 {
                break (call::get_errno() == libc::EINTR).then_some(-1);
            }
            // A descriptor that has been closed would end every sleep at once.
            if watched[MAX_SOCKETS..].iter().any(|own| own.revents == libc::POLLNVAL) {
                break None;
            }
        }
    };
    call::quietly(|| wait.map(Wait::end));
    let left = deadline.map(|deadline| deadline - now());
    let result = outcome.unwrap_or_else(|| finish(left, held.as_ref().map_or(mask, asleep)));
    held.inspect(Held::release);
    result
}

pub fn input(fd: c_int) -> pollfd {
    pollfd { fd, events: POLLIN, revents: 0 }
}

/// `ppoll`.
///
/// # Safety
///
/// There must be `count` entries at `fds`, and `mask` must be null or live.
pub unsafe fn sleep(
    fds: *mut pollfd,
    count: usize,
    time: Option<Duration>,
    mask: *const sigset_t,
) -> c_int {
    let time = time
        .map(|time| timespec { tv_sec: time.as_secs() as _, tv_nsec: time.subsec_nanos() as _ });
    // SAFETY: the caller's promise, and the time is null or live.
    unsafe { ppoll(fds, count as _, time.as_ref().map_or(ptr::null(), ptr::from_ref), mask) }
}
