//! Queue pairs.

use std::sync::{Arc, Mutex};

use rxe_control::inventory::Object;
use rxe_core::event::Observer;
use rxe_core::failure::Failure;
use rxe_core::limits::QPS_PER_SHARD;
use rxe_core::link::Flow;
use rxe_core::qp::{
    Attributes, Changes, ModifyError, QpConfig, QpHandle, QpKind, Receives, SendCapacity, State,
};
use rxe_core::queue::ReceiveQueue;
use rxe_core::shard::CreateError;
use rxe_core::{Gid, Qpn};

use super::context::Domain;
use super::cq::CqInner;
use super::listing::Listing;
use super::srq::{SrqInner, XRC_SHARD};
use super::watcher::Watcher;
use crate::clock::now;
use crate::driver::Driver;
use crate::{Context, Cq, Error, MAX_SHARDS, Pd, Srq, Xrcd, lock};

/// What a queue pair is made of.
#[derive(Clone, Copy)]
pub struct QpSpec<'a> {
    /// Any kind but [`QpKind::XrcReceive`], which [`Xrcd::create_qp`] makes.
    pub kind: QpKind,
    /// The size of its send queue.
    pub capacity: SendCapacity,
    /// Where sends complete.
    pub send_cq: &'a Cq,
    /// Whether every send is reported, marked or not.
    pub signal_all: bool,
    /// Where its receives come from.
    pub receives: ReceiveSpec<'a>,
    /// Its shard, if a thread domain has chosen one.
    pub shard: Option<usize>,
    /// Names it in events.
    pub token: u64,
}

/// Where a queue pair's receives come from, and where they complete.
#[derive(Clone, Copy)]
#[expect(missing_docs, reason = "the variants describe their fields")]
pub enum ReceiveSpec<'a> {
    /// A queue of its own, for `depth` receives of `sges` buffers each.
    Own { depth: u32, sges: u32, cq: &'a Cq },
    /// A shared receive queue.
    Shared { srq: &'a Srq, cq: &'a Cq },
    /// Nowhere, for [`QpKind::XrcSend`].
    None,
}

/// A queue pair. Once it has been dropped, the engine touches none of its buffers again, and no
/// completion or event of its is left.
pub struct Qp {
    pub(super) handle: QpHandle,
    pub(super) driver: Arc<Driver>,
    watcher: Arc<Watcher>,
    groups: Mutex<Vec<Gid>>,
    token: u64,
    /// Its completion queues and shared receive queue, which it keeps alive.
    queues: (Vec<Arc<CqInner>>, Option<Arc<SrqInner>>),
    domain: Arc<Domain>,
    listing: Listing,
}

impl Pd {
    /// Makes a queue pair, in [`State::Reset`].
    pub fn create_qp(&self, spec: QpSpec<'_>) -> Result<Qp, Error> {
        let device = &self.context().device;
        let (srq, receive_cq) = match (spec.kind, spec.receives) {
            (QpKind::XrcSend, ReceiveSpec::None) => (None, None),
            (QpKind::XrcSend | QpKind::XrcReceive, _) | (_, ReceiveSpec::None) => {
                return Err(Error::Queues(spec.kind));
            }
            (_, ReceiveSpec::Own { cq, .. }) => (None, Some(cq)),
            (_, ReceiveSpec::Shared { srq, .. }) if srq.number().is_some() => {
                return Err(Error::Queues(spec.kind));
            }
            (_, ReceiveSpec::Shared { srq, cq }) => (Some(Arc::clone(&srq.0)), Some(cq)),
        };
        let cqs: Vec<_> =
            [spec.send_cq].into_iter().chain(receive_cq).map(|cq| Arc::clone(&cq.0)).collect();
        cqs.iter().try_for_each(|cq| device.same_as(&cq.context.device))?;
        srq.iter().try_for_each(|srq| device.same_as(&srq.pd.context.device))?;

        let queue = match spec.receives {
            ReceiveSpec::Own { depth, sges, .. } => {
                Some(Arc::new(ReceiveQueue::new(self.0.id, depth, sges, Arc::new(|_| {}))?))
            }
            _ => srq.as_ref().map(|srq| Arc::clone(&srq.queue)),
        };
        let shared = srq.is_some();
        let config = |observer| QpConfig {
            kind: spec.kind,
            pd: self.0.id,
            capacity: spec.capacity,
            send_cq: Some(Arc::clone(&spec.send_cq.0.queue)),
            signal_all: spec.signal_all,
            receives: (queue.clone().zip(receive_cq)).map(|(queue, cq)| Receives {
                queue,
                shared,
                cq: Arc::clone(&cq.0.queue),
            }),
            observer,
        };
        device.check()?;
        let shard = spec.shard.unwrap_or_else(|| CqInner::place(&cqs));
        Qp::new(&self.0, shard, spec.token, (cqs, srq), config)
    }
}

