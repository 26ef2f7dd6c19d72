//! Completion queues.

use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, OnceLock};

use rxe_runtime::{self as runtime, CqSpec};

use crate::sources::Sources;
use crate::{Arm, Completion, CompletionChannel, Device, Error, ObjectId, Result};

/// A completion queue: where finished work is reported, and its buffers come back.
///
/// It must have room for all the work that can be outstanding, or it overflows and its queue pairs
/// fail.
pub struct Cq {
    pub(crate) inner: runtime::Cq,
    pub(crate) sources: Arc<Sources>,
    /// What [`wait`](Self::wait) sleeps on, made when it first must. A queue on the program's own
    /// channel has none.
    pub(crate) channel: Option<OnceLock<CompletionChannel>>,
    pub(crate) sleepers: AtomicUsize,
    id: ObjectId,
}

crate::debug_with!(Cq: id, capacity);

impl Device {
    /// Makes a queue for `capacity` completions, from 1 to 4,194,304.
    pub fn create_cq(&self, capacity: u32) -> Result<Cq> {
        Cq::new(self, None, capacity)
    }
}

impl CompletionChannel {
    /// Makes a queue for `capacity` completions that announces them here.
    pub fn create_cq(&self, capacity: u32) -> Result<Cq> {
        Cq::new(&self.device, Some(self), capacity)
    }
}

impl Cq {
    fn new(device: &Device, channel: Option<&CompletionChannel>, capacity: u32) -> Result<Self> {
        let id = ObjectId::new();
        let spec = CqSpec { capacity, channel: channel.map(|channel| &channel.inner), token: id.0 };
        let inner = device.context.create_cq(spec).map_err(Error::runtime)?;
        let (sources, channel) =
            (Sources::new(inner.clone()), channel.is_none().then(OnceLock::new));
        Ok(Self { inner, sources, channel, sleepers: 0.into(), id })
    }

    /// Its name in events and announcements.
    pub fn id(&self) -> ObjectId {
        self.id
    }

    /// Takes the oldest completion, if there is one. Polling an empty queue runs the protocol on
    /// the calling thread, which makes this the way to the lowest latency.
    #[inline]
    pub fn poll(&self) -> Result<Option<Completion>> {
        self.sources.poll().map_err(Error::runtime)
    }

    /// Asks for one announcement on its [`CompletionChannel`], for the next completion. One that
    /// waits already counts too, unless the queue has not been polled since its last announcement.
    pub fn arm(&self, arm: Arm) -> Result<()> {
        self.inner.arm(arm).map_err(Error::runtime)
    }

    /// How many completions fit.
    pub fn capacity(&self) -> u32 {
        self.inner.capacity()
    }

    /// Changes the capacity, and keeps what is queued.
    pub fn resize(&self, capacity: u32) -> Result<()> {
        self.inner.resize(capacity).map_err(Error::runtime)
    }
}
