//! Why a queue pair fails, and how each reason is reported.

use crate::Gid;
use crate::completion::{Overflow, Status};
use crate::counters::Counter;
use crate::link::SendError;
use crate::memory::{BindError, Denied};
use crate::wire::Nak;

/// Why a queue pair entered an error state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// A work request's own buffer could not be used.
    #[error("a local buffer cannot be used: {0}")]
    LocalBuffer(Denied),
    /// A datagram does not fit one packet.
    #[error("a datagram of {length} bytes exceeds the port's MTU of {mtu}")]
    DatagramTooLong {
        /// Its length.
        length: u32,
        /// The most that fits.
        mtu: u32,
    },
    /// The network does not carry packets of the path MTU.
    #[error("packets are too long for the path to {0}: use a smaller path MTU")]
    PathMtu(Gid),
    /// A window could not be bound or invalidated.
    #[error("{0}")]
    Window(BindError),
    /// The peer answered with the wrong kind of response.
    #[error("the peer's response does not fit the request")]
    BadResponse,
    /// The peer answered a READ with the wrong amount of data.
    #[error("the peer's READ response has the wrong length: both ends need the same path MTU")]
    ResponseLength,
    /// The peer did not answer.
    #[error("no reply from {peer} after {tries} tries")]
    NoReply {
        /// Its address.
        peer: Gid,
        /// How often the request was sent and timed out.
        tries: u8,
    },
    /// No answer came, because this machine did not send the request.
    #[error("this machine could not send to {peer}: {cause}")]
    Unsent {
        /// The peer's address.
        peer: Gid,
        /// What stood in the way.
        cause: SendError,
    },
    /// The peer kept answering that it was not ready.
    #[error("{peer} had no receive posted after {tries} tries")]
    NotReady {
        /// Its address.
        peer: Gid,
        /// How often the request was refused.
        tries: u8,
    },
    /// The peer refused a request.
    #[error("the peer refused a request: {}", match .0 {
        Nak::RemoteAccess => "its remote key, rights or range are wrong",
        Nak::RemoteOperation => "the peer's receive buffer is faulty",
        _ => "it is too long, misaligned, or not allowed by the peer's queue pair",
    })]
    Nak(Nak),
    /// This end refused a request.
    #[error("refused a request from the peer: {0}")]
    Refused(Refusal),
    /// A completion could not be reported.
    #[error(transparent)]
    Overflow(#[from] Overflow),
    /// A test asked for it.
    #[error("`rxe fail` asked for it")]
    Ordered,
}

impl Failure {
    /// The status of the work request that is to blame.
    pub fn status(&self) -> Status {
        match self {
            Self::LocalBuffer(_) => Status::LocalProtection,
            Self::DatagramTooLong { .. } | Self::PathMtu(_) | Self::ResponseLength => {
                Status::LocalLength
            }
            Self::Window(_) => Status::WindowBind,
            Self::BadResponse => Status::BadResponse,
            Self::NoReply { .. } | Self::Unsent { .. } => Status::RetryExceeded,
            Self::NotReady { .. } => Status::RnrRetryExceeded,
            Self::Nak(Nak::RemoteAccess) => Status::RemoteAccess,
            Self::Nak(Nak::RemoteOperation) => Status::RemoteOperation,
            Self::Nak(_) => Status::RemoteInvalidRequest,
            Self::Refused(Refusal::Access(_)) => Status::LocalAccess,
            Self::Refused(Refusal::TooLong) => Status::LocalLength,
            Self::Refused(Refusal::ReceiveBuffer(_)) => Status::LocalProtection,
            Self::Refused(Refusal::Invalidate(_)) => Status::WindowBind,
            Self::Refused(_) => Status::RemoteInvalidRequest,
            Self::Overflow(_) | Self::Ordered => Status::Flushed,
        }
    }
}

/// Why a responder did not execute a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// A Middle or Last packet without a First, or a new message inside another.
    #[error("its packets are not First, Middle, Last in order")]
    OpcodeSequence,
    /// The opcode is not in use.
    #[error("its opcode is reserved")]
    ReservedOpcode,
    /// The queue pair's access flags do not allow the operation.
    #[error("the queue pair's access flags do not allow it")]
    NotEnabled,
    /// An XRC request names no shared receive queue of the queue pair's domain.
    #[error("it names no shared receive queue in this XRC domain")]
    UnknownSrq,
    /// More READs and atomics are outstanding than was agreed.
    #[error("more READs and atomics are outstanding than max_dest_rd_atomic allows")]
    ReadDepth,
    /// An atomic's address is not a multiple of eight.
    #[error("an atomic's address must be a multiple of 8")]
    Misaligned,
    /// The payload does not fit the opcode, the RETH or the path MTU.
    #[error("its payload disagrees with its headers: both ends need the same path MTU")]
    Length,
    /// A SEND does not fit the receive.
    #[error("the message is longer than the receive buffer")]
    TooLong,
    /// The remote key does not grant the access.
    #[error("{0}")]
    Access(Denied),
    /// The receive's own buffer could not be used.
    #[error("the receive buffer cannot be used: {0}")]
    ReceiveBuffer(Denied),
    /// The key that a SEND asked to invalidate cannot be.
    #[error("{0}")]
    Invalidate(BindError),
}

impl Refusal {
    /// What a reliable requester is told. A failed invalidation comes after its message has been
    /// executed, and is not its business.
    pub(crate) fn nak(self) -> Option<Nak> {
        match self {
            Self::Invalidate(_) => None,
            Self::Access(_) => Some(Nak::RemoteAccess),
            Self::ReceiveBuffer(_) => Some(Nak::RemoteOperation),
            _ => Some(Nak::InvalidRequest),
        }
    }

    pub(crate) fn counter(self) -> Counter {
        match self.nak() {
            Some(Nak::RemoteOperation) => Counter::OperationErrors,
            Some(Nak::InvalidRequest) => Counter::InvalidRequests,
            _ => Counter::AccessErrors,
        }
    }

    /// Whether the receive that the message claimed is at fault, which no service forgives.
    pub(crate) fn fails_receive(self) -> bool {
        matches!(self, Self::TooLong | Self::ReceiveBuffer(_) | Self::Invalidate(_))
    }
}
