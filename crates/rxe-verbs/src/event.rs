//! What happens apart from completions, and waiting for it.

use std::os::fd::BorrowedFd;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use rxe_core::Time;
use rxe_core::event::Event as Raised;
use rxe_runtime::{AsyncEvent, now};

use crate::{Error, ErrorKind, Result};

/// Names an object in events. No two objects of a process ever have the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ObjectId(pub(crate) u64);

impl ObjectId {
    pub(crate) fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

/// Something that happened to a device or one of its objects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// The link has come up.
    PortActive,
    /// The link has gone down.
    PortError,
    /// The GID table has changed.
    GidChange,
    /// The device has gone, and all its queue pairs have been flushed.
    DeviceFatal,
    /// This completion queue overflowed.
    CqOverflow(ObjectId),
    /// This shared receive queue fell below its [limit](crate::Srq::set_limit).
    SrqLimit(ObjectId),
    /// This queue pair got its first request before it was ready to send.
    Established(ObjectId),
    /// This queue pair has finished [draining](crate::Qp::drain).
    Drained(ObjectId),
    /// This failed queue pair will take nothing more from its shared receive queue.
    LastReceive(ObjectId),
    /// This queue pair failed with no work request to blame. [`Qp::check`](crate::Qp::check) says
    /// why.
    QpFailed(ObjectId),
}

impl Event {
    pub(crate) fn new(event: AsyncEvent) -> Option<Self> {
        Some(match event {
            AsyncEvent::PortActive => Self::PortActive,
            AsyncEvent::PortError => Self::PortError,
            AsyncEvent::GidChange => Self::GidChange,
            AsyncEvent::DeviceFatal => Self::DeviceFatal,
            AsyncEvent::Object { token, event } => {
                let about = match event {
                    Raised::Completion => return None,
                    Raised::CqOverflow => Self::CqOverflow,
                    Raised::SrqLimit => Self::SrqLimit,
                    Raised::Established => Self::Established,
                    Raised::Drained => Self::Drained,
                    Raised::LastReceive => Self::LastReceive,
                    Raised::QpFatal | Raised::QpRequestError | Raised::QpAccessError => {
                        Self::QpFailed
                    }
                };
                about(ObjectId(token))
            }
        })
    }
}

/// When a wait ends, if ever.
#[derive(Clone, Copy)]
pub(crate) struct Deadline(pub(crate) Time);

impl Deadline {
    pub(crate) fn after(timeout: Option<Duration>) -> Self {
        Self(timeout.map_or(Time::NEVER, |timeout| now() + timeout))
    }

    /// Repeats `attempt` until it has something, with a `sleep` in between.
    pub(crate) fn repeat<T>(
        self,
        mut attempt: impl FnMut() -> Result<Option<T>>,
        mut sleep: impl FnMut() -> Result<()>,
    ) -> Result<T> {
        loop {
            // Read first, so that a thread that was stopped for long still has one more look.
            let late = now() >= self.0;
            if let Some(found) = attempt()? {
                return Ok(found);
            }
            if late {
                return Err(Error::new(ErrorKind::TimedOut, "nothing came in the time allowed"));
            }
            sleep()?;
        }
    }

    /// Sleeps until `fd` is readable, or not as long.
    pub(crate) fn sleep_on(self, fd: BorrowedFd<'_>) -> Result<()> {
        // A day fits every `time_t`.
        let nap = (self.0 != Time::NEVER)
            .then(|| (self.0 - now()).min(Duration::from_secs(86_400)).into());
        match ppoll(&mut [PollFd::new(fd, PollFlags::POLLIN)], nap, None) {
            Ok(_) | Err(Errno::EINTR) => Ok(()),
            Err(errno) => Err(Error::new(ErrorKind::Other, format!("cannot wait: {errno}"))),
        }
    }
}

/// Repeats `attempt` until it has something, and sleeps in between until `fd` is readable.
pub(crate) fn wait<T>(
    fd: BorrowedFd<'_>,
    deadline: Deadline,
    attempt: impl FnMut() -> Result<Option<T>>,
) -> Result<T> {
    deadline.repeat(attempt, || deadline.sleep_on(fd))
}
