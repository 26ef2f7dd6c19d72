//! Completion channels.

use std::ffi::{c_int, c_void};
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use super::{Context, Cq, events};
use crate::error::Error;
use crate::handle::{Handle, Visible, field, object};
use crate::sys::*;
use crate::{call, waiting};

#[repr(C)]
pub struct CompChannel {
    pub c: Visible<ibv_comp_channel>,
    pub inner: rxe_runtime::CompletionChannel,
    context: Arc<Context>,
}
object!(CompChannel, "completion channel");

impl CompChannel {
    /// Keeps the public count of its queues.
    pub(super) fn count_queues(&self, change: c_int) {
        // SAFETY: the field is live and aligned, and the library changes it in no other way.
        unsafe { AtomicI32::from_ptr(&raw mut (*self.c.as_ptr()).refcnt) }
            .fetch_add(change, Relaxed);
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_create_comp_channel(context: Handle<Context>) -> Handle<CompChannel> {
    call::null("ibv_create_comp_channel", || {
        let inner = context.get()?.inner.create_channel()?;
        waiting::join_event_loops();
        let fd = inner.as_fd().as_raw_fd();
        let c = Visible::new(ibv_comp_channel { context, fd, refcnt: 0 });
        Ok(Handle::new(CompChannel { c, inner, context: context.share()? }))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_destroy_comp_channel(channel: Handle<CompChannel>) -> c_int {
    call::errno("ibv_destroy_comp_channel", || channel.destroy())
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn ibv_get_cq_event(
    channel: Handle<CompChannel>,
    cq_out: *mut Handle<Cq>,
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
        let fired = channel.get()?.inner.claim(|token| unsafe { events::deliver(token) });
        let Some::<Handle<Cq>>(cq) = fired?.flatten() else { return Ok(false) };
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
extern "C" fn ibv_ack_cq_events(cq: Handle<Cq>, count: u32) {
    _ = call::giving("ibv_ack_cq_events", || {
        events::acknowledge!(cq.get()?, comp_events_completed, count);
        Ok(())
    });
}
