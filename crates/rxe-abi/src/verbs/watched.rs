//! The rule that an object outlives the events that name it.

use std::ops::Deref;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use super::{Context, lock};
use crate::error::Result;
use crate::handle::{Handle, Part};

/// One of the runtime's objects, and a count of the events that the program holds for it.
///
/// The object's token is the address of the ledger, which is dropped after it.
pub struct Watched<T> {
    object: T,
    ledger: Arc<Ledger>,
}

#[derive(Default)]
struct Ledger {
    state: Mutex<Account>,
    settled: Condvar,
}

#[derive(Default)]
struct Account {
    /// The address of the handle that events name.
    handle: Option<usize>,
    /// Whether the program has begun to destroy that.
    retired: bool,
    unacknowledged: u32,
}

impl<T> Watched<T> {
    pub(super) fn new(
        create: impl FnOnce(u64) -> std::result::Result<T, rxe_runtime::Error>,
    ) -> Result<Self> {
        let ledger = Arc::<Ledger>::default();
        Ok(Self { object: create(Arc::as_ptr(&ledger).expose_provenance() as u64)?, ledger })
    }

    /// What names the object in events, and to `rxe-check`.
    #[inline]
    pub fn token(&self) -> u64 {
        Arc::as_ptr(&self.ledger).addr() as u64
    }

    /// Has events name `handle` from now on.
    pub(super) fn announce<H>(&self, handle: Handle<H>) {
        lock(&self.ledger.state).handle = Some(handle.address());
    }

    /// Programs may acknowledge more events than they got. `show` runs under the lock.
    pub(super) fn acknowledge(&self, count: u32, show: impl FnOnce()) {
        let mut account = lock(&self.ledger.state);
        show();
        account.unacknowledged = account.unacknowledged.saturating_sub(count);
        if account.retired {
            self.ledger.settled.notify_all();
        }
    }

    /// Delivers no more events for `handle`, and says whether those delivered have been
    /// acknowledged within `patience`.
    pub(super) fn retire<H: Part>(
        &self,
        handle: Handle<H>,
        context: &Context,
        patience: Duration,
    ) -> Result<bool> {
        handle.ensure_unused()?;
        // The thread that would acknowledge them stayed with the parent.
        if context.inner.check_process().is_err() {
            return Ok(true);
        }
        let mut account = lock(&self.ledger.state);
        if account.handle != Some(handle.address()) {
            return Ok(true);
        }
        account.retired = true;
        let owed = |account: &mut Account| account.unacknowledged > 0;
        let waited = self.ledger.settled.wait_timeout_while(account, patience, owed);
        let (mut account, timeout) = waited.unwrap_or_else(PoisonError::into_inner);
        Ok(account.handle.take_if(|_| !timeout.timed_out()).is_some())
    }
}

/// Acknowledges events of an object, and counts them in its public field too.
macro_rules! acknowledge {
    ($object:expr, $($field:ident).+, $count:expr) => {{
        let (object, count) = ($object, $count);
        object.inner.acknowledge(count, || {
            let total = $crate::handle::field!(object.c => $($field).+).wrapping_add(count);
            $crate::handle::field!(object.c => $($field).+ = total);
        })
    }};
}
pub(super) use acknowledge;

impl<T> Deref for Watched<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.object
    }
}

/// The handle for an event that is being delivered, unless the program is done with it.
///
/// # Safety
///
/// The token must be that of a live [`Watched`] whose handle is to an `H`. It is live while its
/// event is being claimed from a queue.
pub(super) unsafe fn deliver<H>(token: u64) -> Option<Handle<H>> {
    // SAFETY: the caller's promise.
    let ledger = unsafe { &*std::ptr::with_exposed_provenance::<Ledger>(token as usize) };
    let mut account = lock(&ledger.state);
    let address = account.handle.filter(|_| !account.retired)?;
    account.unacknowledged = account.unacknowledged.wrapping_add(1);
    // SAFETY: the handle cannot now be destroyed before the event is acknowledged.
    Some(unsafe { Handle::at(address) })
}
