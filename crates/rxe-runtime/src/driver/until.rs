//! A whole wait, for a thread that need not keep the rules of a system call.

use std::os::fd::RawFd;
use std::time::Duration;

use rxe_core::Time;

use super::{MAX_SOCKETS, Wait};
use crate::clock::now;
use crate::sys;

/// A day fits every `time_t`.
const LONGEST_SLEEP: Duration = Duration::from_secs(86_400);

impl Wait {
    /// Waits until something is `done` or the `deadline` has come, and drives this thread's shards
    /// meanwhile. If another thread gets it done, that must make `descriptor` readable.
    pub fn until(descriptor: RawFd, deadline: Time, done: impl Fn() -> bool) {
        let mut wait = Self::begin();
        loop {
            let doze = wait.as_mut().and_then(Self::drive);
            let left = deadline - now();
            if done() || left.is_zero() {
                return wait.into_iter().for_each(Self::end);
            }
            let timeout = doze.map_or(LONGEST_SLEEP, |doze| doze.timeout).min(left);
            if !timeout.is_zero() {
                let sockets = doze.into_iter().flat_map(|doze| doze.sockets);
                sys::sleep_on::<{ 1 + MAX_SOCKETS }>(sockets.chain([descriptor]), timeout);
            }
        }
    }
}
