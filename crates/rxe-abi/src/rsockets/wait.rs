//! Waiting as a system call does. A cancellation may unwind through here, and a signal handler may
//! jump out, so nothing that is held across a sleep has a destructor.

use std::cell::Cell;
use std::ffi::c_int;
use std::ptr;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use libc::pollfd;
use rxe_core::Time;
use rxe_runtime::{MAX_SOCKETS, now};
use rxe_sockets::Bell;

use super::options::Options;
use super::socket::Socket;
use super::table;
use crate::call;
use crate::error::{Error, Result};
use crate::waiting::attend::{attend, input, sleep};
use crate::waiting::signals::Handlers;

/// The places that a wait needs before the program's own descriptors: the engine's, and the bell's.
pub const RESERVED: usize = MAX_SOCKETS + 1;

pub fn deadline(timeout: Option<Duration>) -> Time {
    timeout.map_or(Time::NEVER, |timeout| now() + timeout)
}

/// A timeout as `poll` takes it.
pub fn milliseconds(timeout: c_int) -> Option<Duration> {
    u64::try_from(timeout).ok().map(Duration::from_millis)
}

/// This thread's waker, whose descriptor goes into `watched`.
pub fn waker(watched: &mut [pollfd]) -> Result<Waker> {
    let (waker, descriptor) = Bell::prepare()?;
    watched[MAX_SOCKETS] = input(descriptor);
    Ok(waker)
}

/// Looks at the program's descriptors without waiting, as `poll` does.
///
/// # Safety
///
/// There must be `count` entries at `own`.
pub unsafe fn glance(own: *mut pollfd, count: usize) -> c_int {
    // SAFETY: the caller's promise.
    if count == 0 { 0 } else { unsafe { sleep(own, count, Some(Duration::ZERO), ptr::null()) } }
}

/// Sleeps until the [`waker`] is woken, one of the descriptors after the [`RESERVED`] places is
/// ready, or the time is up. It is `false`, with `errno` set, if a signal or an error ended it.
pub fn doze(watched: &mut [pollfd], deadline: Time) -> bool {
    let left = (deadline - now()).as_nanos().div_ceil(1_000_000).min(c_int::MAX as u128);
    let timeout = if deadline == Time::NEVER { -1 } else { left as c_int };
    // `attend` has the list to itself, so these calls use a copy of the end.
    let mut few = [input(-1); 8];
    let count = watched.len() - MAX_SOCKETS;
    let mut many = std::mem::ManuallyDrop::new(Vec::new());
    let copy = match few.get_mut(..count) {
        Some(few) => few,
        None => {
            many.resize(count, input(-1));
            &mut many[..]
        }
    };
    copy.copy_from_slice(&watched[MAX_SOCKETS..]);
    let bell = copy.as_mut_ptr();
    let rung = || call::quietly(|| Some(Bell::has_rung())) != Some(false);
    // SAFETY: the program's descriptors follow the bell's.
    let attempt = || if rung() { 1 } else { unsafe { glance(bell.add(1), count - 1) } };
    let finish = |left: Option<Duration>, mask| {
        // SAFETY: there are that many entries, and the mask is null or live.
        unsafe { sleep(bell, count, if rung() { Some(Duration::ZERO) } else { left }, mask) }
    };
    let outcome = attend(watched, timeout, ptr::null(), attempt, finish);
    drop(std::mem::take(&mut *many));
    outcome >= 0
}

/// Makes a call on one socket, and repeats it while it fails with `EAGAIN`, as the socket's mode,
/// `flags` and the chosen `timeout` allow. The error is the value of `errno`.
pub fn on_socket<T>(
    name: &str,
    (descriptor, flags): (c_int, c_int),
    timeout: fn(&Options) -> Option<Duration>,
    attempt: impl Fn(&Arc<Socket>) -> Result<T> + Copy,
) -> std::result::Result<T, c_int> {
    let mut watched = [input(-1); RESERVED];
    // The socket, and when to give up on it.
    let begun = Cell::new(None::<(u64, Time)>);
    loop {
        let step = call::run(name, || {
            let socket = table::socket(descriptor)?;
            if begun.get().is_some_and(|(serial, _)| serial != socket.serial) {
                return Err(Error::quiet(libc::EBADF));
            }
            let blocked = match attempt(&socket) {
                Err(error) if error.errno == libc::EAGAIN => error,
                outcome => return outcome.map(Some),
            };
            let options = socket.state().options;
            if options.nonblocking || flags & libc::MSG_DONTWAIT != 0 {
                return if socket.signal.drive() {
                    attempt(&socket).map(Some)
                } else {
                    Err(blocked)
                };
            }
            let (_, until) = begun.get().unwrap_or_else(|| (0, deadline(timeout(&options))));
            begun.set(Some((socket.serial, until)));
            socket.signal.watch(&waker(&mut watched)?);
            match attempt(&socket) {
                Err(error) if error.errno == libc::EAGAIN && now() < until => Ok(None),
                outcome => outcome.map(Some),
            }
        });
        if let Some(value) = step? {
            return Ok(value);
        }
        let until = begun.get().map_or(Time::NEVER, |(_, until)| until);
        if !doze(&mut watched, until) {
            // As on Linux, a call with a time limit is never restarted.
            let errno = call::get_errno();
            if errno != libc::EINTR || until != Time::NEVER || Handlers::now() != Handlers::Restart
            {
                call::set_errno(errno);
                return Err(errno);
            }
        }
    }
}
