//! The events of completion queues, as programs take them from a channel.

use std::ffi::{c_int, c_void};
use std::os::fd::{AsFd, AsRawFd};

use super::watched;
use crate::error::Error;
use crate::handle::{Handle, field};
use crate::sys::*;
use crate::{call, waiting};

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn ibv_get_cq_event(
    channel: Handle<ibv_comp_channel>,
    cq_out: *mut Handle<ibv_cq>,
    cookie_out: *mut *mut c_void,
) -> c_int {
    let descriptor = || {
        if cq_out.is_null() || cookie_out.is_null() {
            return Err(Error::invalid("cq or cq_context is null"));
        }
        channel.get()?.context.inner.check_process()?;
        Ok(channel.get()?.inner.as_fd().as_raw_fd())
    };
    let claim = || {
        // SAFETY: the event is being claimed, and only completion queues report to a channel.
        let fired = channel.get()?.inner.claim(|token| unsafe { watched::deliver(token) });
        let Some::<Handle<ibv_cq>>(cq) = fired?.flatten() else { return Ok(false) };
        let cookie = field!(cq.get()?.c => cq_context);
        // SAFETY: the pointers are to the caller's variables.
        unsafe { (cq_out.write(cq), cookie_out.write(cookie)) };
        call::taken();
        Ok(true)
    };
    let name = "ibv_get_cq_event";
    let Ok(descriptor) = call::briskly(name, descriptor) else { return -1 };
    match channel.optional().is_some_and(|channel| waiting::for_news(&channel.inner)) {
        true => call::read_until(descriptor, || call::briskly(name, claim)),
        false => -1,
    }
}

#[unsafe(no_mangle)]
extern "C" fn ibv_ack_cq_events(cq: Handle<ibv_cq>, count: u32) {
    _ = call::giving("ibv_ack_cq_events", || {
        watched::acknowledge!(cq.get()?, comp_events_completed, count);
        Ok(())
    });
}
