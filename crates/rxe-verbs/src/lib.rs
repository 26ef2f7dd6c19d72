//! Safe RDMA verbs over RoCEv2, on any Linux machine, with no adapter, kernel module or root.
//!
//! Open a [`Device`], make a [`Pd`] and a [`Cq`], connect a [`Qp`], post a [`Request`], and wait
//! for its [`Completion`]:
//!
//! ```
#![doc = include_str!("../examples/hello.rs")]
//! ```
//!
//! # Memory
//!
//! | Type | Who may touch it | How the program reaches it |
//! |---|---|---|
//! | [`Buffer`] | Its owner. It moves into a request, and comes back with the completion | As a slice |
//! | [`SharedRegion`] | Peers with its key, at any time | By copies and atomics |
//! | [`Region`] | The same, for memory that the program provides | `unsafe` |
//!
//! # Objects
//!
//! Every object is [`Send`] and [`Sync`], and keeps alive what it depends on, so objects can be
//! dropped in any order. Peers are served by a background thread while the program does nothing.

pub mod cm;
pub mod net;

mod address;
#[cfg(feature = "tokio")]
mod asynchronous;
mod channel;
mod completion;
mod cq;
mod device;
mod error;
mod event;
mod ledger;
mod memory;
mod open;
mod pd;
mod post_error;
mod posting;
mod qp;
mod request;
mod sleeper;
mod sources;
mod srq;

pub use address::{AddressHandle, RouteOptions};
pub use channel::CompletionChannel;
pub use completion::{Completion, Sender};
pub use cq::Cq;
pub use device::{Device, DeviceInfo, ThreadDomain};
pub use error::{Error, ErrorKind, Result};
pub use event::{Event, ObjectId};
pub use memory::{
    Access, Buffer, Buffers, DeviceMemory, Region, Remote, SharedRegion, Span, Window,
};
pub use open::DeviceOptions;
pub use pd::Pd;
pub use post_error::PostError;
pub use qp::{ConnectOptions, Endpoint, Qp, QpBuilder};
pub use request::{Local, Request};
pub use rxe_core::completion::{CompletionKind, Status};
pub use rxe_core::memory::WindowKind;
pub use rxe_core::qp::{QpKind, State};
pub use rxe_core::queue::Arm;
pub use rxe_core::{Gid, Mtu, Psn, Qpn, Rkey, Srqn};
pub use srq::{Srq, XrcDomain};

use std::sync::{Mutex, MutexGuard, PoisonError};

#[cfg(doctest)]
#[doc = include_str!("../../../docs/rust-api.md")]
struct TheManualsExamplesCompile;

/// Locks a mutex even if a thread panicked while holding it, so that teardown still works.
#[inline]
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Implements `Debug` for a handle, from the methods named.
macro_rules! debug_with {
    ($type:ident $(: $($method:ident),+)?) => {
        impl std::fmt::Debug for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($type))
                    $($(.field(stringify!($method), &self.$method()))+)?
                    .finish_non_exhaustive()
            }
        }
    };
}
use debug_with;
