//! Receive queues, whether a queue pair's own or shared.

use std::sync::Arc;

use super::SizeError;
use super::growable::Growable;
use crate::event::{Event, Observer};
use crate::limits::{self, Limit};
use crate::memory::Pd;
use crate::sync::AtomicU32;
use crate::sync::Ordering::Relaxed;
use crate::work::{PostError, Sge};

#[derive(Clone, Copy)]
struct Posted {
    id: u64,
    sges: u8,
}

/// A receive that has been taken from its queue. The list's allocation serves the next one too.
#[derive(Default)]
pub(crate) struct Receive {
    pub(crate) id: u64,
    pub(crate) pd: Pd,
    pub(crate) sges: Vec<Sge>,
}

/// Buffers that wait for incoming messages. Any thread posts, and any shard takes.
pub struct ReceiveQueue {
    entries: Growable<Posted>,
    pd: Pd,
    low_water: AtomicU32,
    observer: Arc<dyn Observer>,
}

impl ReceiveQueue {
    /// A queue for `capacity` receives of `max_sges` buffers each, whose keys belong to `pd`.
    pub fn new(
        pd: Pd,
        capacity: u32,
        max_sges: u32,
        observer: Arc<dyn Observer>,
    ) -> Result<Self, SizeError> {
        let (capacity, max_sges) =
            (limits::QUEUE_DEPTH.check(capacity)?, limits::SGES.check(max_sges)?);
        let entries = Growable::new(capacity, max_sges as usize)?;
        Ok(Self { entries, pd, low_water: AtomicU32::new(0), observer })
    }

    /// How many receives fit.
    pub fn capacity(&self) -> u32 {
        self.entries.limit()
    }

    /// How many buffers a receive may have.
    pub fn max_sges(&self) -> u32 {
        self.entries.list_len() as u32
    }

    /// The protection domain that the buffers are checked against.
    pub fn pd(&self) -> Pd {
        self.pd
    }

    /// The level that [`arm`](Self::arm) set, or 0 once its event has been raised.
    pub fn low_water(&self) -> u32 {
        self.low_water.load(Relaxed)
    }

    /// Asks for one [`Event::SrqLimit`] when taking a receive leaves fewer than `level`.
    pub fn arm(&self, level: u32) -> Result<(), Limit> {
        let level =
            limits::Range::new("the queue's low-water mark", 0, self.capacity()).check(level)?;
        self.low_water.store(level, Relaxed);
        Ok(())
    }

    /// Changes the capacity, and keeps the receives.
    pub fn resize(&self, capacity: u32) -> Result<(), SizeError> {
        self.entries.resize(limits::QUEUE_DEPTH.check(capacity)?)
    }

    /// Adds a receive. Its keys are checked when a message arrives for it.
    #[inline]
    pub fn post(&self, id: u64, sges: &[Sge]) -> Result<(), PostError> {
        if sges.len() > self.entries.list_len() {
            return Err(PostError::TooManySges { given: sges.len(), limit: self.max_sges() });
        }
        let fill = |list: &mut [Sge]| {
            list[..sges.len()].copy_from_slice(sges);
            Posted { id, sges: sges.len() as u8 }
        };
        self.entries.push(fill).map_err(|_| PostError::Full(self.capacity()))
    }

    /// Moves the oldest receive to `receive`, and says whether there was one.
    #[inline]
    pub(crate) fn take(&self, receive: &mut Receive) -> bool {
        let copy = |posted: &Posted, list: &[Sge]| {
            (receive.id, receive.pd) = (posted.id, self.pd);
            receive.sges.clear();
            receive.sges.extend_from_slice(&list[..usize::from(posted.sges)]);
        };
        if self.entries.pop(copy).is_none() {
            return false;
        }
        let disarm = |level| (level != 0 && self.entries.len() < level).then_some(0);
        if self.low_water.fetch_update(Relaxed, Relaxed, disarm).is_ok() {
            self.observer.event(Event::SrqLimit);
        }
        true
    }
}
