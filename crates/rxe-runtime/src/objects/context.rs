//! An open device, its asynchronous events, and its domains.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};

use rxe_check::checker;
use rxe_control::DeviceInfo;
use rxe_control::inventory::Object;
use rxe_core::event::Event;
use rxe_core::link::Route;
use rxe_core::{Gid, memory};

use super::channel::Channel;
use super::listing::Listing;
use crate::device::Device;
use crate::{Engine, Error, EventQueue, Permit, lock};

/// A program that never reads its events keeps no more than this many about the port.
const MAX_PORT_EVENTS: usize = 4096;

/// Something that happened apart from any work request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AsyncEvent {
    /// It happened to a queue or queue pair. None is left waiting once that has been dropped.
    Object {
        /// The token that the object was created with, which no other live object may have.
        token: u64,
        /// What happened.
        event: Event,
    },
    /// The link has come up.
    PortActive,
    /// The link has gone down.
    PortError,
    /// The GID table has changed.
    GidChange,
    /// The device has gone, and all its queue pairs have been flushed.
    DeviceFatal,
}

/// The queues on which a context's threads may be waiting.
pub(crate) struct Listeners {
    pub(super) events: EventQueue<AsyncEvent>,
    pub(super) channels: Mutex<Vec<Weak<Channel>>>,
}

impl Listeners {
    pub(super) fn object_event(&self, token: u64, event: Event) {
        if event == Event::CqOverflow {
            checker().inspect(|checker| checker.ledger.overflowed(token));
        }
        self.events.push(Some(token), AsyncEvent::Object { token, event });
    }

    pub(crate) fn port_event(&self, event: AsyncEvent) {
        if self.events.waiting() < MAX_PORT_EVENTS {
            self.events.push(None, event);
        }
    }

    pub(crate) fn device_lost(&self) {
        self.events.push(None, AsyncEvent::DeviceFatal);
        self.events.close();
        lock(&self.channels).iter().filter_map(Weak::upgrade).for_each(|channel| channel.close());
    }
}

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
}

impl Context {
    pub(crate) fn new(device: Arc<Device>) -> Result<Self, Error> {
        let listeners =
            Arc::new(Listeners { events: EventQueue::new()?, channels: Mutex::default() });
        device.add_context(&listeners)?;
        let listing = Arc::new(Listing::new(&device, Object::Context));
        Ok(Self { device, listeners, listing })
    }

    /// The engine that it was opened through.
    pub fn engine(&self) -> &Arc<Engine> {
        &self.device.engine
    }

    /// The device as it is now.
    pub fn info(&self) -> Result<DeviceInfo, Error> {
        let info = self.device.info()?.clone();
        Ok(DeviceInfo { up: info.up && !crate::orders::is_port_down(), ..info })
    }

    /// Fails in a forked child, which must leave its parent's objects and events alone.
    #[inline]
    pub fn check_process(&self) -> Result<(), Error> {
        self.device.engine.birth.check()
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
