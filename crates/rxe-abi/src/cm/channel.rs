//! Event channels.

use std::ffi::c_int;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;

use rxe_runtime::{Engine, cm};

use super::devices;
use super::sys::*;
use crate::call;
use crate::error::Result;
use crate::handle::{Handle, Visible, object};

#[repr(C)]
pub struct Channel {
    c: Visible<rdma_event_channel>,
    pub inner: cm::Channel,
}

object!(Channel, rdma_event_channel);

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
}

#[unsafe(no_mangle)]
extern "C" fn rdma_create_event_channel() -> Handle<rdma_event_channel> {
    call::null("rdma_create_event_channel", || Channel::new(&devices::engine()?).map(Handle::own))
}

/// Ids that are still on the channel keep it open.
#[unsafe(no_mangle)]
extern "C" fn rdma_destroy_event_channel(channel: Handle<rdma_event_channel>) {
    _ = call::run("rdma_destroy_event_channel", || channel.release().map(drop));
}
