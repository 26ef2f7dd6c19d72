//! Which process of a line of forks an object belongs to.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use crate::Error;

/// Each forked child adds one.
pub(crate) static FORKS: AtomicU32 = AtomicU32::new(0);

/// Tells the process that made an object from one that inherited it, with no system call.
#[derive(Clone, Copy)]
pub(crate) struct Birth(u32);

impl Birth {
    pub(crate) fn now() -> Self {
        Self(FORKS.load(Relaxed))
    }

    #[inline]
    pub(crate) fn check(self) -> Result<(), Error> {
        if self.0 == FORKS.load(Relaxed) { Ok(()) } else { Err(rxe_control::Error::Forked.into()) }
    }
}
