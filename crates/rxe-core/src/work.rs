//! Work requests, as applications post them.

use bitflags::bitflags;

use crate::completion::{CompletionKind, Notice};
use crate::link::Route;
use crate::memory::Bind;
pub use crate::memory::Sge;
use crate::qp_kind::QpKind;
use crate::qp_state::State;
use crate::{Qpn, Rkey, Srqn};

/// The length of the buffers together.
#[inline]
pub(crate) fn total_len(sges: &[Sge]) -> u64 {
    sges.iter().map(|sge| u64::from(sge.length)).sum()
}

/// A request for a send queue, apart from its buffers.
#[derive(Clone, Copy, Debug)]
pub struct SendRequest {
    /// The caller's name for it, which its completion repeats.
    pub id: u64,
    /// What to do.
    pub work: Work,
    /// How.
    pub flags: SendFlags,
    /// To whom.
    pub target: Target,
}

bitflags! {
    /// Options of a send request. The bits are those of `ibv_send_flags`.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct SendFlags: u8 {
        /// Wait until earlier READs and atomics have finished.
        const FENCE = 1;
        /// Report success too, not only failure.
        const SIGNALED = 1 << 1;
        /// Wake a receiver that waits for solicited completions.
        const SOLICITED = 1 << 2;
    }
}

/// A place in a peer's memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Remote {
    /// Its address.
    pub address: u64,
    /// The key that grants it.
    pub rkey: Rkey,
}

/// An operation, with its operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the variants describe their fields")]
pub enum Work {
    /// Deliver the buffers to the peer's next receive.
    Send(Notice),
    /// Copy the buffers to `remote`. Immediate data uses up one of the peer's receives.
    Write { remote: Remote, immediate: Option<u32> },
    /// Fill the buffers from `remote`.
    Read { remote: Remote },
    /// Replace the word at `remote` with `swap` if it equals `compare`, and fetch what it was.
    CompareSwap { remote: Remote, compare: u64, swap: u64 },
    /// Add to the word at `remote`, and fetch what it was.
    FetchAdd { remote: Remote, add: u64 },
    /// Store `value` at `remote` in one piece. Takes no buffers.
    AtomicWrite { remote: Remote, value: [u8; 8] },
    /// Wait until earlier writes to `length` bytes at `remote`, or to its whole region, are
    /// placed. `placement` has bit 0 for global visibility and bit 1 for persistence.
    Flush { remote: Remote, length: u32, whole_region: bool, placement: u8 },
    /// Bind a local window.
    Bind(Bind),
    /// Unbind a local window of type 2.
    Invalidate(Rkey),
}

impl Work {
    /// What the completion calls it.
    #[inline]
    pub fn kind(&self) -> CompletionKind {
        match self {
            Self::Send(_) => CompletionKind::Send,
            Self::Write { .. } => CompletionKind::Write,
            Self::Read { .. } => CompletionKind::Read,
            Self::CompareSwap { .. } => CompletionKind::CompareSwap,
            Self::FetchAdd { .. } => CompletionKind::FetchAdd,
            Self::AtomicWrite { .. } => CompletionKind::AtomicWrite,
            Self::Flush { .. } => CompletionKind::Flush,
            Self::Bind(_) => CompletionKind::Bind,
            Self::Invalidate(_) => CompletionKind::Invalidate,
        }
    }

    /// Whether it is a SEND or a WRITE: the work whose payload goes out, and that an ACK completes.
    #[inline]
    pub(crate) fn pushes(&self) -> bool {
        matches!(self, Self::Send(_) | Self::Write { .. })
    }

    /// Whether it puts nothing on the wire.
    #[inline]
    pub(crate) fn is_local(&self) -> bool {
        matches!(self, Self::Bind(_) | Self::Invalidate(_))
    }

    /// Whether only its own response can complete it.
    #[inline]
    pub(crate) fn fetches(&self) -> bool {
        !self.pushes() && !self.is_local()
    }
}

/// Whom a send request is for. Each kind of queue pair takes one of these.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Target {
    /// The connected peer.
    #[default]
    Connected,
    /// A shared receive queue at the connected XRC peer.
    Xrc(Srqn),
    /// Any datagram queue pair.
    Datagram {
        /// The way there.
        route: Route,
        /// Its number.
        qpn: Qpn,
        /// Its Q_Key. With the top bit set, the sender's own is used.
        qkey: u32,
    },
}

/// The local side of a send request.
#[derive(Clone, Copy, Debug)]
pub enum Buffers<'a> {
    /// Registered memory, which the engine uses until the request completes.
    Registered(&'a [Sge]),
    /// Bytes that are copied during the post.
    Inline(&'a [&'a [u8]]),
}

/// Why a work request was not queued.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum PostError {
    #[error("the queue is full: it holds {0} work requests")]
    Full(u32),
    #[error("work cannot be posted to this queue in state {0}")]
    State(State),
    #[error("{given} buffers are more than the {limit} that the queue was created for")]
    TooManySges { given: usize, limit: u32 },
    #[error("{given} inline bytes are more than the {limit} that the queue was created for")]
    TooMuchInline { given: u64, limit: u32 },
    #[error("only SEND and WRITE can be inline")]
    NotInline,
    #[error("a message of {0} bytes is longer than 2 GiB")]
    TooLong(u64),
    #[error("an atomic operation needs a buffer of 8 bytes, not {0}")]
    AtomicLength(u64),
    #[error("{qp} queue pairs do not offer this form of {work:?}")]
    NotOffered { work: CompletionKind, qp: QpKind },
    #[error("the request's destination does not suit {0} queue pairs")]
    Target(QpKind),
    #[error("the queue pair has no receive queue of its own")]
    NoReceiveQueue,
}
