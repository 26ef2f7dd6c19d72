//! Completion queues.

use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rxe_runtime::{self as runtime, CqSpec};

use crate::poll::Sources;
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

impl Cq {
    pub(crate) fn new(
        device: &Device,
        channel: Option<&CompletionChannel>,
        capacity: u32,
    ) -> Result<Self> {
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

    /// Sleeps until there is a completion, for at most `timeout` unless that is `None`.
    ///
    /// A queue that was made by a [`CompletionChannel`] is waited for through that.
    pub fn wait(&self, timeout: impl Into<Option<Duration>>) -> Result<Completion> {
        if let Some(completion) = self.first_look()? {
            return Ok(completion);
        }
        let sleeper = self.sleeper()?;
        sleeper.channel.until(timeout.into(), || sleeper.arm_and_poll())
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
