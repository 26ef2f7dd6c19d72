//! Registrations of memory.

#![allow(unsafe_code)]

use std::ops::RangeBounds;
use std::sync::atomic::AtomicU64;

use rxe_runtime::{Mr, Registration};

use super::allocation::fresh_addresses;
use crate::{Access, Error, ObjectId, Pd, Remote, Result, Span};

/// A memory region: bytes that local work can name by [`Span`], and peers by [`Remote`].
///
/// Once it has been dropped the engine never touches those bytes again, and work that still names
/// them fails. [`SharedRegion`](crate::SharedRegion) is a region with memory of its own.
///
/// Registering the program's own memory is unsafe:
///
/// ```compile_fail,E0133
/// # use rxe_verbs::*;
/// # fn misuse(pd: Pd, bytes: &mut [u8]) -> Result<Region> {
/// pd.register(bytes.as_mut_ptr(), bytes.len(), Access::LOCAL_WRITE)
/// # }
/// ```
pub struct Region {
    mr: Mr,
    pd: ObjectId,
}

crate::debug_with!(Region: len, remote);

impl Pd {
    /// Registers `len` bytes of the program's own memory.
    ///
    /// # Safety
    ///
    /// The memory must stay allocated until the region has been dropped, or for ever if it is
    /// leaked. The engine reads or writes it while work that names it is outstanding, and whenever
    /// a peer with the rights asks; no reference that such an access would violate may exist then.
    pub unsafe fn register(&self, start: *mut u8, len: usize, access: Access) -> Result<Region> {
        // SAFETY: the caller promises as much.
        unsafe { Region::register(self, describe(start, len, access, false)?) }
    }

    /// Registers addresses that need not be mapped, now or later. Work that finds them unmapped
    /// fails, and the process gets no signal. Each access costs a system call.
    ///
    /// A null `start` with a `len` of `usize::MAX` covers all of memory; a place in that region has
    /// its real address for an offset.
    ///
    /// # Safety
    ///
    /// As for [`register`](Self::register), for whatever is mapped there at the time.
    pub unsafe fn register_on_demand(
        &self,
        start: *mut u8,
        len: usize,
        access: Access,
    ) -> Result<Region> {
        // SAFETY: the caller promises as much.
        unsafe { Region::register(self, describe(start, len, access, true)?) }
    }

    /// Brings in the pages of part of an on-demand region, to be read or `for_writing`.
    pub fn prefetch(&self, span: Span, for_writing: bool) -> Result<()> {
        self.inner.prefetch(&[span.sge(self.id)?], for_writing).map_err(Error::runtime)
    }
}

fn describe(
    start: *mut u8,
    length: usize,
    access: Access,
    on_demand: bool,
) -> Result<Registration> {
    let address = start.expose_provenance();
    let iova = match (address, length) {
        (0, usize::MAX) => 0,
        // Checked here, so that a refused length uses up no addresses.
        _ if length as u64 > 1 << 57 => {
            return Err(Error::invalid(format!("{length} bytes are more than any address space")));
        }
        _ => fresh_addresses(address, length)?,
    };
    Ok(Registration { address, length, iova, access: access.raw(), on_demand, in_words: false })
}

impl Region {
    pub(super) fn new(mr: Mr, pd: &Pd) -> Self {
        Self { mr, pd: pd.id }
    }

    /// # Safety
    ///
    /// The words must outlive the region, and have at least `len` bytes.
    pub(super) unsafe fn in_words(
        pd: &Pd,
        words: &[AtomicU64],
        len: usize,
        access: Access,
    ) -> Result<Self> {
        let plain = describe(words.as_ptr().cast_mut().cast(), len, access, false)?;
        // SAFETY: the caller's promise, and the engine's accesses are as atomic as anyone's.
        unsafe { Self::register(pd, Registration { in_words: true, ..plain }) }
    }

    unsafe fn register(pd: &Pd, registration: Registration) -> Result<Self> {
        // SAFETY: the callers pass their own callers' promise on.
        unsafe { pd.inner.register(registration) }
            .map(|mr| Self::new(mr, pd))
            .map_err(Error::runtime)
    }

    /// Its length in bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.mr.registration().length
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// What a peer must know to reach its first byte.
    #[inline]
    pub fn remote(&self) -> Remote {
        Remote { address: self.mr.registration().iova, rkey: self.mr.rkey() }
    }

    /// Names part of it, for local work or a window.
    #[inline]
    pub fn span(&self, range: impl RangeBounds<usize>) -> Result<Span> {
        super::within(range, self.len()).map(|range| self.span_at(range.start, range.len()))
    }

    #[inline]
    pub(super) fn span_at(&self, offset: usize, len: usize) -> Span {
        let address = self.remote().address + offset as u64;
        Span { pd: self.pd, lkey: self.mr.lkey(), address, len }
    }

    /// Changes its domain, its memory and its rights in one step, or on an error not at all. It
    /// keeps its key, and its address too if the memory stays the same.
    ///
    /// # Safety
    ///
    /// As for the call that registered it.
    pub unsafe fn reregister(
        &mut self,
        pd: &Pd,
        start: *mut u8,
        len: usize,
        access: Access,
    ) -> Result<()> {
        let old = self.mr.registration();
        let new = match (start.addr(), len) == (old.address, old.length) {
            true => Registration { access: access.raw(), ..old },
            false => describe(start, len, access, old.on_demand)?,
        };
        // SAFETY: the caller promises as much.
        unsafe { self.mr.reregister(Some(&pd.inner), new) }.map_err(Error::runtime)?;
        self.pd = pd.id;
        Ok(())
    }
}
