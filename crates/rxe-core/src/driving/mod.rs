//! The rules of who drives a shard, what may wait, and whom to wake.
//!
//! Three kinds of thread run the protocol: one that polls, one that waits for a completion event,
//! and the shard's background thread, its steward. Like the rest of this crate, the rules for them
//! do no I/O and are told the time. `rxe-runtime` carries them out.
//!
//! | Type | Belongs to | Decides |
//! |---|---|---|
//! | [`Handover`] | A shard | Who must wake the steward. This alone keeps a promise |
//! | [`Presence`] | A shard | What the application is doing there, and so whether a post may wait |
//! | [`Vigil`] | A shard | Whether a pass reads the socket, or only the rings |
//! | [`Steward`] | Its background thread | What to do, and then what to wait for |
//! | [`Thrift`] | Its background thread | Whether to spin through the lulls of a stream |
//! | [`Courtesy`] | A thread that polls | When to let others have the CPU |
//! | [`Spinner`] | A thread that waits | Whether to spin before it sleeps |
//! | [`Placement`] | A device | Which shard a queue pair goes on |
//!
//! All but the first are guesses about speed. A wrong one delays work until the next [`TICK`].

mod courtesy;
mod handover;
mod placement;
mod presence;
mod spinner;
mod steward;
#[cfg(test)]
mod tests;
mod thrift;
mod vigil;

use std::time::Duration;

pub use courtesy::{Courtesy, Look, NAP, Way};
pub use handover::{Handover, Watch};
pub use placement::{Placement, Tenancy, Threads};
pub use presence::{Post, Presence, Seat, Stance};
pub use spinner::Spinner;
pub use steward::{Pass, Rest, Shift, Steward};
pub use thrift::{Lull, Thrift};
pub use vigil::Vigil;

/// How often the steward looks in, unless it is asleep. It bounds how long a post, an ACK or
/// a packet can wait for an application that has walked away.
pub const TICK: Duration = Duration::from_millis(1);
/// After this long with nothing to do, the application's threads leave a shard to its steward.
pub const IDLE: Duration = Duration::from_millis(10);
/// The longest that a thread which could sleep waits for a packet without sleeping.
pub const SPIN: Duration = Duration::from_micros(50);
