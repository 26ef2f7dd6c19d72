//! Asynchronous events, and the rule that an object outlives the events that name it.

use std::ffi::c_int;
use std::ops::Deref;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use rxe_core::event::Event;
use rxe_runtime::AsyncEvent;

use super::{Context, PORT, lock};
use crate::call;
use crate::error::{Result, required};
use crate::handle::{Handle, Object};
use crate::sys::*;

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
    pub(super) fn retire<H: Object>(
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

/// # Safety
///
/// The event must be one that is being claimed.
unsafe fn translate(event: AsyncEvent) -> Option<ibv_async_event> {
    let port = ibv_event_element { port_num: PORT.into() };
    let (element, event_type) = match event {
        AsyncEvent::PortActive => (port, IBV_EVENT_PORT_ACTIVE),
        AsyncEvent::PortError => (port, IBV_EVENT_PORT_ERR),
        AsyncEvent::GidChange => (port, IBV_EVENT_GID_CHANGE),
        AsyncEvent::DeviceFatal => (port, IBV_EVENT_DEVICE_FATAL),
        AsyncEvent::Object { token, event } => {
            let event_type = match event {
                Event::Completion => return None,
                Event::CqOverflow => IBV_EVENT_CQ_ERR,
                Event::SrqLimit => IBV_EVENT_SRQ_LIMIT_REACHED,
                Event::Established => IBV_EVENT_COMM_EST,
                Event::Drained => IBV_EVENT_SQ_DRAINED,
                Event::LastReceive => IBV_EVENT_QP_LAST_WQE_REACHED,
                Event::QpFatal => IBV_EVENT_QP_FATAL,
                Event::QpRequestError => IBV_EVENT_QP_REQ_ERR,
                Event::QpAccessError => IBV_EVENT_QP_ACCESS_ERR,
            };
            // SAFETY: the event is being claimed, and its type tells what raised it.
            let element = unsafe {
                match event {
                    Event::CqOverflow => ibv_event_element { cq: deliver(token)? },
                    Event::SrqLimit => ibv_event_element { srq: deliver(token)? },
                    _ => ibv_event_element { qp: deliver(token)? },
                }
            };
            (element, event_type)
        }
    };
    Some(ibv_async_event { element, event_type })
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn ibv_get_async_event(
    context: Handle<Context>,
    out: *mut ibv_async_event,
) -> c_int {
    let descriptor = || {
        required(std::ptr::NonNull::new(out), "event")?;
        context.get()?.inner.check_process()?;
        Ok(context.get()?.inner.events().as_fd().as_raw_fd())
    };
    call::wait("ibv_get_async_event", descriptor, || {
        // SAFETY: the event is being claimed.
        let event = context.get()?.inner.events().claim(|event| unsafe { translate(event) })?;
        // SAFETY: the pointer is to the caller's structure.
        Ok(event.flatten().map(|event| unsafe { out.write(event) }).is_some())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_ack_async_event(event: Option<&ibv_async_event>) {
    call::null("ibv_ack_async_event", || {
        let &ibv_async_event { element, event_type } = required(event, "event")?;
        // SAFETY: the type tells which member `translate` wrote, and only that is read.
        let (cq, srq, qp) = unsafe { (|| element.cq, || element.srq, || element.qp) };
        match event_type {
            IBV_EVENT_CQ_ERR => {
                let cq = cq();
                acknowledge!(cq.get()?, async_events_completed, 1);
            }
            IBV_EVENT_SRQ_LIMIT_REACHED => {
                let srq = srq();
                acknowledge!(srq.get()?, events_completed, 1);
            }
            IBV_EVENT_QP_FATAL..=IBV_EVENT_SQ_DRAINED | IBV_EVENT_QP_LAST_WQE_REACHED => {
                let qp = qp();
                acknowledge!(qp.get()?, qp_base.events_completed, 1);
            }
            _ => {}
        }
        Ok(())
    });
}
