//! What the engine reports other than by completions.

use crate::failure::{Failure, Refusal};
use crate::memory::Denied;
use crate::qp_state::State;

/// Something that happened to a queue or a queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// An armed completion queue got a completion.
    Completion,
    /// A completion queue overflowed.
    CqOverflow,
    /// A shared receive queue fell below its low-water mark.
    SrqLimit,
    /// A queue pair that is only ready to receive got its first request.
    Established,
    /// A draining send queue has finished the messages that it had begun.
    Drained,
    /// A failed queue pair will take nothing more from its shared receive queue.
    LastReceive,
    /// A queue pair failed, and could not say so in a completion.
    QpFatal,
    /// A queue pair failed on a request that was out of order or not allowed.
    QpRequestError,
    /// A queue pair failed on a request's key, rights, range or length.
    QpAccessError,
}

/// Hears about one queue or queue pair. It is called from inside the engine, so it must neither
/// block nor call back in.
pub trait Observer: Send + Sync {
    /// An event was raised.
    fn event(&self, event: Event);

    /// A completion queue that was being watched has got a completion.
    fn stirred(&self) {}

    /// A receive has left its queue, and no completion will name it: its queue pair was reset in
    /// the middle of a message, or its completion queue had no room.
    fn abandoned(&self, _id: u64) {}

    /// An unreliable WRITE has been dropped, because it was denied its memory.
    fn missed(&self, _why: Denied) {}

    /// A message has found no receive posted.
    fn starved(&self) {}

    /// The queue pair has entered an error state. This comes before the completions.
    fn failed(&self, _failure: &Failure, _state: State) {}
}

impl<F: Fn(Event) + Send + Sync> Observer for F {
    fn event(&self, event: Event) {
        self(event);
    }
}

impl Refusal {
    /// How it is reported when no receive has been claimed.
    pub(crate) fn event(self) -> Event {
        match self {
            Self::OpcodeSequence | Self::ReservedOpcode | Self::NotEnabled | Self::UnknownSrq => {
                Event::QpRequestError
            }
            _ => Event::QpAccessError,
        }
    }
}
