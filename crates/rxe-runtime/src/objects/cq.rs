//! Completion queues.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU16};
use std::sync::{Arc, Mutex, OnceLock};

use rxe_control::inventory::Object;
use rxe_core::completion::Completion;
use rxe_core::driving::Tenancy;
use rxe_core::event::{Event, Observer};
use rxe_core::queue::{Arm, CompletionQueue};

use super::listing::Listing;
use crate::announcements::Subscription;
use crate::clock::now;
use crate::device::Listeners;
use crate::driver::{self, Driver};
use crate::{CompletionChannel, Context, Error, MAX_SHARDS, Permit, lock};

/// An event loop finds each queue empty a few times between arming it and its next wait, which
/// runs the protocol for all of them. More empty polls than this mean that it is spinning.
const GLANCES: u8 = 4;

const _: () = assert!(MAX_SHARDS <= u16::BITS as usize);

/// What a completion queue is made of.
#[derive(Clone, Copy)]
pub struct CqSpec<'a> {
    /// How many completions fit.
    pub capacity: u32,
    /// Where it announces them when armed.
    pub channel: Option<&'a CompletionChannel>,
    /// Names it in events.
    pub token: u64,
}

/// A completion queue. Clones are the same queue.
#[derive(Clone)]
pub struct Cq(pub(super) Arc<CqInner>);

pub(super) struct CqInner {
    pub(super) context: Context,
    pub(super) queue: Arc<CompletionQueue>,
    herald: Arc<Herald>,
    tenancy: Mutex<Tenancy>,
    /// One bit for each shard that has reported here, which a poll therefore drives.
    shards: AtomicU16,
    /// One bit for each thread that has found it empty.
    pollers: AtomicU16,
    /// How many more empty polls may leave the protocol to the next wait.
    glances: AtomicU8,
    _permit: Permit,
    pub(super) listing: Listing,
}

/// Passes on a queue's events, without keeping the device open.
struct Herald {
    token: u64,
    subscription: OnceLock<Subscription>,
    hook: OnceLock<Box<dyn Fn() + Send + Sync>>,
    listeners: Arc<Listeners>,
}

impl Observer for Herald {
    fn stirred(&self) {
        driver::end_naps();
    }

    fn event(&self, event: Event) {
        match event {
            Event::Completion => {
                self.hook.get().inspect(|hook| hook());
                self.subscription.get().into_iter().for_each(Subscription::announce)
            }
            _ => self.listeners.object_event(self.token, event),
        }
    }
}

impl Context {
    /// Makes a completion queue.
    pub fn create_cq(&self, spec: CqSpec<'_>) -> Result<Cq, Error> {
        let CqSpec { capacity, channel, token } = spec;
        self.device.check()?;
        let listeners = Arc::clone(&self.listeners);
        let (subscription, hook) = Default::default();
        let herald = Arc::new(Herald { token, subscription, hook, listeners });
        let cq = Cq(Arc::new(CqInner {
            _permit: self.device.quotas.cqs.take("completion queues")?,
            context: self.clone(),
            queue: Arc::new(CompletionQueue::new(capacity, herald.clone())?),
            herald,
            tenancy: Mutex::default(),
            shards: 0.into(),
            pollers: 0.into(),
            glances: 0.into(),
            listing: Listing::blank(&self.device),
        }));
        cq.0.list();
        channel.map_or(Ok(()), |channel| cq.subscribe(channel))?;
        Ok(cq)
    }
}

impl Cq {
    /// Its context.
    pub fn context(&self) -> &Context {
        &self.0.context
    }

    /// Has it announce its completions on `channel`, unless it has one already.
    pub fn subscribe(&self, channel: &CompletionChannel) -> Result<(), Error> {
        let CqInner { context, herald, .. } = &*self.0;
        context.device.same_as(&channel.context.device)?;
        herald.subscription.get_or_init(|| channel.shared.subscribe(herald.token));
        Ok(())
    }

    /// Has it announce its completions by calling `hook`, which runs inside the engine, and so must
    /// be brief and make no verbs call. Only the first hook counts.
    pub fn announce_to(&self, hook: impl Fn() + Send + Sync + 'static) {
        self.0.herald.hook.get_or_init(|| Box::new(hook));
    }

