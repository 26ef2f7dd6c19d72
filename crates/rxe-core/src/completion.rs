//! The report of a finished work request.

use std::fmt;

use zerocopy::{IntoBytes, TryFromBytes};

use crate::{Qpn, Rkey, Time};

/// A finished work request. If it failed, only `id`, `status`, `kind` and `qpn` mean anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Completion {
    /// The caller's name for the request.
    pub id: u64,
    /// How it ended.
    pub status: Status,
    /// What it was.
    pub kind: CompletionKind,
    /// The queue pair that ran it.
    pub qpn: Qpn,
    /// The length of the message, with the 40-byte header area for a datagram.
    pub byte_len: u32,
    /// What a received message carried besides its payload.
    pub notice: Notice,
    /// The sender of a received datagram.
    pub sender: Option<Sender>,
    /// When the engine finished it.
    pub time: Time,
}

impl Completion {
    /// A completion with nothing but what a failed one has.
    #[inline]
    pub fn new(id: u64, status: Status, kind: CompletionKind, qpn: Qpn, time: Time) -> Self {
        Self { id, status, kind, qpn, byte_len: 0, notice: Notice::None, sender: None, time }
    }
}

/// What a SEND or WRITE carries besides its payload.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Notice {
    /// Nothing.
    #[default]
    None,
    /// Four bytes for the receiver's completion, read as a big-endian number.
    Immediate(u32),
    /// A window of the receiver's to invalidate. Only a reliable SEND can carry this.
    Invalidate(Rkey),
}

/// Where a datagram came from. Its address is in the header area of the receive buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sender {
    /// The sending queue pair.
    pub qpn: Qpn,
    /// Whether the header is IPv4's, which fills the last 20 bytes of the area.
    pub ipv4: bool,
}

/// What kind of work finished. The numbers are those of `ibv_wc_opcode`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoBytes, TryFromBytes)]
#[repr(u8)]
#[non_exhaustive]
pub enum CompletionKind {
    /// A SEND.
    Send = 0,
    /// A WRITE.
    Write = 1,
    /// A READ.
    Read = 2,
    /// A compare-and-swap.
    CompareSwap = 3,
    /// A fetch-and-add.
    FetchAdd = 4,
    /// The binding of a window.
    Bind = 5,
    /// The local invalidation of a window.
    Invalidate = 6,
    /// A FLUSH.
    Flush = 8,
    /// An ATOMIC_WRITE.
    AtomicWrite = 9,
    /// A receive that a SEND filled.
    Receive = 128,
    /// A receive that a WRITE with immediate data used up, leaving its buffers untouched.
    WriteReceived = 129,
}

impl CompletionKind {
    /// Whether the work came from a receive queue.
    pub fn is_receive(self) -> bool {
        matches!(self, Self::Receive | Self::WriteReceived)
    }
}

/// How a work request ended. The numbers are those of `ibv_wc_status`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoBytes, TryFromBytes)]
#[repr(u8)]
#[non_exhaustive]
pub enum Status {
    /// It was done.
    Success = 0,
    /// The message did not fit its buffer or its path.
    LocalLength = 1,
    /// One of its buffers has a wrong key, rights or range.
    LocalProtection = 4,
    /// It was not done, because the queue pair is in an error state.
    Flushed = 5,
    /// A window could not be bound or invalidated.
    WindowBind = 6,
    /// The peer's response did not fit the request.
    BadResponse = 7,
    /// The peer's WRITE with immediate data had a wrong key, rights or range.
    LocalAccess = 8,
    /// The request was too long, misaligned, out of order or not allowed.
    RemoteInvalidRequest = 9,
    /// The remote key, rights or range were wrong.
    RemoteAccess = 10,
    /// The peer's receive buffer was faulty.
    RemoteOperation = 11,
    /// The peer did not answer.
    RetryExceeded = 12,
    /// The peer had no receive posted.
    RnrRetryExceeded = 13,
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Success => "success",
            Self::LocalLength => "the message does not fit its buffer or its path",
            Self::LocalProtection => "a local buffer's key, rights or range are wrong",
            Self::Flushed => "flushed, because the queue pair is in an error state",
            Self::WindowBind => "a window could not be bound or invalidated",
            Self::BadResponse => "the peer's response does not fit the request",
            Self::LocalAccess => "the peer's key, rights or range are wrong",
            Self::RemoteInvalidRequest => "the responder found the request invalid",
            Self::RemoteAccess => "the remote key, rights or range are wrong",
            Self::RemoteOperation => "the peer's receive buffer is faulty",
            Self::RetryExceeded => "the peer did not answer",
            Self::RnrRetryExceeded => "the peer had no receive posted",
        })
    }
}

/// A completion found no room. The queue takes no more, though what it holds can still be polled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the completion queue overflowed: poll it more often, or make it larger")]
pub struct Overflow;
