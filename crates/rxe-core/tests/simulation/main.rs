//! The engine in a deterministic simulator.
//!
//! `rig` is the simulator, `model` checks random work in it, and `arbitrary` feeds it random
//! bytes. The other modules are tests.

mod arbitrary;
mod model;
mod rig;

mod allocation;
mod congestion;
mod datagrams;
mod extension;
mod isolation;
mod kernel_habits;
mod keys;
mod lengths;
mod lifecycle;
mod malformed;
mod not_ready;
mod notices;
mod paths;
mod queues;
mod refusals;
mod requests;
mod resending;
mod rings;
mod seeds;
mod sequels;
mod states;
mod streams;

/// What nearly every scripted test needs.
mod prelude {
    pub use std::time::Duration;

    pub use rxe_core::completion::Notice;
    pub use rxe_core::completion::Status::{self, *};
    pub use rxe_core::counters::Counter;
    pub use rxe_core::event::Event;
    pub use rxe_core::memory::Access;
    pub use rxe_core::qp::{Attributes, Changes, QpKind, State};
    pub use rxe_core::wire::{Headers, Operation, Reth};
    pub use rxe_core::work::{Buffers, PostError, Remote, SendFlags, SendRequest, Sge, Work};
    pub use rxe_core::{Mtu, Rkey};

    pub use crate::rig::codes::*;
    pub use crate::rig::*;

    pub const SEND: Work = Work::Send(Notice::None);

    pub fn write(remote: Remote) -> Work {
        Work::Write { remote, immediate: None }
    }

    pub fn read(remote: Remote) -> Work {
        Work::Read { remote }
    }

    pub fn increment(remote: Remote) -> Work {
        Work::FetchAdd { remote, add: 1 }
    }

    pub fn is_request(headers: &Headers) -> bool {
        !headers.opcode.operation().is_response()
    }

    /// Requests `0..count`, all of which ended with `status`.
    pub fn all(count: u64, status: Status) -> Vec<(u64, Status)> {
        (0..count).map(|id| (id, status)).collect()
    }
}
