//! Receive queues, whether a queue pair's own or shared.

use std::sync::Arc;

use zerocopy::transmute;

use super::growable::Growable;
use super::{SizeError, packed};
use crate::event::{Event, Observer};
use crate::limits::{self, Limit};
use crate::memory::Pd;
use crate::sync::Ordering::Relaxed;
use crate::sync::{AtomicU32, AtomicU64};
use crate::work::{PostError, Sge};

/// An entry is a receive's id and how many buffers it has, and then those.
const HEADER_WORDS: usize = 2;
const SGE_WORDS: usize = 2;

/// A receive that has been taken from its queue. The list's allocation serves the next one too.
#[derive(Default)]
pub(crate) struct Receive {
    pub(crate) id: u64,
    pub(crate) pd: Pd,
    pub(crate) sges: Vec<Sge>,
}

/// Buffers that wait for incoming messages. Any thread posts, and any shard takes.
pub struct ReceiveQueue {
    entries: Growable,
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
        let entries = Growable::new(capacity, HEADER_WORDS + max_sges as usize * SGE_WORDS)?;
        Ok(Self { entries, pd, low_water: AtomicU32::new(0), observer })
    }

    /// How many receives fit.
    pub fn capacity(&self) -> u32 {
        self.entries.limit()
    }

    /// How many buffers a receive may have.
    pub fn max_sges(&self) -> u32 {
        ((self.entries.words() - HEADER_WORDS) / SGE_WORDS) as u32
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
        if sges.len() > self.max_sges() as usize {
            return Err(PostError::TooManySges { given: sges.len(), limit: self.max_sges() });
        }
        let fill = |cell: &[AtomicU64]| {
            packed::store(cell, [id, sges.len() as u64]);
            for (room, &sge) in cell[HEADER_WORDS..].chunks_exact(SGE_WORDS).zip(sges) {
                packed::store::<SGE_WORDS>(room, transmute!(sge));
            }
        };
        self.entries.push(fill).map_err(|_| PostError::Full(self.capacity()))
    }

    /// Moves the oldest receive to `receive`, and says whether there was one.
    #[inline]
    pub(crate) fn take(&self, receive: &mut Receive) -> bool {
        let copy = |cell: &[AtomicU64]| {
            let [id, count] = packed::load(cell);
            let list = cell[HEADER_WORDS..].chunks_exact(SGE_WORDS).take(count as usize);
            let sge = |words| -> Sge { transmute!(packed::load::<SGE_WORDS>(words)) };
            (receive.id, receive.pd) = (id, self.pd);
            receive.sges.clear();
            receive.sges.extend(list.map(sge));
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
