//! Completion queues.

use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Duration;

use rustc_hash::FxHashMap;
use rxe_runtime::{self as runtime, CqSpec};

use crate::ledger::{Ledger, Ticket};
use crate::{
    Arm, Completion, CompletionChannel, Device, Error, ObjectId, Qpn, Result, Status, lock,
};

/// A completion queue: where finished work is reported, and its buffers come back.
///
/// It must have room for all the work that can be outstanding, or it overflows and its queue pairs
/// fail.
pub struct Cq {
    pub(crate) inner: runtime::Cq,
    pub(crate) sources: Arc<Mutex<Sources>>,
    /// What [`wait`](Self::wait) sleeps on, made when it first must. A queue on the program's own
    /// channel has none.
    pub(crate) channel: Option<OnceLock<CompletionChannel>>,
    pub(crate) sleepers: AtomicUsize,
    id: ObjectId,
}

crate::debug_with!(Cq: id, capacity);

/// What reports to a completion queue. A completion is taken and settled under one hold of this
/// lock, so that the ledgers hear of completions in the engine's order.
pub(crate) struct Sources {
    queue: runtime::Cq,
    pub(crate) ledgers: FxHashMap<u64, Weak<Mutex<Ledger>>>,
    /// For asking why they failed.
    pub(crate) qps: FxHashMap<Qpn, Weak<runtime::Qp>>,
}

impl Sources {
    /// Adds the ledger of a shared receive queue, whose completions outlive any one queue pair.
    pub(crate) fn add_shared(&mut self, ledger: &Arc<Mutex<Ledger>>) {
        if self.ledgers.len() == self.ledgers.capacity() {
            self.ledgers.retain(|_, ledger| ledger.strong_count() > 0);
        }
        self.ledgers.insert(lock(ledger).number(), Arc::downgrade(ledger));
    }

    /// Returns nothing for work whose queue has since been reset or dropped.
    #[inline]
    fn settle(&self, done: &rxe_core::completion::Completion) -> Option<Completion> {
        let ticket = Ticket(done.id);
        let ledger = self.ledgers.get(&ticket.ledger())?.upgrade()?;
        let (entry, unsignaled) = lock(&ledger).settle(ticket)?;
        let failure = match done.status {
            Status::Success => None,
            _ => self.qps.get(&done.qpn).and_then(Weak::upgrade).and_then(|qp| qp.failure()),
        };
        Some(Completion::new(done, entry, unsignaled, failure))
    }
}

/// Nobody can take a completion any more. Each one left behind for a shared receive queue would
/// hold its buffers, and its place there, for as long as that queue lasts.
impl Drop for Sources {
    fn drop(&mut self) {
        if !self.ledgers.is_empty() {
            _ = self.queue.poll(usize::MAX, |done| drop(self.settle(&done)));
        }
    }
}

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
        let (ledgers, qps) = Default::default();
        let sources = Arc::new(Mutex::new(Sources { queue: inner.clone(), ledgers, qps }));
        let channel = channel.is_none().then(OnceLock::new);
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
        while self.inner.is_ready().map_err(Error::runtime)? {
            let (sources, mut found) = (lock(&self.sources), None);
            let taken = self.inner.poll(1, |done| found = sources.settle(&done));
            // Only a withdrawn completion is a reason to look again.
            if taken.map_err(Error::runtime)? == 0 || found.is_some() {
                return Ok(found);
            }
        }
        Ok(None)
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

    /// Asks for one announcement on its [`CompletionChannel`], for a completion added from now on.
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
