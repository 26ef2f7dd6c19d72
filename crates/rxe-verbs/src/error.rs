//! Errors, each of which names its cause.

use std::borrow::Cow;
use std::{fmt, io};

use nix::errno::Errno;
use rxe_core::failure::Failure;
use rxe_core::work;
use rxe_runtime as runtime;

use crate::{CompletionKind, Status};

/// The result of a call that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call or a work request failed. Its text names the cause; match on its [`ErrorKind`].
pub struct Error {
    kind: ErrorKind,
    cause: Cause,
}

/// What sort of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument is out of range, or does not suit the object or its state.
    InvalidInput,
    /// The work queue has no room until completions have been taken.
    QueueFull,
    /// Nothing came in the time allowed.
    TimedOut,
    /// A work request completed with this status.
    Failed(Status),
    /// The peer refused the connection, or nothing listens there.
    Refused,
    /// A completion queue overflowed.
    Overflow,
    /// There is no such daemon, device or interface.
    NotFound,
    /// The daemon does not admit this user, or is not trusted.
    PermissionDenied,
    /// A port or an object is in use.
    InUse,
    /// A limit has been reached, or memory has run out.
    Exhausted,
    /// This system does not allow it.
    Unsupported,
    /// The device was removed, or its daemon has stopped.
    DeviceLost,
    /// Something else, such as a failed system call.
    Other,
}

/// Those that a busy program meets take no allocation.
enum Cause {
    Text(Cow<'static, str>),
    Refusal(String, Vec<u8>),
    Runtime(runtime::Error),
    Work(CompletionKind, Status, Option<Failure>),
}

impl Error {
    /// What sort of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// What a peer that [refused](ErrorKind::Refused) a connection sent along, padded with zeros.
    pub fn refusal(&self) -> Option<&[u8]> {
        match &self.cause {
            Cause::Refusal(_, private_data) => Some(private_data),
            _ => None,
        }
    }

    pub(crate) fn refused(text: String, private_data: Vec<u8>) -> Self {
        Self { kind: ErrorKind::Refused, cause: Cause::Refusal(text, private_data) }
    }

    pub(crate) fn new(kind: ErrorKind, text: impl Into<Cow<'static, str>>) -> Self {
        Self { kind, cause: Cause::Text(text.into()) }
    }

    pub(crate) fn invalid(text: impl Into<Cow<'static, str>>) -> Self {
        Self::new(ErrorKind::InvalidInput, text)
    }

    pub(crate) fn work(kind: CompletionKind, status: Status, failure: Option<Failure>) -> Self {
        Self { kind: ErrorKind::Failed(status), cause: Cause::Work(kind, status, failure) }
    }

    /// Not `From`, which would make the internal crates' errors a part of this interface.
    pub(crate) fn runtime(error: impl Into<runtime::Error>) -> Self {
        let error = error.into();
        let kind = match (&error, Errno::from_raw(error.errno())) {
            (runtime::Error::Post(work::PostError::Full(_)), _) => ErrorKind::QueueFull,
            (runtime::Error::DeviceLost | runtime::Error::Control(rxe_control::Error::Gone), _) => {
                ErrorKind::DeviceLost
            }
            (_, Errno::EINVAL | Errno::EFAULT) => ErrorKind::InvalidInput,
            (_, Errno::ETIMEDOUT) => ErrorKind::TimedOut,
            (_, Errno::EOVERFLOW) => ErrorKind::Overflow,
            (_, Errno::ENODEV) => ErrorKind::NotFound,
            (_, Errno::EACCES) => ErrorKind::PermissionDenied,
            (_, Errno::EADDRINUSE | Errno::EBUSY) => ErrorKind::InUse,
            (_, Errno::ENOMEM | Errno::EMFILE) => ErrorKind::Exhausted,
            (_, Errno::EOPNOTSUPP) => ErrorKind::Unsupported,
            _ => ErrorKind::Other,
        };
        Self { kind, cause: Cause::Runtime(error) }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.cause {
            Cause::Text(text) => f.write_str(text),
            Cause::Refusal(text, _) => f.write_str(text),
            Cause::Runtime(error) => error.fmt(f),
            Cause::Work(kind, status, None) => write!(f, "{kind:?} failed: {status}"),
            Cause::Work(kind, Status::Flushed, Some(failure)) => {
                write!(f, "{kind:?} was flushed, because its queue pair had failed: {failure}")
            }
            Cause::Work(kind, _, Some(failure)) => write!(f, "{kind:?} failed: {failure}"),
        }
    }
}

/// This is what a `main` that returns an error prints, so it says the cause in words.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self} ({:?})", self.kind)
    }
}

impl std::error::Error for Error {}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match error.kind {
            ErrorKind::InvalidInput => io::ErrorKind::InvalidInput,
            ErrorKind::TimedOut => io::ErrorKind::TimedOut,
            ErrorKind::Refused => io::ErrorKind::ConnectionRefused,
            ErrorKind::NotFound => io::ErrorKind::NotFound,
            ErrorKind::PermissionDenied => io::ErrorKind::PermissionDenied,
            ErrorKind::InUse => io::ErrorKind::AddrInUse,
            ErrorKind::Unsupported => io::ErrorKind::Unsupported,
            _ => io::ErrorKind::Other,
        };
        Self::new(kind, error)
    }
}
