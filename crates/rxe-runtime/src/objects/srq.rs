//! Shared receive queues.

#![allow(unsafe_code, reason = "posting is unsafe to call, though nothing here is")]

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use rxe_control::inventory::Object;
use rxe_core::Srqn;
use rxe_core::event::{Event, Observer};
use rxe_core::limits::{QUEUE_DEPTH, Range};
use rxe_core::qp::XrcQueue;
use rxe_core::queue::ReceiveQueue;
use rxe_core::work::Sge;

use super::context::Domain;
use super::cq::CqInner;
use super::listing::Listing;
use crate::device::Listeners;
use crate::{Cq, Error, Pd, Permit, Xrcd, lock};

/// Where XRC's receiving queue pairs go, which have no completion queue to follow.
pub(super) const XRC_SHARD: usize = 0;

const DEPTH: Range = Range::new("a shared receive queue's depth", 1, QUEUE_DEPTH.max);

/// What a shared receive queue is made of.
#[derive(Clone, Copy)]
pub struct SrqSpec<'a> {
    /// How many receives fit.
    pub depth: u32,
    /// How many buffers each may have.
    pub sges: u32,
    /// For one that XRC senders name: its domain, and where its receives complete.
    pub xrc: Option<(&'a Xrcd, &'a Cq)>,
    /// Whether its user must get every receive back. If so, their completions outlive the queue
    /// pairs that took them, and those that can have none are [listed](Srq::take_abandoned).
    pub accounted: bool,
    /// Names it in events.
    pub token: u64,
}

/// A shared receive queue.
pub struct Srq(pub(super) Arc<SrqInner>);

pub(super) struct SrqInner {
    pub(super) pd: Arc<Domain>,
    pub(super) queue: Arc<ReceiveQueue>,
    xrc: Option<(Srqn, Arc<Domain>, Arc<CqInner>)>,
    clerk: Arc<Clerk>,
    _permit: Permit,
    pub(super) listing: Listing,
}

/// Hears from the engine about one queue, without keeping the device open.
struct Clerk {
    token: u64,
    listeners: Arc<Listeners>,
    /// Only an accounted queue has this list.
    abandoned: Option<Mutex<Vec<u64>>>,
    /// Whether the list has anything, so that asking takes no lock.
    any_abandoned: AtomicBool,
}

impl Observer for Clerk {
    fn event(&self, event: Event) {
        self.listeners.object_event(self.token, event);
    }

    fn abandoned(&self, id: u64) {
        if let Some(mut ids) = self.abandoned.as_ref().map(lock) {
            ids.push(id);
            self.any_abandoned.store(true, Relaxed);
        }
    }
}

impl SrqInner {
    pub(super) fn is_accounted(&self) -> bool {
        self.clerk.abandoned.is_some()
    }
}

impl Pd {
    /// Makes a shared receive queue.
    pub fn create_srq(&self, spec: SrqSpec<'_>) -> Result<Srq, Error> {
        let (context, token) = (self.context(), spec.token);
        context.device.check()?;
        let _permit = context.device.quotas.srqs.take("shared receive queues")?;
        let (listeners, abandoned) =
            (Arc::clone(&context.listeners), spec.accounted.then(Mutex::default));
        let clerk = Arc::new(Clerk { token, listeners, abandoned, any_abandoned: false.into() });
        let observer = Arc::clone(&clerk);
        let queue =
            Arc::new(ReceiveQueue::new(self.0.id, DEPTH.check(spec.depth)?, spec.sges, observer)?);
        let xrc = spec.xrc.map(|(domain, cq)| {
            let (domain, cq) = (&domain.0, &cq.0);
            context.device.same_as(&domain.context.device)?;
            context.device.same_as(&cq.context.device)?;
            cq.fed_by(XRC_SHARD);
            let target = XrcQueue {
                domain: domain.id,
                queue: Arc::clone(&queue),
                cq: Arc::clone(&cq.queue),
            };
            let number = context.device.add_xrc_queue(target)?;
            if !spec.accounted {
                domain.outlets.add(&cq.queue);
            }
            Ok::<_, Error>((number, Arc::clone(domain), Arc::clone(cq)))
        });
        let xrc_cq = spec.xrc.map(|(_, cq)| cq.0.listing.number);
        Ok(Srq(Arc::new(SrqInner {
            pd: Arc::clone(&self.0),
            xrc: xrc.transpose()?,
            queue,
            clerk,
            _permit,
            listing: Listing::new(
                &context.device,
                Object::Srq { pd: self.0.listing.number, xrc_cq },
            ),
        })))
    }
}

impl Srq {
    /// Adds a receive.
    ///
    /// # Safety
    ///
    /// The engine may write the buffers until the receive completes or the queue is gone, so no
    /// reference to them may exist meanwhile.
    #[inline]
    pub unsafe fn post(&self, id: u64, sges: &[Sge]) -> Result<(), Error> {
        self.0.pd.context.check_process()?;
        Ok(self.0.queue.post(id, sges)?)
    }

    /// The receives of an accounted queue that the engine has let go of with no completion, since
    /// the last call.
    #[inline]
    pub fn take_abandoned(&self) -> Vec<u64> {
        let Clerk { abandoned, any_abandoned, .. } = &*self.0.clerk;
        let wanted = any_abandoned.load(Relaxed) && self.0.pd.context.check_process().is_ok();
        let Some(mut ids) = abandoned.as_ref().filter(|_| wanted).map(lock) else {
            return Vec::new();
        };
        any_abandoned.store(false, Relaxed);
        std::mem::take(&mut ids)
    }

    /// Changes the depth, the low-water mark, or both; on an error, neither.
    pub fn modify(&self, depth: Option<u32>, low_water: Option<u32>) -> Result<(), Error> {
        self.0.pd.context.device.check()?;
        let capacity = DEPTH.check(depth.unwrap_or(self.depth()))?;
        Range::new("the queue's low-water mark", 0, capacity)
            .check(low_water.unwrap_or(self.low_water()))?;
        depth.map_or(Ok(()), |depth| self.0.queue.resize(depth))?;
        Ok(low_water.map_or(Ok(()), |level| self.0.queue.arm(level))?)
    }

    /// How many receives fit.
    pub fn depth(&self) -> u32 {
        self.0.queue.capacity()
    }

    /// How many buffers each may have.
    pub fn sges(&self) -> u32 {
        self.0.queue.max_sges()
    }

    /// The level below which an event is raised, or 0 if none is due.
    pub fn low_water(&self) -> u32 {
        self.0.queue.low_water()
    }

    /// The number by which XRC senders name it.
    pub fn number(&self) -> Option<Srqn> {
        self.0.xrc.as_ref().map(|(number, ..)| *number)
    }
}

impl Drop for SrqInner {
    fn drop(&mut self) {
        if let Some((number, domain, cq)) = &self.xrc {
            let purge = !self.is_accounted() && self.pd.context.check_process().is_ok();
            self.pd.context.device.remove_xrc_queue(*number, purge);
            if purge {
                domain.outlets.remove(&cq.queue);
            }
        }
        self.pd.context.forget(self.clerk.token);
    }
}
