//! Why a call on a socket failed.

use std::io;
use std::sync::Arc;

use nix::errno::Errno;

/// The result of a call that can fail.
pub type Result<T = ()> = std::result::Result<T, Error>;

/// The `errno` that a kernel socket would give, and the cause where that does not say it.
#[derive(Clone, Debug)]
pub struct Error {
    errno: Errno,
    reason: Option<Arc<str>>,
}

impl Error {
    /// Nothing can be done until the socket's [`Signal`](crate::Signal) says so.
    pub const WOULD_BLOCK: Self = Self::plain(Errno::EAGAIN);
    /// The socket has been closed, by another thread.
    pub(crate) const CLOSED: Self = Self::plain(Errno::EBADF);

    pub(crate) const fn plain(errno: Errno) -> Self {
        Self { errno, reason: None }
    }

    pub(crate) fn new(errno: Errno, reason: impl ToString) -> Self {
        Self { errno, reason: Some(reason.to_string().into()) }
    }

    /// For a peer that has broken the rules. `deed` is what it did.
    pub(crate) fn protocol(deed: &str) -> Self {
        Self::new(Errno::EPROTO, format_args!("the peer does not speak rsockets: it {deed}"))
    }

    /// Its `errno`.
    pub fn errno(&self) -> i32 {
        self.errno as i32
    }

    /// Its cause, unless it is routine.
    pub fn reason(&self) -> Option<&str> {
        self.reason.as_deref()
    }

    /// Whether it is [`WOULD_BLOCK`](Self::WOULD_BLOCK).
    pub fn would_block(&self) -> bool {
        self.errno == Errno::EAGAIN && self.reason.is_none()
    }
}

impl From<rxe_runtime::Error> for Error {
    fn from(error: rxe_runtime::Error) -> Self {
        Self::new(Errno::from_raw(error.errno()), error)
    }
}

impl From<Errno> for Error {
    fn from(errno: Errno) -> Self {
        Self::plain(errno)
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::plain(error.raw_os_error().map_or(Errno::EIO, Errno::from_raw))
    }
}

impl From<Error> for io::Error {
    fn from(Error { errno, reason }: Error) -> Self {
        let plain = Self::from(errno);
        let kind = plain.kind();
        reason.map_or(plain, |reason| Self::new(kind, &*reason))
    }
}
