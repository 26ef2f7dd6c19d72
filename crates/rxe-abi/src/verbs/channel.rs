//! Completion channels.

use std::ffi::c_int;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use super::Context;
use crate::handle::{Handle, Visible, object};
use crate::sys::*;
use crate::{call, waiting};

#[repr(C)]
pub struct CompChannel {
    pub c: Visible<ibv_comp_channel>,
    pub inner: rxe_runtime::CompletionChannel,
    pub(super) context: Arc<Context>,
}
object!(CompChannel, ibv_comp_channel);

impl CompChannel {
    /// Keeps the public count of its queues.
    pub(super) fn count_queues(&self, change: c_int) {
        // SAFETY: the field is live and aligned, and the library changes it in no other way.
        unsafe { AtomicI32::from_ptr(&raw mut (*self.c.as_ptr()).refcnt) }
            .fetch_add(change, Relaxed);
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_create_comp_channel(
    context: Handle<ibv_context>,
) -> Handle<ibv_comp_channel> {
    call::null("ibv_create_comp_channel", || {
        let inner = context.get()?.inner.create_channel()?;
        waiting::join_event_loops();
        let fd = inner.as_fd().as_raw_fd();
        let c = Visible::new(ibv_comp_channel { context, fd, refcnt: 0 });
        Ok(Handle::new(CompChannel { c, inner, context: context.share()? }))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_destroy_comp_channel(channel: Handle<ibv_comp_channel>) -> c_int {
    call::errno("ibv_destroy_comp_channel", || channel.destroy())
}
