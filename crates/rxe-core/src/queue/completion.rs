//! Completion queues, and their notifications.

use std::sync::Arc;

use super::SizeError;
use super::growable::Growable;
use super::packed::{self, Packed};
use crate::completion::{Completion, Status};
use crate::event::{Event, Observer};
use crate::limits;
use crate::sync::Ordering::{Relaxed, SeqCst};
use crate::sync::{AtomicBool, AtomicU8, fence};

/// Which new completion raises [`Event::Completion`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arm {
    /// A receive that its sender marked as solicited, or a failure.
    Solicited = 1,
    /// Any.
    Any = 2,
}

/// A completion found no room. The queue takes no more, though what it holds can still be polled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the completion queue overflowed: poll it more often, or make it larger")]
pub struct Overflow;

/// Where finished work is reported. Any number of shards push, and any number of threads poll.
pub struct CompletionQueue {
    entries: Growable,
    armed: AtomicU8,
    watched: AtomicBool,
    overflowed: AtomicBool,
    observer: Arc<dyn Observer>,
}

impl CompletionQueue {
    /// A queue with room for `capacity` completions.
    pub fn new(capacity: u32, observer: Arc<dyn Observer>) -> Result<Self, SizeError> {
        Ok(Self {
            entries: Growable::new(limits::CQ_ENTRIES.check(capacity)?, Packed::WORDS)?,
            armed: AtomicU8::new(0),
            watched: AtomicBool::new(false),
            overflowed: AtomicBool::new(false),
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
        match self.entries.pop(packed::load) {
            None if self.overflowed.load(Relaxed) => Err(Overflow),
            words => Ok(words.map(Packed::unpack)),
        }
    }

    /// Asks for one event, for a completion added from now on.
    pub fn arm(&self, arm: Arm) {
        self.armed.fetch_max(arm as u8, SeqCst);
        // Pairs with the fence in `push`: either that sees the request, or the caller's next
        // poll sees the completion.
        fence(SeqCst);
    }

    /// Asks for one [`Observer::stirred`], for a completion added after the caller's next fence.
    #[inline]
    pub fn watch(&self) {
        self.watched.store(true, Relaxed);
    }

    /// Adds a completion.
    #[inline]
    pub fn push(&self, completion: Completion, solicited: bool) -> Result<(), Overflow> {
        let fill = |cell: &_| packed::store(cell, Packed::pack(&completion));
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
        let urgent = solicited || completion.status != Status::Success;
        let needed = if urgent { Arm::Solicited } else { Arm::Any } as u8;
        if self.armed.fetch_update(SeqCst, Relaxed, |armed| (armed >= needed).then_some(0)).is_ok()
        {
            self.observer.event(Event::Completion);
        }
        Ok(())
    }
}