impl Xrcd {
    /// Makes a queue pair of [`QpKind::XrcReceive`].
    pub fn create_qp(&self, token: u64) -> Result<Qp, Error> {
        Qp::new(&self.0, XRC_SHARD, token, Default::default(), |observer| QpConfig {
            kind: QpKind::XrcReceive,
            pd: self.0.id,
            capacity: SendCapacity::default(),
            send_cq: None,
            signal_all: false,
            receives: None,
            observer,
        })
    }
}

impl Qp {
    /// Creates the queue pair on shard `first`, or on the next that is not full.
    fn new(
        domain: &Arc<Domain>,
        first: usize,
        token: u64,
        queues: (Vec<Arc<CqInner>>, Option<Arc<SrqInner>>),
        config: impl Fn(Arc<dyn Observer>) -> QpConfig,
    ) -> Result<Self, Error> {
        Error::unless_room(0, "a queue pair")?;
        for index in (0..MAX_SHARDS).map(|step| (first % MAX_SHARDS + step) % MAX_SHARDS) {
            let (index, driver) = domain.context.device.shard_or_any(index)?;
            let driver = Arc::clone(driver);
            let watcher = Arc::new(Watcher::new(
                domain.context.raiser(token),
                token,
                Arc::clone(&driver.stats),
            ));
            let handle = match driver.with(|shard, _| shard.create_qp(config(watcher.clone())))? {
                Ok(handle) => handle,
                Err(CreateError::Size(error)) => return Err(error.into()),
                Err(CreateError::OutOfMemory) => return Err(Error::NoMemory("a queue pair")),
                Err(CreateError::Full) => continue,
            };
            watcher.show(handle.qpn(), handle.kind(), Attributes::default());
            queues.0.iter().for_each(|cq| cq.fed_by(index));
            let (groups, domain) = (Mutex::default(), Arc::clone(domain));
            let listing = Listing::blank(&domain.context.device);
            let qp = Self { handle, driver, watcher, groups, token, queues, domain, listing };
            qp.list(&Attributes::default());
            return Ok(qp);
        }
        Err(Error::Exhausted { what: "queue pairs", limit: MAX_SHARDS * QPS_PER_SHARD })
    }

    fn list(&self, attributes: &Attributes) {
        let (cqs, srq) = &self.queues;
        self.listing.show(Object::Qp {
            qpn: self.qpn(),
            pd: self.domain.listing.number,
            cqs: [0, 1].map(|n| cqs.get(n).map(|cq| cq.listing.number).unwrap_or_default()),
            srq: srq.as_ref().map(|srq| srq.listing.number).unwrap_or_default(),
            send_psn: attributes.send_psn.get(),
            receive_psn: attributes.receive_psn.get(),
        });
    }

    /// Its context.
    pub fn context(&self) -> &Context {
        &self.domain.context
    }

    /// Its number.
    pub fn qpn(&self) -> Qpn {
        self.handle.qpn()
    }

    /// Its kind.
    pub fn kind(&self) -> QpKind {
        self.handle.kind()
    }

    /// Whether it receives through a shared queue.
    pub fn has_srq(&self) -> bool {
        self.queues.1.is_some()
    }

    /// Its state.
    pub fn state(&self) -> State {
        self.handle.state()
    }

    /// The size of its send queue.
    pub fn capacity(&self) -> SendCapacity {
        self.handle.capacity()
    }

    /// Why it last failed, if it has since it was reset.
    pub fn failure(&self) -> Option<Failure> {
        self.context().check_process().ok().and_then(|()| self.watcher.failure())
    }

