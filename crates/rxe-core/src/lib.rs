//! The RoCEv2 protocol, with no I/O and no clock.
//!
//! A packet moves one way through this crate: [`icrc`] checks it, [`wire`] parses it, its
//! [`shard`] finds its [`qp`], whose responder or completer places it in [`memory`] and reports to
//! a [`queue`]. The requester turns [`work`] into packets for a [`link`].
//!
//! This crate is internal to rxe; applications use `rxe-verbs`.

pub mod cm;
pub mod completion;
pub mod counters;
pub mod driving;
pub mod echoes;
pub mod event;
pub mod failure;
pub mod icrc;
pub mod limits;
pub mod link;
pub mod memory;
pub mod path;
pub mod qp;
pub mod queue;
pub mod shard;
pub mod wire;
pub mod work;

mod batch;
mod envelope;
mod frame;
mod ids;
mod mtu;
mod numbers;
mod psn;
mod qp_kind;
mod qp_state;
mod reorder;
mod route;
mod sequel;
mod sync;
mod time;
mod timer;

pub use ids::{Gid, Lkey, Qpn, Rkey, Slot, Srqn};
pub use mtu::Mtu;
pub use psn::{Order, Psn};
pub use time::Time;
