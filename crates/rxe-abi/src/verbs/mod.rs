//! `libibverbs`: one file for each kind of object.
//!
//! Each object has the structure that C sees in `c`, the runtime's object in `inner`, and then
//! what it depends on. Fields drop in that order.

mod ah;
mod batch;
mod buffer;
mod channel;
mod context;
mod cq;
mod cq_events;
mod cq_ex;
mod critical;
mod device;
mod dm;
mod events;
mod gid;
mod gid_index;
mod lending_lock;
mod mr;
mod mw;
mod names;
mod open;
mod pd;
mod post;
mod qp;
mod qp_attributes;
mod qp_creation;
mod qp_ex;
mod query;
mod rate;
mod srq;
mod system;
mod wall_clock;
mod watched;
mod xrcd;

pub use channel::{CompChannel, ibv_create_comp_channel, ibv_destroy_comp_channel};
pub use context::Context;
pub use cq::{Cq, ibv_create_cq, ibv_destroy_cq};
pub use device::{devices, engine};
pub use mr::Mr;
pub use open::open_context;
pub use pd::{Pd, ibv_alloc_pd};
pub use qp::{Qp, ibv_destroy_qp, qp_kind};
pub use qp_creation::create_qp_ex;
pub use query::{device_attributes, port_attributes};
pub use srq::{create_srq_ex, ibv_destroy_srq};
pub use xrcd::Xrcd;

use std::ffi::c_char;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// A device has one port.
pub const PORT: u8 = 1;

/// Locks a mutex even if a thread panicked while holding it, so that teardown still works.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// `text` as a C array, cut short if need be.
fn c_string<const N: usize>(text: &str) -> [c_char; N] {
    let mut array = [0; N];
    array[..N - 1].iter_mut().zip(text.bytes()).for_each(|(to, byte)| *to = byte as c_char);
    array
}
