//! What the test options of `rxe run` do inside a program's process: the rules of `--check`, another
//! adapter's limits, failures on demand, and the count of traffic.
//!
//! `rxe run` makes a [directory](run) and names it in the environment. A process that finds it there
//! has a [`Checker`], and every hook elsewhere begins by asking for that. Other processes pay one
//! load and one branch for each hook.
//!
//! This crate is internal to rxe; applications use `rxe-verbs`.

pub mod ledger;
pub mod objects;
pub mod run;

mod calls;
mod checker;
mod findings;
mod limits;
mod meter;
mod rules;
mod sites;
mod trace;
mod verb;

pub use calls::Call;
pub use checker::{Checker, checker, exit};
pub use limits::{Limit, Limits};
pub use meter::Meter;
pub use rules::Rule;

use std::sync::{Mutex, MutexGuard, PoisonError};

use rxe_guest::signals::Calm;

/// Runs `body` under a lock. A signal handler that makes a verbs call must not find it taken.
fn locked<T, R>(mutex: &Mutex<T>, body: impl FnOnce(&mut T) -> R) -> R {
    let _calm = Calm::begin();
    let mut guard: MutexGuard<'_, T> = mutex.lock().unwrap_or_else(PoisonError::into_inner);
    body(&mut guard)
}

/// Takes a lock at exit. A signal handler may have called `exit` in the middle of anything, so the
/// wait has an end.
fn patiently<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    let pause = || std::thread::sleep(std::time::Duration::from_millis(1));
    (0..200).find_map(|_| mutex.try_lock().inspect_err(|_| pause()).ok())
}
