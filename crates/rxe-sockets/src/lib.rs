//! Stream and datagram sockets over RDMA, in the protocol of rdma-core's rsockets.
//!
//! No call on a socket waits for its peer: each does what it can at once, or fails with
//! [`Error::WOULD_BLOCK`]. The socket's [`Signal`] turns such a call into one that waits, for a
//! thread or for a task. What must happen while the program makes no call, such as accepting a
//! connection, is done by the thread of the [`Stack`].
//!
//! This crate is internal to rxe. `rxe-abi` gives it to C, and `rxe-verbs` to Rust.

mod bell;
mod datagram;
mod error;
mod memory;
mod outbox;
mod settings;
mod signal;
mod stack;
mod stream;

pub use bell::Bell;
pub use datagram::Datagram;
pub use error::{Error, Result};
pub use settings::Settings;
pub use signal::{Ready, Signal};
pub use stack::Stack;
pub use stream::{Endpoint, Listener, Stream};

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks a mutex even if a thread panicked while holding it, so that teardown still works.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
