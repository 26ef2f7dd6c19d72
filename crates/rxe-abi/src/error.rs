//! Why a call failed: an `errno` for the program and, usually, a reason for the person.

use std::borrow::Cow;
use std::ffi::c_int;
use std::io;

use rxe_core::work::PostError;

pub type Result<T = ()> = std::result::Result<T, Error>;

#[derive(Debug)]
pub struct Error {
    pub errno: c_int,
    /// Printed on stderr. Absent where failure is routine: a full queue, a probe for a feature.
    pub reason: Option<Cow<'static, str>>,
}

impl Error {
    /// A feature that rxe does not offer. Programs probe for these, so it is quiet.
    pub const NOT_OFFERED: Self = Self::quiet(libc::EOPNOTSUPP);

    /// What a panic becomes.
    pub const BUG: Self = Self {
        errno: libc::EIO,
        reason: Some(Cow::Borrowed("failed on a bug in rxe; please report it")),
    };

    pub fn new(errno: c_int, reason: impl Into<Cow<'static, str>>) -> Self {
        Self { errno, reason: Some(reason.into()) }
    }

    pub fn invalid(reason: impl Into<Cow<'static, str>>) -> Self {
        Self::new(libc::EINVAL, reason)
    }

    pub const fn quiet(errno: c_int) -> Self {
        Self { errno, reason: None }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match error.raw_os_error() {
            Some(errno @ (libc::EAGAIN | libc::EINTR)) => Self::quiet(errno),
            errno => Self::new(errno.unwrap_or(libc::EIO), error.to_string()),
        }
    }
}

impl From<rxe_runtime::Error> for Error {
    #[cold]
    fn from(error: rxe_runtime::Error) -> Self {
        match error {
            rxe_runtime::Error::Post(PostError::Full(_)) => Self::quiet(error.errno()),
            _ => Self::new(error.errno(), error.to_string()),
        }
    }
}

impl From<rxe_control::Error> for Error {
    fn from(error: rxe_control::Error) -> Self {
        Self::new(error.errno(), error.to_string())
    }
}

/// Refuses a null pointer argument. `what` is the parameter's name in the man page.
pub fn required<T>(argument: Option<T>, what: &str) -> Result<T> {
    argument.ok_or_else(|| Error::invalid(format!("{what} is null")))
}

/// Refuses bits of a flags argument or `comp_mask` that stand for features rxe does not offer.
pub fn offered(flags: impl Into<u64>, known: impl Into<u64>) -> Result {
    if flags.into() & !known.into() == 0 { Ok(()) } else { Err(Error::NOT_OFFERED) }
}