    /// Whether no completion waits. It does not run the protocol.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.queue.is_empty()
    }

    /// Announces itself on its channel, as if it had been armed and a completion had come.
    pub fn announce(&self) {
        self.0.herald.event(Event::Completion);
    }

    /// Whether a [`poll`](Self::poll) has anything to report. If no completion waits, the calling
    /// thread runs the protocol first.
    #[inline]
    pub fn is_ready(&self) -> Result<bool, Error> {
        self.0.drive_if_empty()?;
        self.0.queue.heed();
        Ok(!self.0.queue.is_empty() || self.0.queue.has_overflowed())
    }

    /// Passes up to `max` completions to `take`, and returns how many. If none waits, the calling
    /// thread runs the protocol first.
    #[inline]
    pub fn poll(&self, max: usize, take: impl FnMut(Completion)) -> Result<usize, Error> {
        if self.is_ready()? { self.harvest(max, take) } else { Ok(0) }
    }

    /// Not inlined, so that its completions are off the stack when the engine runs.
    #[inline(never)]
    fn harvest(&self, max: usize, mut take: impl FnMut(Completion)) -> Result<usize, Error> {
        let mut count = 0;
        while count < max {
            match self.0.queue.poll() {
                Ok(Some(completion)) => take(completion),
                Err(overflow) if count == 0 => return Err(overflow.into()),
                _ => break,
            }
            count += 1;
        }
        // After arming, the thread's next move is known: it will wait.
        if count > 0 && self.0.glances.load(Relaxed) == 0 {
            driver::polled_with_success(self.0.drivers().map(Arc::as_ref));
        }
        Ok(count)
    }

    /// Asks for one event, as [`CompletionQueue::arm`] does.
    pub fn arm(&self, arm: Arm) -> Result<(), Error> {
        self.0.context.check_process()?;
        self.0.queue.arm(arm);
        self.0.glances.store(GLANCES, Relaxed);
        let now = now();
        self.0.drivers().for_each(|driver| driver.armed(now));
        Ok(())
    }

    /// How many completions fit.
    pub fn capacity(&self) -> u32 {
        self.0.queue.capacity()
    }

    /// Changes the capacity, and keeps what is queued.
    pub fn resize(&self, capacity: u32) -> Result<(), Error> {
        self.0.context.device.check()?;
        self.0.queue.resize(capacity)?;
        self.0.list();
        Ok(())
    }
}

impl CqInner {
    fn list(&self) {
        let (context, entries) = (self.context.listing.number, self.queue.capacity());
        self.listing.show(Object::Cq { context, entries });
    }

    /// The shard for a new queue pair that reports to `cqs`, of which there is at least one.
    pub(super) fn place(cqs: &[Arc<Self>]) -> usize {
        let settled = cqs.iter().find_map(|cq| Some((cq, lock(&cq.tenancy).home()?)));
        let leader = settled.map_or(&cqs[0], |(cq, _)| cq);
        leader.context.device.place(|placement, threads| {
            let subscription = cqs.iter().find_map(|cq| cq.herald.subscription.get());
            let home = match (settled, subscription) {
                (Some((_, home)), _) => home,
                (None, Some(on)) => *on.channel.home.get_or_init(|| placement.for_waiter(threads)),
                (None, None) if leader.herald.hook.get().is_some() => placement.for_waiter(threads),
                (None, None) => placement.for_poller(threads),
            };
            cqs.iter().for_each(|cq| lock(&cq.tenancy).adopt(home));
            let pollers = leader.pollers.load(Relaxed).count_ones() as usize;
            lock(&leader.tenancy).next(home, pollers, threads)
        })
    }

    pub(super) fn fed_by(&self, shard: usize) {
        self.shards.fetch_or(1 << shard, Relaxed);
    }

    #[inline]
    fn drive_if_empty(&self) -> Result<(), Error> {
        self.context.check_process()?;
        if !self.queue.is_empty() {
            return Ok(());
        }
        let poller = driver::thread_bit();
        if let glances @ 1.. = self.glances.load(Relaxed) {
            self.glances.store(glances - 1, Relaxed);
            if self.drivers().all(|driver| driver.will_be_awaited()) {
                return Ok(());
            }
        } else if self.pollers.load(Relaxed) & poller == 0 {
            self.pollers.fetch_or(poller, Relaxed);
        }
        driver::poll_in_vain(self.drivers().map(Arc::as_ref), &self.queue);
        Ok(())
    }

    #[inline]
    fn drivers(&self) -> impl Iterator<Item = &Arc<Driver>> {
        let shards = self.shards.load(Relaxed);
        let fed =
            (0..u16::BITS - shards.leading_zeros()).filter(move |shard| shards >> shard & 1 == 1);
        fed.filter_map(|shard| self.context.device.started(shard as usize))
    }
}

impl Drop for CqInner {
    fn drop(&mut self) {
        self.context.forget(self.herald.token);
        if self.context.check_process().is_ok() {
            self.herald.subscription.get().inspect(|subscription| subscription.cancel());
        }
    }
}
