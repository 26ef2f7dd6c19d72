//! Limits on the objects that cost nothing but memory, so that a leak ends in an error
//! before it has taken all of that.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::Error;

/// The most domains, completion queues, shared receive queues or address handles that a process
/// has on one device. Each kind is counted by itself.
pub const MAX_OBJECTS: usize = 1 << 18;

/// How many objects of each kind a device has.
#[derive(Default)]
pub(crate) struct Quotas {
    pub(crate) domains: Quota,
    pub(crate) cqs: Quota,
    pub(crate) srqs: Quota,
    pub(crate) address_handles: Quota,
}

#[derive(Default)]
pub(crate) struct Quota(Arc<AtomicUsize>);

impl Quota {
    pub(crate) fn take(&self, what: &'static str) -> Result<Permit, Error> {
        Error::unless_room(0, what)?;
        self.0
            .fetch_update(Relaxed, Relaxed, |taken| (taken < MAX_OBJECTS).then_some(taken + 1))
            .map(|_| Permit(Arc::clone(&self.0)))
            .map_err(|_| Error::Exhausted { what, limit: MAX_OBJECTS })
    }
}

/// Counts as one object until it is dropped.
pub struct Permit(Arc<AtomicUsize>);

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}
