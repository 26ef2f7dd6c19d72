//! Where events wait, and the way that each ID's events take to get there.

use std::mem;
use std::num::Wrapping;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use rxe_core::cm;

use super::{Id, Membership};
use crate::{Engine, Error, EventQueue, Qp, lock};

pub(super) type Queue = EventQueue<(Arc<Inbox>, Event)>;

/// Something that happened to an [`Id`].
pub enum Event {
    /// News from the control plane, other than a request.
    Remote(cm::Event),
    /// A peer asks this listener for a connection. The new ID holds its own events back until it
    /// is [migrated](Id::migrate) to a channel.
    Requested(Box<Id>),
    /// The peer accepted, and the queue pair is ready.
    Connected(cm::Terms),
    /// The peer accepted, but the queue pair could not be made ready.
    ConnectError(Error),
    /// The peer's address has a path.
    AddressResolved,
    /// The peer's address has no path.
    AddressError(Error),
    /// The path is ready for use.
    RouteResolved,
    /// A multicast group has been joined.
    Joined(Membership),
    /// The queue pair could not be attached to a group.
    JoinError(Membership, Error),
}

/// An event that has been taken from a channel.
pub struct Delivery {
    /// The [token](Id::set_token) of its ID.
    pub token: usize,
    /// What happened.
    pub event: Event,
    /// [`Id::await_receipts`] waits until this is dropped.
    pub receipt: Receipt,
}

/// Stands for an event that its reader has not finished with.
pub struct Receipt(Arc<Inbox>);

/// The events of any number of IDs, with a descriptor to wait on. Clones share them.
#[derive(Clone)]
pub struct Channel {
    queue: Arc<Queue>,
    pub(super) engine: Arc<Engine>,
}

impl Channel {
    /// An empty channel.
    pub fn new(engine: &Arc<Engine>) -> Result<Self, Error> {
        engine.birth.check()?;
        let queue = Arc::new(Queue::new()?);
        engine.cm.start_capture(engine)?;
        engine.cm.add_channel(&queue);
        if engine.is_gone() {
            return Err(Error::DeviceLost);
        }
        Ok(Self { queue, engine: Arc::clone(engine) })
    }

    /// The engine that it was made for.
    pub fn engine(&self) -> &Arc<Engine> {
        &self.engine
    }

    /// Fails in a forked child, which must leave its parent's events alone.
    pub fn check_process(&self) -> Result<(), Error> {
        self.engine.birth.check()
    }

    /// Like [`EventQueue::claim`]: for a caller that has read from the descriptor itself.
    pub fn claim(&self) -> Result<Option<Delivery>, Error> {
        self.queue.claim(|(inbox, event)| {
            lock(&inbox.receipts).given += 1;
            Delivery { token: inbox.token.load(Relaxed), event, receipt: Receipt(inbox) }
        })
    }

    /// Whether no event waits.
    pub fn is_empty(&self) -> bool {
        self.check_process().is_ok() && self.queue.waiting() == 0
    }

    /// Takes an event if there is one.
    pub fn try_take(&self) -> Result<Option<Delivery>, Error> {
        self.check_process()?;
        while crate::sys::try_take_token(self.as_fd()) {
            if let Some(delivery) = self.claim()? {
                return Ok(Some(delivery));
            }
        }
        Ok(None)
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.queue.as_fd()
    }
}

/// What the thread that hears from the control plane knows of an ID. That thread also delivers
/// replies, so no lock here is held during a call.
pub(super) struct Inbox {
    pub token: AtomicUsize,
    /// The queue pair to flush as soon as the connection ends.
    pub flushed_at_end: Mutex<Option<Arc<Qp>>>,
    place: Mutex<Place>,
    receipts: Mutex<Receipts>,
    acknowledged: Condvar,
}

#[derive(Default)]
struct Receipts {
    given: Wrapping<u32>,
    returned: Wrapping<u32>,
}

/// Stands for the events that had been taken when an ID left a channel.
#[derive(Clone, Copy)]
pub struct Taken(Wrapping<u32>);

enum Place {
    Holding(Vec<Event>),
    On(Arc<Queue>),
    Closed,
}

impl Inbox {
    pub fn new() -> Arc<Self> {
        let (token, flushed_at_end, receipts, acknowledged) = Default::default();
        let place = Mutex::new(Place::Holding(Vec::new()));
        Arc::new(Self { token, flushed_at_end, place, receipts, acknowledged })
    }

    pub fn push(self: &Arc<Self>, event: Event) {
        match &mut *lock(&self.place) {
            Place::Holding(events) => events.push(event),
            Place::On(queue) => self.enqueue(queue, event),
            Place::Closed => {}
        }
    }

    /// Moves the waiting events and all later ones to a channel, or with none discards them.
    pub fn redirect(self: &Arc<Self>, to: Option<&Channel>) -> Taken {
        let mut place = lock(&self.place);
        let new = to.map_or(Place::Closed, |channel| Place::On(Arc::clone(&channel.queue)));
        let waiting = match mem::replace(&mut *place, new) {
            Place::Holding(events) => events,
            Place::On(queue) => {
                queue.withdraw(self.subject()).into_iter().map(|(_, event)| event).collect()
            }
            Place::Closed => Vec::new(),
        };
        let taken = Taken(lock(&self.receipts).given);
        if let Some(channel) = to {
            waiting.into_iter().for_each(|event| self.enqueue(&channel.queue, event));
        }
        taken
    }

    fn enqueue(self: &Arc<Self>, queue: &Queue, event: Event) {
        queue.push(Some(self.subject()), (Arc::clone(self), event));
    }

    fn subject(&self) -> u64 {
        std::ptr::from_ref(self).addr() as u64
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
