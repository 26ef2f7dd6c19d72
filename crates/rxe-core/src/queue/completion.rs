//! Completion queues, and their notifications.

use std::sync::{Arc, Mutex, PoisonError};

use super::SizeError;
use super::growable::Growable;
use super::packed::{self, Packed};
use super::purge::{self, Census, Doomed};
use crate::completion::{Completion, Overflow, Status};
use crate::event::{Event, Observer};
use crate::sync::Ordering::{Relaxed, SeqCst};
use crate::sync::{AtomicBool, AtomicU8, fence};
use crate::{Qpn, Slot, Srqn, limits};

/// Which completion raises [`Event::Completion`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arm {
    /// A receive that its sender marked as solicited, or a failure.
    Solicited = 1,
    /// Any.
    Any = 2,
}

/// Where finished work is reported. Any number of shards push, and any number of threads poll.
pub struct CompletionQueue {
    entries: Growable,
    armed: AtomicU8,
    watched: AtomicBool,
    /// Whether an event has been raised, and no poll has followed it yet.
    announced: AtomicBool,
    overflowed: AtomicBool,
    census: Mutex<Option<Box<Census>>>,
    observer: Arc<dyn Observer>,
}

impl CompletionQueue {
    /// A queue with room for `capacity` completions.
    pub fn new(capacity: u32, observer: Arc<dyn Observer>) -> Result<Self, SizeError> {
        Ok(Self {
            entries: Growable::new(limits::CQ_ENTRIES.check(capacity)?, Packed::WORDS)?,
            armed: AtomicU8::new(0),
            watched: AtomicBool::new(false),
            announced: AtomicBool::new(false),
            overflowed: AtomicBool::new(false),
            census: Mutex::new(None),
            observer,
        })
    }

    /// How many completions fit.
    pub fn capacity(&self) -> u32 {
        self.entries.limit()
    }

    /// Whether no completion waits.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Whether a completion has found no room.
    #[inline]
    pub fn has_overflowed(&self) -> bool {
        self.overflowed.load(Relaxed)
    }

    /// Changes the capacity, and keeps the entries.
    pub fn resize(&self, capacity: u32) -> Result<(), SizeError> {
        self.entries.resize(limits::CQ_ENTRIES.check(capacity)?)
    }

    /// Removes the oldest completion.
    #[inline]
    pub fn poll(&self) -> Result<Option<Completion>, Overflow> {
        loop {
            match self.entries.pop(packed::load).map(Packed::unpack) {
                Some(None) => self.entries.forget_excused(),
                None if self.overflowed.load(Relaxed) => return Err(Overflow),
                found => return Ok(found.flatten()),
            }
        }
    }

    /// Notes that the application is polling, and so has acted on the last event.
    #[inline]
    pub fn heed(&self) {
        if self.announced.load(Relaxed) {
            self.announced.store(false, Relaxed);
        }
    }

    /// Removes a queue pair's completions, or only those of its sends, and frees their room.
    /// The queue pair must add none meanwhile.
    pub fn purge(&self, qpn: Qpn, receives: bool) {
        self.strike(Doomed::Qp { qpn, receives });
    }

    /// Removes the completions of an XRC queue's receives, as far as the queue pairs of one shard
    /// took them. Those must add none meanwhile.
    pub fn purge_xrc(&self, number: Srqn, shard: Slot) {
        self.strike(Doomed::Xrc { number, shard });
    }

    fn strike(&self, doomed: Doomed) {
        let mut census = self.census.lock().unwrap_or_else(PoisonError::into_inner);
        purge::purge(&self.entries, &mut census, doomed);
    }

    /// Asks for one event, for the next completion. One that waits already counts too, because a
    /// program that polls, arms and sleeps would never hear of it. That is not so between an event
    /// and the next [poll](Self::heed), when the program knows that there is something to take.
    pub fn arm(&self, arm: Arm) {
        self.armed.fetch_max(arm as u8, SeqCst);
        // Pairs with the fence in `push`: either that sees the request, or this and the caller's
        // next poll see the completion.
        fence(SeqCst);
        if !self.announced.load(Relaxed) && self.holds(arm) {
            self.announce(arm);
        }
    }

    fn holds(&self, wanted: Arm) -> bool {
        self.entries.rings().flat_map(|ring| ring.entries(0)).any(|(_, cell)| {
            Packed::owner(cell.list).is_some()
                && (wanted == Arm::Any || Packed::is_urgent(cell.list))
        })
    }

    /// Raises the event, if the queue is armed for at least `needed`.
    #[inline]
    fn announce(&self, needed: Arm) {
        let disarm = |armed| (armed >= needed as u8).then_some(0);
        if self.armed.fetch_update(SeqCst, Relaxed, disarm).is_ok() {
            self.announced.store(true, Relaxed);
            self.observer.event(Event::Completion);
        }
    }

    /// Asks for one [`Observer::stirred`], for a completion added after the caller's next fence.
    #[inline]
    pub fn watch(&self) {
        self.watched.store(true, Relaxed);
    }

    /// Adds a completion.
    #[inline]
    pub fn push(&self, completion: Completion, solicited: bool) -> Result<(), Overflow> {
        self.push_from(None, completion, solicited)
    }

    /// Adds a completion, which may be for a receive of an XRC queue.
    #[inline]
    pub(crate) fn push_from(
        &self,
        xrc: Option<Srqn>,
        completion: Completion,
        solicited: bool,
    ) -> Result<(), Overflow> {
        let urgent = solicited || completion.status != Status::Success;
        let fill = |cell: &_| packed::store(cell, Packed::pack(&completion, urgent, xrc));
        if self.overflowed.load(Relaxed) || self.entries.push(fill).is_err() {
            if !self.overflowed.swap(true, SeqCst) {
                self.observer.event(Event::CqOverflow);
            }
            return Err(Overflow);
        }
        fence(SeqCst);
        if self.watched.load(Relaxed) {
            self.watched.store(false, Relaxed);
            self.observer.stirred();
        }
        self.announce(if urgent { Arm::Solicited } else { Arm::Any });
        Ok(())
    }
}
