//! Event channels.

use std::ffi::c_int;
use std::os::fd::{AsFd, AsRawFd};
use std::ptr::NonNull;
use std::sync::Arc;

use rxe_runtime::{Engine, cm};

use super::devices;
use super::event::{self, Event};
use super::sys::*;
use crate::call;
use crate::error::{Error, Result, required};
use crate::handle::{Handle, Visible, object};

#[repr(C)]
pub struct Channel {
    c: Visible<rdma_event_channel>,
    pub inner: cm::Channel,
}

object!(Channel, "event channel");

impl Channel {
    pub fn new(engine: &Arc<Engine>) -> Result<Arc<Self>> {
        let inner = cm::Channel::new(engine)?;
        let c = Visible::new(rdma_event_channel { fd: inner.as_fd().as_raw_fd() });
        Ok(Arc::new(Self { c, inner }))
    }

    /// The descriptor to take a token from, which a forked child must not do.
    pub fn descriptor(&self) -> Result<c_int> {
        self.inner.check_process()?;
        Ok(self.inner.as_fd().as_raw_fd())
    }

    /// The event for a token that has been taken, unless it was withdrawn.
    pub fn claim(&self) -> Result<Option<Box<Event>>> {
        let taken =
            self.inner.claim().map_err(|error| Error::new(libc::ENODEV, error.to_string()))?;
        taken.map_or(Ok(None), event::translate)
    }
}

#[unsafe(no_mangle)]
extern "C" fn rdma_create_event_channel() -> Handle<Channel> {
    call::null("rdma_create_event_channel", || Channel::new(&devices::engine()?).map(Handle::own))
}

/// Ids that are still on the channel keep it open.
#[unsafe(no_mangle)]
extern "C" fn rdma_destroy_event_channel(channel: Handle<Channel>) {
    _ = call::run("rdma_destroy_event_channel", || channel.release().map(drop));
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn rdma_get_cm_event(
    channel: Handle<Channel>,
    event: Option<NonNull<*mut rdma_cm_event>>,
) -> c_int {
    call::wait(
        "rdma_get_cm_event",
        || required(event, "event").and(channel.get()?.descriptor()),
        || {
            let Some(taken) = channel.get()?.claim()? else { return Ok(false) };
            // SAFETY: the program gives a place for the event.
            unsafe { required(event, "event")?.write(taken.into_c()) };
            Ok(true)
        },
    )
}
