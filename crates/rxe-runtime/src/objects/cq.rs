//! Completion queues and channels.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use rxe_core::completion::Completion;
use rxe_core::event::Event;
use rxe_core::queue::{Arm, CompletionQueue};

use crate::driver::Driver;
use crate::{Context, Error, EventQueue, MAX_SHARDS, Permit, lock};

/// Where armed completion queues announce themselves, each by its token.
pub struct CompletionChannel {
    context: Context,
    events: Arc<EventQueue<u64>>,
}

impl CompletionChannel {
    /// The tokens of the queues that have fired.
    pub fn events(&self) -> &EventQueue<u64> {
        &self.events
    }
}

/// What a completion queue is made of.
#[derive(Clone, Copy)]
pub struct CqSpec<'a> {
    /// How many completions fit.
    pub capacity: u32,
    /// Where it announces them when armed.
    pub channel: Option<&'a CompletionChannel>,
    /// The shard for the queue pairs that report here. Threads that each use a queue with a vector
    /// of its own share nothing.
    pub vector: usize,
    /// Names it in events.
    pub token: u64,
}

/// A completion queue. Clones are the same queue.
#[derive(Clone)]
pub struct Cq(pub(super) Arc<CqInner>);

pub(super) struct CqInner {
    pub(super) context: Context,
    pub(super) queue: Arc<CompletionQueue>,
    pub(super) vector: usize,
    /// One bit for each shard that has reported here, which a poll therefore drives.
    shards: AtomicU32,
    channel: Option<Arc<EventQueue<u64>>>,
    token: u64,
    _permit: Permit,
}

impl Context {
    /// Makes a completion channel.
    pub fn create_channel(&self) -> Result<CompletionChannel, Error> {
        self.check_process()?;
        let events = Arc::new(EventQueue::new()?);
        let mut channels = lock(&self.listeners.channels);
        channels.retain(|channel| channel.strong_count() > 0);
        channels.push(Arc::downgrade(&events));
        self.device.check().map(|()| CompletionChannel { context: self.clone(), events })
    }

    /// Makes a completion queue.
    pub fn create_cq(&self, spec: CqSpec<'_>) -> Result<Cq, Error> {
        let CqSpec { capacity, channel, vector, token } = spec;
        self.device.check()?;
        channel.map_or(Ok(()), |channel| self.device.same_as(&channel.context.device))?;
        let channel = channel.map(|channel| Arc::clone(&channel.events));
        let (announce, raise) = (channel.clone(), self.raiser(token));
        let observer = move |event| match (event, &announce) {
            (Event::Completion, Some(channel)) => channel.push(token),
            (Event::Completion, None) => {}
            _ => raise(event),
        };
        Ok(Cq(Arc::new(CqInner {
            _permit: self.device.quotas.cqs.take("completion queues")?,
            context: self.clone(),
            queue: Arc::new(CompletionQueue::new(capacity, Arc::new(observer))?),
            vector: vector % MAX_SHARDS,
            shards: AtomicU32::new(0),
            channel,
            token,
        })))
    }
}

impl Cq {
    /// Its context.
    pub fn context(&self) -> &Context {
        &self.0.context
    }

    /// Whether a [`poll`](Self::poll) has anything to report. If no completion waits, the calling
    /// thread runs the protocol first.
    #[inline]
    pub fn is_ready(&self) -> Result<bool, Error> {
        self.0.context.check_process()?;
        if self.0.queue.is_empty() {
            self.0.drivers().for_each(Driver::poll);
        }
        Ok(!self.0.queue.is_empty() || self.0.queue.has_overflowed())
    }

    /// Passes up to `max` completions to `take`, and returns how many. If none waits, the calling
    /// thread runs the protocol first.
    #[inline]
    pub fn poll(&self, max: usize, mut take: impl FnMut(Completion)) -> Result<usize, Error> {
        self.0.context.check_process()?;
        if self.0.queue.is_empty() {
            self.0.drivers().for_each(Driver::poll);
        }
        let mut count = 0;
        while count < max {
            match self.0.queue.poll() {
                Ok(Some(completion)) => take(completion),
                Err(overflow) if count == 0 => return Err(overflow.into()),
                _ => break,
            }
            count += 1;
        }
        if count > 0 {
            self.0.drivers().for_each(Driver::satisfied);
        }
        Ok(count)
    }

    /// Asks for one event, for a completion that is added from now on.
    pub fn arm(&self, arm: Arm) -> Result<(), Error> {
        self.0.context.check_process()?;
        self.0.queue.arm(arm);
        self.0.drivers().for_each(Driver::armed);
        Ok(())
    }

    /// How many completions fit.
    pub fn capacity(&self) -> u32 {
        self.0.queue.capacity()
    }

    /// Changes the capacity, and keeps what is queued.
    pub fn resize(&self, capacity: u32) -> Result<(), Error> {
        self.0.context.device.check()?;
        Ok(self.0.queue.resize(capacity)?)
    }
}

impl CqInner {
    pub(super) fn fed_by(&self, shard: usize) {
        self.shards.fetch_or(1 << shard, Relaxed);
    }

    #[inline]
    fn drivers(&self) -> impl Iterator<Item = &Driver> {
        let shards = self.shards.load(Relaxed);
        let fed =
            (0..u32::BITS - shards.leading_zeros()).filter(move |shard| shards >> shard & 1 == 1);
        fed.filter_map(|shard| self.context.device.started(shard as usize)).map(Arc::as_ref)
    }
}

impl Drop for CqInner {
    fn drop(&mut self) {
        self.context.forget(self.token);
        if let Some(channel) =
            self.channel.as_ref().filter(|_| self.context.check_process().is_ok())
        {
            channel.retain(|&token| token != self.token);
        }
    }
}
