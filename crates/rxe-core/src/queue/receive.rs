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
use crate::work::{self, PostError, Sge};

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

/// Why no receive was taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unfit {
    Empty,
    TooShort,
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

    /// Tells the observer of a receive that was taken, and will have no completion.
    #[cold]
    pub(crate) fn abandon(&self, id: u64) {
        self.observer.abandoned(id);
    }

    /// Moves the oldest receive to `receive`, if it has room for `len` bytes.
    #[inline]
    pub(crate) fn take(&self, receive: &mut Receive, len: u64) -> Result<(), Unfit> {
        let copy = |cell: &[AtomicU64]| {
            let [id, count] = packed::load(cell);
            let list = cell[HEADER_WORDS..].chunks_exact(SGE_WORDS).take(count as usize);
            let sge = |words| -> Sge { transmute!(packed::load::<SGE_WORDS>(words)) };
            (receive.id, receive.pd) = (id, self.pd);
            receive.sges.clear();
            receive.sges.extend(list.map(sge));
            let fits = len == 0 || len <= work::total_len(&receive.sges);
            if fits { Ok(()) } else { Err(Unfit::TooShort) }
        };
        self.entries.pop_if(copy).ok_or(Unfit::Empty)??;
        let disarm = |level| (level != 0 && self.entries.len() < level).then_some(0);
        if self.low_water.fetch_update(Relaxed, Relaxed, disarm).is_ok() {
            self.observer.event(Event::SrqLimit);
        }
        Ok(())
    }
}
