//! Lets the verbs library take part in an event loop's waits.
//!
//! A thread that has armed a completion queue can then sleep on the engine's sockets too, and run
//! the protocol itself. Every other wait goes straight to the C library. All of these calls are
//! cancellation points, so they unwind, and hold nothing with a destructor.

use std::ffi::c_int;
use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use libc::{epoll_event, nfds_t, pollfd, sigset_t};

pub use self::real::prepare;
use crate::missing;
use crate::observer::reals;

type Poll = unsafe extern "C-unwind" fn(*mut pollfd, nfds_t, c_int) -> c_int;
type EpollWait = unsafe extern "C-unwind" fn(c_int, *mut epoll_event, c_int, c_int) -> c_int;
type EpollPwait =
    unsafe extern "C-unwind" fn(c_int, *mut epoll_event, c_int, c_int, *const sigset_t) -> c_int;

reals! {
    poll: Poll;
    __poll_chk: unsafe extern "C-unwind" fn(*mut pollfd, nfds_t, c_int, usize) -> c_int;
    epoll_wait: EpollWait;
    epoll_pwait: EpollPwait;
}

/// What the verbs library offers. `rxe-abi` declares the same.
#[repr(C)]
struct Waiter {
    /// Whether it wants this thread's next wait.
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

static WAITER: AtomicPtr<Waiter> = AtomicPtr::new(ptr::null_mut());

/// The verbs library calls this, and is never unloaded. The name changes with [`Waiter`].
#[unsafe(no_mangle)]
extern "C" fn rxe_share_waits_1(waiter: &'static Waiter) {
    WAITER.store(ptr::from_ref(waiter).cast_mut(), Relaxed);
}

fn waiter() -> Option<&'static Waiter> {
    // SAFETY: it is null, or points to a constant.
    unsafe { WAITER.load(Relaxed).as_ref() }.filter(|waiter| (waiter.is_due)())
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn poll(fds: *mut pollfd, count: nfds_t, timeout: c_int) -> c_int {
    let Some(real) = real::poll() else { return missing() };
    // SAFETY: the arguments are the caller's own.
    unsafe {
        match waiter() {
            Some(waiter) => (waiter.poll)(fds, count, timeout, real),
            None => real(fds, count, timeout),
        }
    }
}

/// What `poll` becomes under `_FORTIFY_SOURCE`. The C library reports an array that is too short.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn __poll_chk(
    fds: *mut pollfd,
    count: nfds_t,
    timeout: c_int,
    size: usize,
) -> c_int {
    let Some(real) = real::__poll_chk() else { return missing() };
    let fits = count as usize <= size / size_of::<pollfd>();
    // SAFETY: the arguments are the caller's own.
    unsafe {
        match waiter().filter(|_| fits) {
            Some(_) => poll(fds, count, timeout),
            None => real(fds, count, timeout, size),
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn epoll_wait(
    epoll: c_int,
    events: *mut epoll_event,
    room: c_int,
    timeout: c_int,
) -> c_int {
    let Some((real, masked)) = real::epoll_wait().zip(real::epoll_pwait()) else {
        return missing();
    };
    // SAFETY: the arguments are the caller's own, and without a mask the two calls are alike.
    unsafe {
        match waiter() {
            Some(waiter) => (waiter.epoll)(epoll, events, room, timeout, ptr::null(), masked),
            None => real(epoll, events, room, timeout),
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn epoll_pwait(
    epoll: c_int,
    events: *mut epoll_event,
    room: c_int,
    timeout: c_int,
    mask: *const sigset_t,
) -> c_int {
    let Some(real) = real::epoll_pwait() else { return missing() };
    // SAFETY: the arguments are the caller's own.
    unsafe {
        match waiter() {
            Some(waiter) => (waiter.epoll)(epoll, events, room, timeout, mask, real),
            None => real(epoll, events, room, timeout, mask),
        }
    }
}
