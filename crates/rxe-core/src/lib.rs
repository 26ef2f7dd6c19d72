//! The RoCEv2 protocol, with no I/O and no clock.
//!
//! This crate is internal to rxe; applications use `rxe-verbs`.

pub mod cm;
pub mod counters;
pub mod icrc;
pub mod link;
pub mod wire;

mod envelope;
mod ids;
mod mtu;
mod psn;
mod time;

pub use ids::{Gid, Lkey, Qpn, Rkey, Slot, Srqn};
pub use mtu::Mtu;
pub use psn::{Order, Psn};
pub use time::Time;
