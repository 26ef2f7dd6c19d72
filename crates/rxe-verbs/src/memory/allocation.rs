//! Memory that this crate owns, and the addresses by which the engine knows it.

#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::{Error, ErrorKind, Result};

/// Enough for any atomic, and little enough for the allocator to hand out zeroed pages untouched.
const ALIGN: usize = 8;

/// Zeroed bytes on the heap, to which this type never makes a reference.
pub(super) struct Allocation {
    start: NonNull<u8>,
    layout: Layout,
}

// SAFETY: it owns plain bytes, and only hands out a pointer to them.
unsafe impl Send for Allocation {}
// SAFETY: as above.
unsafe impl Sync for Allocation {}

impl Allocation {
    pub(super) fn new(len: usize) -> Result<Self> {
        let refusal = || Error::new(ErrorKind::Exhausted, format!("cannot allocate {len} bytes"));
        let layout = Layout::from_size_align(len.max(1), ALIGN).map_err(|_| refusal())?;
        // SAFETY: the size is not zero.
        let start = NonNull::new(unsafe { alloc::alloc_zeroed(layout) }).ok_or_else(refusal)?;
        Ok(Self { start, layout })
    }

    #[inline]
    pub(super) fn start(&self) -> *mut u8 {
        self.start.as_ptr()
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: it was allocated with this layout.
        unsafe { alloc::dealloc(self.start(), self.layout) };
    }
}

/// Addresses for a new region that no other has had, aligned as its `real` address is.
///
/// Keys are drawn at random and can recur. Addresses cannot, so work that still names a dropped
/// region never reaches a new one. Peers also learn nothing of the process's layout.
pub(super) fn fresh_addresses(real: usize, len: usize) -> Result<u64> {
    const ALIGN: u64 = 4096;
    // Above every real address, which is how a region for all of memory is reached.
    static NEXT: AtomicU64 = AtomicU64::new(1 << 60);
    let advance = |next: u64| next.checked_add(len as u64 / ALIGN * ALIGN)?.checked_add(2 * ALIGN);
    let start = NEXT.fetch_update(Relaxed, Relaxed, advance).map_err(|_| {
        Error::new(ErrorKind::Exhausted, "a process can register only 15 EiB in its life")
    })?;
    Ok(start + real as u64 % ALIGN)
}
