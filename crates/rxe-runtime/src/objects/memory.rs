//! Memory regions and windows.

#![allow(unsafe_code)]

use std::sync::Arc;

use rxe_check::checker;
use rxe_control::inventory::Object;
use rxe_core::memory::{Access, Denied, Grant, Guard, Mapping, Region, Window, WindowKind};
use rxe_core::work::Sge;
use rxe_core::{Lkey, Rkey};
use rxe_guest::Memo;
use rxe_guest::signals::{self, Calm};

use super::block::Block;
use super::context::Domain;
use super::listing::Listing;
use crate::sys::memory::{self, KernelCopy};
use crate::unmapping::Watch;
use crate::words::WordCopy;
use crate::{Error, Pd};

/// With `RXE_CHECKED_MEMORY=1` every region is reached as on-demand ones are, which needs no
/// signal handler.
static ALWAYS_GUARDED: Memo = Memo::new(|| {
    let is_wanted = std::env::var_os("RXE_CHECKED_MEMORY").is_some_and(|value| value == "1");
    (is_wanted && memory::on_demand_works()).into()
});

/// Memory to register.
#[derive(Clone, Copy, Debug)]
pub struct Registration {
    /// Where it is, with its provenance exposed.
    pub address: usize,
    /// Its length. All of memory is `usize::MAX` bytes at address 0, on demand.
    pub length: usize,
    /// The address by which work requests and peers know its first byte, unless it is zero-based.
    pub iova: u64,
    /// What may be done to it.
    pub access: Access,
    /// Whether it need not be mapped, now or later. Work that finds it unmapped fails.
    pub on_demand: bool,
    /// Whether the engine must reach it as [`words`](crate::words) does. The aligned words that it
    /// touches must then be live `AtomicU64`s, and others may use them as such at any time.
    pub in_words: bool,
}

impl Registration {
    fn listed_in(&self, pd: &Domain) -> Object {
        Object::Mr { pd: pd.listing.number, length: self.length as u64 }
    }

    fn check(&self, pd: &Domain) -> Result<(Grant, Mapping), Error> {
        let Self { address, length, iova, access, on_demand, in_words } = *self;
        let writable = access.contains(Access::LOCAL_WRITE);
        if access.lets_peers_write() && !writable {
            return Err(Error::NeedsLocalWrite);
        }
        let start = if access.contains(Access::ZERO_BASED) { 0 } else { iova };
        let wraps = |address| Error::Wraps { address, length: length as u64 };
        let end = address.checked_add(length).ok_or(wraps(address as u64))?;
        start.checked_add((length as u64).saturating_sub(1)).ok_or(wraps(start))?;
        if on_demand && !memory::on_demand_works() {
            return Err(Error::NoOnDemand);
        }
        if !on_demand && !memory::populate(address..end, writable) {
            return Err(Error::Unmapped { address, length, writable });
        }
        let guard = (on_demand || ALWAYS_GUARDED.holds()).then_some(&KernelCopy as &dyn Guard);
        let guard = if in_words { Some(&WordCopy as &dyn Guard) } else { guard };
        if guard.is_none() {
            signals::catch_faults();
        }
        Ok((Grant { pd: pd.id, start, length: length as u64, access }, Mapping { address, guard }))
    }

    /// An on-demand region means whatever is mapped at its addresses, and words are ours.
    fn watch(&self, region: &Arc<Region>, pd: &Domain) -> Option<Watch> {
        (!self.on_demand && !self.in_words).then(|| Watch::new(region, &pd.context.device))
    }
}

/// A memory region. Once it has been dropped, the engine does not touch the memory again.
pub struct Mr {
    watch: Option<Watch>,
    pd: Arc<Domain>,
    region: Arc<Region>,
    registration: Registration,
    /// The device memory that it lies in.
    pub(super) block: Option<Arc<Block>>,
    listing: Listing,
}

impl Pd {
    /// Registers memory.
    ///
    /// # Safety
    ///
    /// Until the region is dropped nothing else may be mapped there, unless it is on demand or
    /// [`unmapped`](crate::unmapped) has been told. The engine reads and writes the memory
    /// when posted work says so, and whenever a peer with the rights asks, so
    /// no reference to the bytes concerned may exist at such a time.
    pub unsafe fn register(&self, registration: Registration) -> Result<Mr, Error> {
        let device = &self.context().device;
        let (grant, mapping) = registration.check(&self.0)?;
        let _calm = Calm::begin();
        let mut tables = device.tables()?;
        // SAFETY: the caller promises as much, and dropping the `Mr` empties every table.
        let region = Arc::new(unsafe { Region::new(device.draw_key(&tables)?.0, grant, mapping) });
        let watch = registration.watch(&region, &self.0);
        device.change_keys(&mut tables, |keys| keys.insert_region(Arc::clone(&region)));
        checker().inspect(|checker| checker.ledger.registered(&region));
        let listing = Listing::new(device, registration.listed_in(&self.0));
        Ok(Mr { watch, pd: Arc::clone(&self.0), region, registration, block: None, listing })
    }

