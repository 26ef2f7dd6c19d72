//! The lock-free queues between an application's threads and the engine.
//!
//! A thread may stop anywhere in them, and the others neither wait for it nor see less for it.

mod channel;
mod completion;
mod doorbell;
mod growable;
mod packed;
mod purge;
mod receive;
mod ring;

pub use crate::completion::Overflow;
pub use channel::{Entry, Reader, Writer, channel};
pub use completion::{Arm, CompletionQueue};
pub use doorbell::Doorbell;
pub use receive::ReceiveQueue;
pub use ring::Full;

pub(crate) use receive::{Receive, Unfit};

use crate::limits::Limit;

/// Why a queue could not be created or resized.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SizeError {
    /// A size is out of range.
    #[error(transparent)]
    Limit(#[from] Limit),
    /// The queue holds more entries than the new size allows.
    #[error("the queue holds {0} entries, more than its new size")]
    Occupied(u32),
    /// The memory for it is not to be had.
    #[error("there is no memory for a queue of {0} entries")]
    OutOfMemory(u32),
}
