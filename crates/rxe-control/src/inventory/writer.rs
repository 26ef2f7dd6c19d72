//! The client's side of an inventory.

#![allow(unsafe_code)]

use std::io;
use std::num::NonZeroUsize;
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicUsize};

use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};
use nix::sys::stat::fstat;

use super::{MAX_LISTED_OBJECTS, Number, Object, RECORD_LEN, Record};
use crate::DeviceId;

type Place = [AtomicU32; RECORD_LEN / 4];

/// The first word of a place that is taken, but shows nothing yet.
const CLAIMED: u32 = u32::from_ne_bytes([0, 0, 0, 1]);

/// Writes to an inventory. No method takes a lock, allocates or makes a system call.
#[derive(Debug)]
pub struct InventoryWriter {
    places: NonNull<[Place]>,
    /// Where the search for a free place starts.
    lowest_free: AtomicUsize,
}

// SAFETY: the mapping belongs to no thread, and holds only atomics.
unsafe impl Send for InventoryWriter {}
// SAFETY: as above.
unsafe impl Sync for InventoryWriter {}

impl InventoryWriter {
    /// Maps the inventory that a daemon sent.
    pub fn map(memory: BorrowedFd<'_>) -> io::Result<Self> {
        let count = MAX_LISTED_OBJECTS.min(fstat(memory)?.st_size as usize / RECORD_LEN);
        let sealed = fcntl(memory, FcntlArg::F_GET_SEALS)? & libc::F_SEAL_SHRINK != 0;
        let len = NonZeroUsize::new(count * RECORD_LEN).filter(|_| sealed);
        let (len, access) = (len.ok_or(nix::Error::EPROTO)?, ProtFlags::PROT_READ);
        let access = access | ProtFlags::PROT_WRITE;
        // SAFETY: a new mapping at an address of the kernel's choice disturbs nothing.
        let start = unsafe { mmap(None, len, access, MapFlags::MAP_SHARED, memory, 0) }?;
        let places = NonNull::slice_from_raw_parts(start.cast(), count);
        Ok(Self { places, lowest_free: 0.into() })
    }

    /// Takes a place, unless all are taken.
    pub fn claim(&self) -> Number {
        let (places, start) = (self.places(), self.lowest_free.load(Relaxed));
        let take = |[head, ..]: &Place| head.compare_exchange(0, CLAIMED, Acquire, Relaxed).is_ok();
        let found = (start..places.len()).find(|&index| take(&places[index]));
        let next = found.map_or(places.len(), |index| index + 1);
        // If this fails, a lower place has just been freed.
        _ = self.lowest_free.compare_exchange(start, next, Relaxed, Relaxed);
        Number(found.map_or(0, |_| next as u16))
    }

    /// Shows an object in a place that has been claimed.
    pub fn show(&self, number: Number, device: DeviceId, object: Object) {
        let (record, mut bytes): (Record, _) = (Some((device, object)), [0; RECORD_LEN]);
        if let (Some(place), Ok(_)) = (self.place(number), postcard::to_slice(&record, &mut bytes))
        {
            for (shown, &word) in place.iter().zip(bytes.as_chunks().0).rev() {
                shown.store(u32::from_ne_bytes(word), Release);
            }
        }
    }

    /// Gives a place back.
    pub fn release(&self, number: Number) {
        if let Some([head, ..]) = self.place(number) {
            head.store(0, Release);
            self.lowest_free.fetch_min(usize::from(number.0) - 1, Relaxed);
        }
    }

    fn place(&self, number: Number) -> Option<&Place> {
        self.places().get(usize::from(number.0).checked_sub(1)?)
    }

    fn places(&self) -> &[Place] {
        // SAFETY: the mapping is aligned, lasts as long as `self` and cannot shrink, and any bytes
        // are valid atomics.
        unsafe { self.places.as_ref() }
    }
}

impl Drop for InventoryWriter {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `map` made, and no borrow of it remains.
        let _ = unsafe { munmap(self.places.cast(), self.places.len() * RECORD_LEN) };
    }
}
