//! Event channels.
//!
//! Programs such as rping destroy their channel on the way out without stopping the thread that
//! reads it. That thread must neither crash nor fail while the program ends.

use std::ffi::c_int;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};

use rxe_runtime::{Engine, cm};

use super::devices;
use super::sys::*;
use crate::call;
use crate::error::{Error, Result};
use crate::handle::{Handle, Visible, object};

const KEPT: usize = 64;
/// Keeps the memory of the channels that were destroyed last, and nothing that they owned.
static REMAINS: [Mutex<Weak<Channel>>; KEPT] = [const { Mutex::new(Weak::new()) }; KEPT];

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

    /// The channel that a reader names, or a quiet `EBADF` if it has lately been destroyed.
    pub fn for_reader(channel: Handle<rdma_event_channel>) -> Result<Arc<Self>> {
        // SAFETY: `REMAINS` keeps its memory.
        unsafe { channel.share_unless_gone() }?.ok_or(Error::quiet(libc::EBADF))
    }

    fn bury(self: Arc<Self>) {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        // A fork may have left one locked.
        if let Ok(mut place) = REMAINS[NEXT.fetch_add(1, Relaxed) % KEPT].try_lock() {
            *place = Arc::downgrade(&self);
        }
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
    _ = call::run("rdma_destroy_event_channel", || channel.release().map(Channel::bury));
}
