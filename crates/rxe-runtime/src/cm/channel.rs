//! Where events wait.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use super::id::{Event, Id};
use super::inbox::{Queue, Receipt, Taken};
use super::state::State;
use crate::{Engine, Error};

/// An event that has been taken from a channel.
pub struct Delivery {
    /// The [token](Id::set_token) of its ID.
    pub token: usize,
    /// What happened.
    pub event: Event,
    /// [`Id::await_receipts`] waits until this is dropped.
    pub receipt: Receipt,
}

/// The events of any number of IDs, with a descriptor to wait on. Clones share them.
#[derive(Clone)]
pub struct Channel {
    queue: Arc<Queue<Event>>,
    engine: Arc<Engine>,
}

impl Channel {
    /// An empty channel.
    pub fn new(engine: &Arc<Engine>) -> Result<Self, Error> {
        engine.check_process()?;
        let queue = Arc::new(Queue::new()?);
        engine.switchboard.start_capture(engine.client(), engine.overrides.capture.as_ref())?;
        engine.switchboard.add_channel(&queue);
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
        self.engine.check_process()
    }

    /// Like [`EventQueue::claim`]: for a caller that has read from the descriptor itself.
    pub fn claim(&self) -> Result<Option<Delivery>, Error> {
        self.queue.claim(|(tally, event)| {
            let (token, receipt) = tally.take();
            Delivery { token, event, receipt }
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

impl Id {
    /// An ID that is not bound yet, whose events go to `channel`.
    pub fn new(channel: &Channel) -> Result<Self, Error> {
        channel.check_process()?;
        Error::unless_room(0, "an ID")?;
        let id = Self::in_state(&channel.engine, State::default());
        id.migrate(channel).map(|()| id)
    }

    /// Moves its waiting events, and all later ones, to `channel`.
    pub fn migrate(&self, channel: &Channel) -> Result<(), Error> {
        self.leave_for(Some(channel)).map(drop)
    }

    /// As [`migrate`](Self::migrate), or with no channel discards them.
    pub fn leave_for(&self, channel: Option<&Channel>) -> Result<Taken, Error> {
        self.engine().check_process().and(channel.map_or(Ok(()), Channel::check_process))?;
        Ok(self.line.inbox.redirect(channel.map(|channel| &channel.queue)))
    }
}