    /// Changes its state and attributes. A held ACK is sent first. After a move to
    /// [`State::Reset`] the engine touches none of the buffers that had been posted, and the
    /// completions that were waiting are gone.
    pub fn modify(&self, changes: &Changes) -> Result<(), Error> {
        let qpn = self.qpn();
        let changed = self.driver.with(|shard, wire| {
            // Checked here, so that it cannot slip past the flush of a device that is being lost.
            if !matches!(changes.state, Some(State::Reset | State::Error)) {
                self.context().device.check()?;
            }
            shard.modify_qp(qpn, changes, wire, now())?;
            if changes.state == Some(State::Reset) {
                self.purge();
            }
            let changed = shard.query_qp(qpn);
            changed.inspect(|&(kind, attributes)| self.watcher.show(qpn, kind, attributes));
            if let (Some(checker), Some((_, attributes))) = (rxe_check::checker(), &changed) {
                checker.ledger.modified(self.token, changes, attributes);
            }
            Ok::<_, Error>(changed)
        })??;
        changed.inspect(|(_, attributes)| self.list(attributes));
        if let Some((_, Attributes { route, peer_qpn, .. })) = changed
            && changes.route.is_some()
        {
            self.driver.approach(Flow { route, slot: peer_qpn.slot() }.ends());
        }
        Ok(())
    }

    /// Its attributes.
    pub fn query(&self) -> Result<Attributes, Error> {
        let found = self.driver.with(|shard, _| shard.query_qp(self.qpn()))?;
        Ok(found.ok_or(ModifyError::UnknownQp(self.qpn()))?.1)
    }

    /// Whether shared memory now carries the packets to its connected peer.
    pub fn uses_shared_memory(&self) -> Result<bool, Error> {
        let Attributes { route, peer_qpn, .. } = self.query()?;
        self.driver.with(|_, wire| wire.has_ring(&Flow { route, slot: peer_qpn.slot() }))
    }

    /// Has it receive what is sent to a multicast group. Asking twice changes nothing.
    pub fn attach_multicast(&self, group: Gid) -> Result<(), Error> {
        let device = &self.context().device;
        device.check()?;
        if self.kind() != QpKind::Ud {
            return Err(Error::NotDatagram);
        }
        if !group.is_multicast() {
            return Err(Error::NotMulticast(group));
        }
        let mut groups = lock(&self.groups);
        if !groups.contains(&group) {
            device.session.client.join(device.id, self.driver.slot, group)?;
            self.driver.with(|shard, _| {
                if let Ok(info) = device.info() {
                    shard.echoes_mut().set_own_addresses(info.gids.iter().flatten().copied());
                }
                shard.attach(self.qpn(), group);
            })?;
            groups.push(group);
        }
        Ok(())
    }

    /// Keeps from it what it sends to its own groups. Their other members still get that.
    pub fn block_own_multicast(&self) -> Result<(), Error> {
        self.driver.with(|shard, _| shard.echoes_mut().block(self.qpn()))
    }

    /// Undoes [`attach_multicast`](Self::attach_multicast).
    pub fn detach_multicast(&self, group: Gid) -> Result<(), Error> {
        self.context().check_process()?;
        let mut groups = lock(&self.groups);
        let place =
            groups.iter().position(|&joined| joined == group).ok_or(Error::NotAttached(group))?;
        groups.swap_remove(place);
        self.driver.with(|shard, _| shard.detach(self.qpn(), group))?;
        self.leave(group);
        Ok(())
    }

    /// Whether it is attached to any multicast group.
    pub fn in_groups(&self) -> bool {
        self.context().check_process().is_ok() && !lock(&self.groups).is_empty()
    }

    /// Removes its completions. The caller has the shard, so none is added meanwhile, nor is its
    /// number given to another.
    fn purge(&self) {
        let (cqs, srq) = &self.queues;
        let receives = !srq.as_ref().is_some_and(|srq| srq.is_accounted());
        cqs.iter().for_each(|cq| cq.queue.purge(self.qpn(), receives));
        if self.kind() == QpKind::XrcReceive {
            self.domain.outlets.purge(self.qpn());
        }
    }

    fn leave(&self, group: Gid) {
        let device = &self.context().device;
        // A daemon that cannot be told has no membership to drop.
        _ = device.session.client.leave(device.id, self.driver.slot, group);
    }
}

impl Drop for Qp {
    fn drop(&mut self) {
        let qpn = self.qpn();
        let destroyed = self.driver.with(|shard, wire| {
            shard.destroy_qp(qpn, wire);
            self.purge();
            self.driver.stats.clear_qp(qpn.index());
        });
        if destroyed.is_ok() {
            lock(&self.groups).iter().for_each(|&group| self.leave(group));
            self.context().forget(self.token);
        }
    }
}
