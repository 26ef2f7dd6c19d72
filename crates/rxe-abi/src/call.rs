//! The three ways in which a C call reports failure, each behind a panic barrier.
//!
//! All of them set `errno`, and give the error's reason, if it has one, on stderr.

use std::ffi::{c_int, c_uint};
use std::os::fd::RawFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use rxe_check::{Call, checker};
use rxe_guest::sanitizers::{self, DEVICE, Unobserved};
use rxe_guest::signals::Calm;
use rxe_runtime::Uncancellable;

use crate::checking;
use crate::error::{Error, Result};
use crate::explain::explain;

unsafe extern "C-unwind" {
    fn read(descriptor: RawFd, buffer: *mut u64, length: usize) -> isize;
    fn pthread_testcancel();
    fn sleep(seconds: c_uint) -> c_uint;
}

/// For a call that returns zero, or the value of `errno`.
#[inline]
pub fn errno(name: &str, body: impl FnOnce() -> Result) -> c_int {
    run(name, body).err().unwrap_or(0)
}

/// For a call that returns a count or zero, or -1.
#[inline]
pub fn minus_one(name: &str, body: impl FnOnce() -> Result<c_int>) -> c_int {
    run(name, body).unwrap_or(-1)
}

/// For a call that returns a handle or pointer, or null: the type's default.
#[inline]
pub fn null<T: Default>(name: &str, body: impl FnOnce() -> Result<T>) -> T {
    run(name, body).unwrap_or_default()
}

/// For a call with a convention of its own. The error is the value of `errno`.
#[inline]
pub fn run<T>(name: &str, body: impl FnOnce() -> Result<T>) -> std::result::Result<T, c_int> {
    let _guard = Uncancellable::begin();
    sanitizers::release(&DEVICE);
    let outcome = barrier(name, body);
    sanitizers::acquire(&DEVICE);
    outcome
}

/// As [`run`], for a post, a poll or an event. The body may reach a cancellation point only by way
/// of the engine, which guards its own. It must not wait long, because signals wait for it.
#[inline]
pub fn briskly<T>(name: &str, body: impl FnOnce() -> Result<T>) -> std::result::Result<T, c_int> {
    let _calm = Calm::begin();
    barrier(name, body)
}

#[inline]
fn barrier<T>(name: &str, body: impl FnOnce() -> Result<T>) -> std::result::Result<T, c_int> {
    let _unobserved = Unobserved::begin();
    let call = Call::begin(name);
    let body = || checking::admit(&call).and_then(|()| body().inspect_err(checking::refused));
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(error)) => Err(fail(name, error)),
        Err(_) => Err(fail(name, Error::BUG)),
    }
}

/// [`briskly`], for a call that may lead to a completion or an event in another thread.
#[inline]
pub fn giving<T>(name: &str, body: impl FnOnce() -> Result<T>) -> std::result::Result<T, c_int> {
    sanitizers::release(&DEVICE);
    briskly(name, body)
}

/// Notes that this thread has taken a completion or an event.
#[inline]
pub fn taken() {
    sanitizers::acquire(&DEVICE);
}

/// For work that the program did not ask for: `errno` stays as it was, and a panic gives `None`.
#[inline]
pub fn quietly<T>(body: impl FnOnce() -> Option<T>) -> Option<T> {
    let (errno, _calm, _guard) = (get_errno(), Calm::begin(), Uncancellable::begin());
    let outcome = barrier("a wait", || Ok(body()));
    set_errno(errno);
    outcome.ok()?
}

/// For a call that waits on an [`EventQueue`](rxe_runtime::EventQueue) and returns zero or -1.
///
/// `claim` runs each time a token has been read from `descriptor`, and says whether it delivered
/// an event. The read itself is the program's: it honours `O_NONBLOCK`, signals and cancellation.
/// For the last, the entry point must be `extern "C-unwind"` and hold nothing with a destructor.
pub fn wait(
    name: &str,
    descriptor: impl Fn() -> Result<RawFd> + Copy,
    claim: impl Fn() -> Result<bool> + Copy,
) -> c_int {
    run(name, descriptor).map_or(-1, |descriptor| read_until(descriptor, || run(name, claim)))
}

/// The loop of [`wait`], for a `claim` that has its own barrier.
pub fn read_until(
    descriptor: RawFd,
    claim: impl Fn() -> std::result::Result<bool, c_int> + Copy,
) -> c_int {
    loop {
        let mut token = 0_u64;
        // SAFETY: the pointer and length are those of `token`.
        if unsafe { read(descriptor, &raw mut token, size_of::<u64>()) } < 0 {
            return -1;
        }
        Call::go_on();
        match claim() {
            Ok(true) => return 0,
            Ok(false) => {}
            Err(_) => return -1,
        }
    }
}

/// For a call that waits for the program's other threads: repeats `attempt`, which may wait for as
/// long as it is told, until that says it is done. The error is the value of `errno`.
///
/// Like a wait on a condition variable, it outlasts signals and can be cancelled. The entry point
/// must be as for [`wait`].
pub fn until(
    name: &str,
    attempt: impl Fn(Duration) -> Result<bool> + Copy,
) -> std::result::Result<(), c_int> {
    const TURN: Duration = Duration::from_millis(20);
    const TURNS_TO_EXPLAIN: u64 = 500;
    const SECONDS_TO_REPORT: u64 = 3;
    let mut turns = 0;
    while !run(name, || attempt(TURN))? {
        turns += 1;
        if turns == SECONDS_TO_REPORT * 1000 / TURN.as_millis() as u64 {
            let _guard = Uncancellable::begin();
            if checker().is_some_and(|checker| checker.stuck(name, SECONDS_TO_REPORT)) {
                return Err(fail(name, Error::quiet(libc::EBUSY)));
            }
        }
        if turns % TURNS_TO_EXPLAIN == 0 {
            let _guard = Uncancellable::begin();
            explain(format_args!("{name} waits for its events' acknowledgement"));
        }
        // SAFETY: nothing on the way has a destructor.
        unsafe { pthread_testcancel() };
        Call::go_on();
    }
    Ok(())
}

/// Gives a program that is closing down a second in which to end. The entry point must be as for
/// [`wait`].
pub fn await_exit() {
    // SAFETY: nothing on the way has a destructor.
    unsafe { sleep(1) };
}

#[cold]
fn fail(name: &str, Error { errno, reason }: Error) -> c_int {
    if let Some(reason) = reason {
        let _guard = Uncancellable::begin();
        explain(format_args!("{name}: {reason}"));
    }
    set_errno(errno);
    errno
}

pub fn get_errno() -> c_int {
    std::io::Error::last_os_error().raw_os_error().unwrap_or(0)
}

pub fn set_errno(errno: c_int) {
    // SAFETY: the C library gives each thread a valid `errno` of its own.
    unsafe { *libc::__errno_location() = errno };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_an_error_in_each_convention() {
        assert_eq!(errno("call", || panic!("bug")), libc::EIO);
        assert_eq!(minus_one("call", || panic!("bug")), -1);
        set_errno(0);
        assert!(null::<*mut u8>("call", || panic!("bug")).is_null());
        assert_eq!(std::io::Error::last_os_error().raw_os_error(), Some(libc::EIO));
    }
}
