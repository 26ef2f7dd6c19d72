//! Asynchronous events.

use std::ffi::c_int;
use std::os::fd::{AsFd, AsRawFd};

use rxe_core::event::Event;
use rxe_runtime::AsyncEvent;

use super::PORT;
use super::watched::{acknowledge, deliver};
use crate::call;
use crate::error::required;
use crate::handle::Handle;
use crate::sys::*;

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
    context: Handle<ibv_context>,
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