    /// Brings in the pages of some parts of on-demand regions.
    pub fn prefetch(&self, sges: &[Sge], writable: bool) -> Result<(), Error> {
        let needed = if writable { Access::LOCAL_WRITE } else { Access::empty() };
        sges.iter().try_for_each(|sge| {
            let (grant, mapping) = {
                let tables = self.context().device.tables()?;
                tables.keys.region(sge.lkey).map(|region| (region.grant(), region.mapping()))?
            };
            mapping.guard.filter(|guard| guard.is_for_absent_pages()).ok_or(Error::NotOnDemand)?;
            let offset = grant.admit(self.0.id, sge.address, sge.length.into(), needed)?;
            let start = mapping.address + offset as usize;
            let present = memory::populate(start..start + sge.length as usize, writable);
            if present { Ok(()) } else { Err(Denied::Unmapped.into()) }
        })
    }

    /// Makes an unbound window.
    pub fn alloc_mw(&self, kind: WindowKind) -> Result<Mw, Error> {
        let device = &self.context().device;
        let mut tables = device.tables()?;
        let rkey = device.draw_key(&tables)?;
        let window = Arc::new(Window::new(rkey, self.0.id, kind));
        device.change_keys(&mut tables, |keys| keys.insert_window(Arc::clone(&window)));
        Ok(Mw { pd: Arc::clone(&self.0), window, rkey })
    }
}

impl Mr {
    /// The key for local work.
    pub fn lkey(&self) -> Lkey {
        self.region.lkey()
    }

    /// The key for peers.
    pub fn rkey(&self) -> Rkey {
        self.region.rkey()
    }

    /// What was registered.
    pub fn registration(&self) -> Registration {
        self.registration
    }

    /// Whether a window is bound to it. Dropping it anyway leaves that window granting nothing.
    pub fn has_windows(&self) -> bool {
        self.region.has_windows()
    }

    /// Changes the memory, its rights or its domain in one step, and keeps the keys.
    ///
    /// # Safety
    ///
    /// As for [`Pd::register`].
    pub unsafe fn reregister(
        &mut self,
        pd: Option<&Pd>,
        registration: Registration,
    ) -> Result<(), Error> {
        let pd = Arc::clone(pd.map_or(&self.pd, |pd| &pd.0));
        let device = &pd.context.device;
        device.check().and_then(|()| device.same_as(&self.pd.context.device))?;
        let (grant, mapping) = registration.check(&pd)?;
        if self.has_windows() {
            return Err(Error::WindowBound);
        }
        // SAFETY: the caller promises as much, and dropping the `Mr` empties every table.
        let region = Arc::new(unsafe { Region::new(self.lkey().0, grant, mapping) });
        let (_calm, watch) = (Calm::begin(), registration.watch(&region, &pd));
        device.change_keys(&mut *device.tables()?, |keys| keys.insert_region(Arc::clone(&region)));
        checker().inspect(|checker| checker.ledger.reregistered(&self.region, &region));
        self.watch = watch;
        self.listing.show(registration.listed_in(&pd));
        (self.pd, self.region, self.registration) = (Arc::clone(&pd), region, registration);
        Ok(())
    }
}

impl Drop for Mr {
    fn drop(&mut self) {
        let (device, _calm) = (&self.pd.context.device, Calm::begin());
        if let Ok(mut tables) = device.tables() {
            checker().inspect(|checker| checker.ledger.deregistered(&self.region));
            device.change_keys(&mut tables, |keys| keys.remove(self.rkey()));
        }
    }
}

/// A memory window.
pub struct Mw {
    pd: Arc<Domain>,
    window: Arc<Window>,
    rkey: Rkey,
}

impl Mw {
    /// Its first key. Each bind gives it another, which differs in the low eight bits.
    pub fn rkey(&self) -> Rkey {
        self.rkey
    }
}

impl Drop for Mw {
    fn drop(&mut self) {
        let device = &self.pd.context.device;
        if let Ok(mut tables) = device.tables() {
            device.change_keys(&mut tables, |keys| keys.remove(self.rkey));
            self.window.unbind(&tables.keys);
        }
    }
}
