//! Has a thread that waits for a completion event run the protocol, with no change to what its
//! call does: the same results, time limits, interruptions and cancellation.

pub mod attend;
mod channel;
mod event_loop;
pub mod signals;

pub use channel::for_news;
pub use event_loop::join_event_loops;
