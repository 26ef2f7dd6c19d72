//! The way that one ID's events take to its channel.

use std::mem;
use std::num::Wrapping;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use crate::{EventQueue, lock};

pub(super) type Queue<E> = EventQueue<(Arc<Tally>, E)>;

/// The thread that hears from the control plane pushes here. That thread also delivers replies, so
/// no lock here is held during a call.
pub(super) struct Inbox<E> {
    pub tally: Arc<Tally>,
    place: Mutex<Place<E>>,
}

enum Place<E> {
    Holding(Vec<E>),
    On(Arc<Queue<E>>),
    Closed,
}

/// Whose an event is, and how many of that one's events have been taken and finished with.
#[derive(Default)]
pub(super) struct Tally {
    token: AtomicUsize,
    receipts: Mutex<Receipts>,
    acknowledged: Condvar,
}

#[derive(Default)]
struct Receipts {
    given: Wrapping<u32>,
    returned: Wrapping<u32>,
}

/// Stands for an event that its reader has not finished with.
pub struct Receipt(Arc<Tally>);

/// Stands for the events that had been taken when an ID left a channel.
#[derive(Clone, Copy)]
pub struct Taken(Wrapping<u32>);

impl<E> Inbox<E> {
    /// It holds its events back until it is [redirected](Self::redirect).
    pub fn new() -> Self {
        Self { tally: Arc::default(), place: Mutex::new(Place::Holding(Vec::new())) }
    }

    pub fn push(&self, event: E) {
        match &mut *lock(&self.place) {
            Place::Holding(events) => events.push(event),
            Place::On(queue) => self.enqueue(queue, event),
            Place::Closed => {}
        }
    }

    /// Moves the waiting events and all later ones to a queue, or with none discards them.
    pub fn redirect(&self, to: Option<&Arc<Queue<E>>>) -> Taken {
        let mut place = lock(&self.place);
        let waiting = match mem::replace(&mut *place, to.cloned().map_or(Place::Closed, Place::On))
        {
            Place::Holding(events) => events,
            Place::On(queue) => {
                queue.withdraw(self.subject()).into_iter().map(|(_, event)| event).collect()
            }
            Place::Closed => Vec::new(),
        };
        let taken = Taken(lock(&self.tally.receipts).given);
        if let Some(queue) = to {
            waiting.into_iter().for_each(|event| self.enqueue(queue, event));
        }
        taken
    }

    fn enqueue(&self, queue: &Queue<E>, event: E) {
        queue.push(Some(self.subject()), (Arc::clone(&self.tally), event));
    }

    fn subject(&self) -> u64 {
        Arc::as_ptr(&self.tally).addr() as u64
    }
}

impl Tally {
    pub fn set_token(&self, token: usize) {
        self.token.store(token, Relaxed);
    }

    /// Counts an event as taken, and gives its token.
    pub fn take(self: Arc<Self>) -> (usize, Receipt) {
        lock(&self.receipts).given += 1;
        (self.token.load(Relaxed), Receipt(self))
    }

    pub fn await_receipts(&self, Taken(given): Taken, patience: Duration) -> bool {
        let owed = |receipts: &mut Receipts| (given - receipts.returned).0.cast_signed() > 0;
        let waited = self.acknowledged.wait_timeout_while(lock(&self.receipts), patience, owed);
        !waited.unwrap_or_else(PoisonError::into_inner).1.timed_out()
    }
}

impl Drop for Receipt {
    fn drop(&mut self) {
        lock(&self.0.receipts).returned += 1;
        self.0.acknowledged.notify_all();
    }
}
