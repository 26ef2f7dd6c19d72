//! An open device and its domains.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use rxe_check::checker;
use rxe_control::DeviceInfo;
use rxe_control::inventory::Object;
use rxe_core::event::Event;
use rxe_core::link::Route;
use rxe_core::{Gid, memory};

use super::listing::Listing;
use super::outlets::Outlets;
use crate::device::{AsyncEvent, Device, Listeners};
use crate::{Engine, Error, EventQueue, Permit, disturbance};

/// Where to send, as a program states it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Destination {
    /// The peer, or a multicast group.
    pub gid: Gid,
    /// Which of the port's GIDs to send from.
    pub source_index: usize,
    /// The TOS or traffic class.
    pub traffic_class: u8,
    /// Counts only for multicast. As on Linux, unicast uses the system's.
    pub hop_limit: u8,
}

/// An open device. Clones share one queue of events.
#[derive(Clone)]
pub struct Context {
    pub(super) device: Arc<Device>,
    pub(super) listeners: Arc<Listeners>,
    pub(super) listing: Arc<Listing>,
    /// It tells the device of changes.
    engine: Arc<Engine>,
}

impl Context {
    pub(crate) fn new(engine: &Arc<Engine>, device: Arc<Device>) -> Result<Self, Error> {
        let listeners =
            Arc::new(Listeners { events: EventQueue::new()?, channels: Mutex::default() });
        device.add_context(&listeners)?;
        let listing = Arc::new(Listing::new(&device, Object::Context));
        Ok(Self { device, listeners, listing, engine: Arc::clone(engine) })
    }

    /// The engine that it was opened through.
    pub fn engine(&self) -> &Arc<Engine> {
        &self.engine
    }

    /// The device as it is now.
    pub fn info(&self) -> Result<DeviceInfo, Error> {
        let info = self.device.info()?.clone();
        Ok(DeviceInfo { up: info.up && !disturbance::is_port_down(), ..info })
    }

    /// Fails in a forked child, which must leave its parent's objects and events alone.
    #[inline]
    pub fn check_process(&self) -> Result<(), Error> {
        self.device.session.birth.check()
    }

    /// The asynchronous events.
    pub fn events(&self) -> &EventQueue<AsyncEvent> {
        &self.listeners.events
    }

    /// Checks a destination against the GID table. The result is all that an address handle holds.
    pub fn route(&self, to: Destination) -> Result<Route, Error> {
        let Destination { gid: destination, source_index: index, traffic_class, hop_limit } = to;
        let source =
            self.device.info()?.gids.get(index).copied().flatten().ok_or(Error::NoGid(index))?;
        if destination.ip().is_unspecified() {
            return Err(Error::NoDestination);
        }
        if source.is_ipv4() != destination.is_ipv4() {
            return Err(Error::AddressFamily { index, ours: source, theirs: destination });
        }
        self.device.await_source(source);
        let hop_limit = if destination.is_multicast() { hop_limit } else { 0 };
        Ok(Route { source, destination, traffic_class, hop_limit })
    }

    /// Leave to keep a [`route`](Self::route) on the heap as an address handle.
    pub fn permit_address_handle(&self) -> Result<Permit, Error> {
        self.device.quotas.address_handles.take("address handles")
    }

    /// Handles every packet that has arrived for this process on the device.
    pub fn drain(&self) -> Result<(), Error> {
        self.device.drivers().try_for_each(|driver| driver.drain())
    }

    /// Makes a protection domain.
    pub fn alloc_pd(&self) -> Result<Pd, Error> {
        let pd = self.domain()?;
        pd.listing.show(Object::Pd { context: self.listing.number });
        Ok(Pd(pd))
    }

    /// Makes an XRC domain, which belongs to this process.
    pub fn alloc_xrcd(&self) -> Result<Xrcd, Error> {
        self.domain().map(Xrcd)
    }

    fn domain(&self) -> Result<Arc<Domain>, Error> {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        self.device.check()?;
        Ok(Arc::new(Domain {
            context: self.clone(),
            id: memory::Pd(NEXT.fetch_add(1, Relaxed)),
            _permit: self.device.quotas.domains.take("domains")?,
            listing: Listing::blank(&self.device),
            outlets: Outlets::default(),
        }))
    }

    /// Raises an object's events, without keeping the device open.
    pub(super) fn raiser(&self, token: u64) -> impl Fn(Event) + Send + Sync + use<> {
        let listeners = Arc::clone(&self.listeners);
        move |event| listeners.object_event(token, event)
    }

    /// Withdraws the events of an object that is going.
    pub(super) fn forget(&self, gone: u64) {
        if self.check_process().is_ok() {
            self.events().withdraw(gone);
            checker().inspect(|checker| checker.ledger.destroyed(gone));
        }
    }
}

pub(super) struct Domain {
    pub(super) context: Context,
    pub(super) id: memory::Pd,
    _permit: Permit,
    pub(super) listing: Listing,
    /// For an XRC domain. Those of accounted queues are left out.
    pub(super) outlets: Outlets,
}

/// A protection domain.
pub struct Pd(pub(super) Arc<Domain>);

impl Pd {
    /// What keys know it by.
    pub fn id(&self) -> memory::Pd {
        self.0.id
    }

    /// Its context.
    pub fn context(&self) -> &Context {
        &self.0.context
    }
}

/// An XRC domain.
pub struct Xrcd(pub(super) Arc<Domain>);
