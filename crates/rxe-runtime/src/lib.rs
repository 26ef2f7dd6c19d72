//! Runs the protocol engine inside an application.
//!
//! An [`Engine`] is a process's connection to a control plane. Each device that it opens gets
//! shards as they are needed, each driven by whichever thread posts, polls or waits, and otherwise by a
//! background thread. The verbs objects here are thin and untyped: `rxe-verbs` makes them safe, and
//! `rxe-abi` gives them to C. Each keeps alive what it depends on, so any order of drops will do.
//!
//! This crate is internal to rxe; applications use `rxe-verbs`.

pub mod cm;
pub mod words;

mod announcements;
mod birth;
mod clock;
mod cpus;
mod device;
mod disturbance;
mod driver;
mod engine;
mod error;
mod events;
mod objects;
mod opening;
mod orders;
mod process;
mod random;
mod session;
mod switchboard;
mod sys;
mod unmapping;

pub use clock::now;
pub use device::{AsyncEvent, MAX_KEYS, MAX_OBJECTS, MAX_SHARDS, Permit, next_thread_shard};
pub use driver::{Doze, MAX_SOCKETS, Wait};
pub use engine::{Engine, Overrides};
pub use error::Error;
pub use events::EventQueue;
pub use objects::*;
pub use process::between_forks;
pub use sys::cancellation::Uncancellable;
pub use sys::memory::on_demand_works;
pub use unmapping::{REGISTRATIONS, unmapped};

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

/// Locks a mutex even if a thread panicked while holding it, so that teardown still works.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Repeats `attempt` for a while, for a lock that the calling thread itself may be holding.
fn patiently<T>(mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let deadline = Instant::now() + Duration::from_millis(500);
    loop {
        match attempt() {
            None if Instant::now() < deadline => thread::sleep(Duration::from_micros(100)),
            outcome => return outcome,
        }
    }
}
