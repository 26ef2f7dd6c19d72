//! Why a call was refused.

use std::io;

use rxe_core::Gid;
use rxe_core::limits::Limit;
use rxe_core::memory::Denied;
use rxe_core::qp::{ModifyError, QpKind};
use rxe_core::queue::{Overflow, SizeError};
use rxe_core::work::PostError;
use rxe_net::SettingsError;

/// Why a call was refused. Nothing has changed.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error(transparent)]
    Control(#[from] rxe_control::Error),
    #[error(transparent)]
    Settings(#[from] SettingsError),
    #[error(transparent)]
    Size(#[from] SizeError),
    #[error(transparent)]
    Limit(#[from] Limit),
    #[error(transparent)]
    Modify(#[from] ModifyError),
    #[error(transparent)]
    Post(#[from] PostError),
    #[error(transparent)]
    Overflow(#[from] Overflow),
    #[error(transparent)]
    Denied(#[from] Denied),

    #[error("the device has gone: its daemon has stopped, or it was removed")]
    DeviceLost,
    #[error("a process may have at most {limit} {what} on one device")]
    Exhausted { what: &'static str, limit: usize },
    #[error("there is no memory for {0}")]
    NoMemory(&'static str),
    #[error("the objects belong to different devices")]
    DifferentDevices,
    #[error("those queues do not suit {0} queue pairs")]
    Queues(QpKind),

    #[error("there is no GID at index {0}: `rxe status` lists them")]
    NoGid(usize),
    #[error("RoCE needs the peer's GID: pass -g 1 or its like to both ends")]
    NoDestination,
    #[error("GID {index} ({ours}) cannot reach {theirs}: pick a GID index of the same IP version")]
    AddressFamily { index: usize, ours: Gid, theirs: Gid },
    #[error("{0} is not a multicast address")]
    NotMulticast(Gid),
    #[error("only UD queue pairs can join a multicast group")]
    NotDatagram,
    #[error("the queue pair is not attached to {0}")]
    NotAttached(Gid),

    #[error("remote write and remote atomic access need local write access too")]
    NeedsLocalWrite,
    #[error("{length} bytes at {address:#x} run past the end of the address space")]
    Wraps { address: u64, length: u64 },
    #[error(
        "{length} bytes at {address:#x} are not all mapped {}",
        if *.writable { "and writable" } else { "and readable" }
    )]
    Unmapped { address: usize, length: usize, writable: bool },
    #[error("on-demand regions need process_vm_readv, which this system does not allow")]
    NoOnDemand,
    #[error("only on-demand regions can be prefetched")]
    NotOnDemand,
    #[error("a window is still bound to the region")]
    WindowBound,
    #[error("device memory is reached in whole 4-byte words, within its length")]
    DeviceMemoryRange,
    #[error("a region in device memory must be zero-based")]
    NotZeroBased,

    #[error("neither {0} nor a router to it answers on the link")]
    Absent(Gid),
    #[error("{0}")]
    Cm(&'static str),

    #[error("cannot {action}: {source}")]
    Io { action: &'static str, source: io::Error },
}

impl Error {
    /// The nearest `errno`.
    pub fn errno(&self) -> i32 {
        match self {
            Self::Control(error) => error.errno(),
            Self::Io { source, .. } => source.raw_os_error().unwrap_or(libc::EIO),
            Self::Size(SizeError::OutOfMemory(_))
            | Self::Post(PostError::Full(_))
            | Self::NoMemory(_)
            | Self::Exhausted { .. } => libc::ENOMEM,
            Self::Overflow(_) => libc::EOVERFLOW,
            Self::DeviceLost => libc::EIO,
            Self::Unmapped { .. } | Self::Denied(_) => libc::EFAULT,
            Self::NoOnDemand => libc::EOPNOTSUPP,
            Self::Absent(_) => libc::ETIMEDOUT,
            Self::WindowBound => libc::EBUSY,
            _ => libc::EINVAL,
        }
    }

    /// Refuses `what`, unless its many small parts can be allocated, and `bytes` besides.
    pub fn unless_room(bytes: usize, what: &'static str) -> Result<(), Self> {
        const SMALL_PARTS: usize = 16 << 10;
        if rxe_guest::has_room(SMALL_PARTS + bytes) { Ok(()) } else { Err(Self::NoMemory(what)) }
    }

    /// For `map_err`: says what was being attempted.
    pub(crate) fn io<E: Into<io::Error>>(action: &'static str) -> impl Fn(E) -> Self {
        move |source| Self::Io { action, source: source.into() }
    }
}
