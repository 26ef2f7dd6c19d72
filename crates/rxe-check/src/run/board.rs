//! Counts in memory that all the processes of a run share. They are right however a process ends.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::num::NonZeroUsize;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};
use rxe_core::counters::Counter;

use crate::Rule;

/// How many findings have their repeats counted. Later ones count as one each.
const TALLIES: usize = 1 << 14;
pub(crate) const METERED: [Counter; 6] = {
    use Counter::*;
    [BytesSent, BytesReceived, PacketsSent, PacketsReceived, Resends, QpErrors]
};

#[repr(C)]
struct Page {
    traffic: [AtomicU64; METERED.len()],
    failed_calls: AtomicU64,
    errors: AtomicU64,
    next_tally: AtomicU64,
    tallies: [AtomicU64; TALLIES],
}

/// A mapping of the shared counts.
pub struct Board(NonNull<Page>);

// SAFETY: the mapping belongs to no thread, and holds only atomics.
unsafe impl Send for Board {}
// SAFETY: as above.
unsafe impl Sync for Board {}

impl Board {
    /// It is written out in full, so that a full disk cannot make a store fault.
    pub(super) fn blank() -> Vec<u8> {
        vec![0; size_of::<Page>()]
    }

    pub(super) fn map(file: &File) -> io::Result<Self> {
        let len = NonZeroUsize::new(size_of::<Page>()).unwrap_or(NonZeroUsize::MIN);
        if file.metadata()?.len() != len.get() as u64 {
            return Err(io::Error::other("it is of another version of rxe"));
        }
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: a new mapping at an address of the kernel's choice disturbs nothing.
        Ok(Self(unsafe { mmap(None, len, access, MapFlags::MAP_SHARED, file, 0) }?.cast()))
    }

    fn page(&self) -> &Page {
        // SAFETY: the mapping is aligned and lasts as long as `self`, and any bytes are valid.
        unsafe { self.0.as_ref() }
    }

    pub(crate) fn new_tally(&self) -> u32 {
        self.page().next_tally.fetch_add(1, Relaxed).try_into().unwrap_or(u32::MAX)
    }

    pub(crate) fn count(&self, rule: Rule, tally: u32) {
        self.page().errors.fetch_add((!rule.is_warning()).into(), Relaxed);
        self.page().tallies.get(tally as usize).map(|count| count.fetch_add(1, Relaxed));
    }

    pub(crate) fn count_failed_call(&self) {
        self.page().failed_calls.fetch_add(1, Relaxed);
    }

    /// Adds to the total at that place of [`METERED`].
    pub(crate) fn count_traffic(&self, place: usize, more: u64) {
        self.page().traffic[place].fetch_add(more, Relaxed);
    }

    /// How often a finding was made.
    pub fn tally(&self, tally: u32) -> u64 {
        self.page().tallies.get(tally as usize).map_or(1, |count| count.load(Relaxed))
    }

    /// Whether any process has had a finding other than a warning.
    pub fn has_errors(&self) -> bool {
        self.page().errors.load(Relaxed) != 0
    }

    /// How many calls have failed as planned.
    pub fn failed_calls(&self) -> u64 {
        self.page().failed_calls.load(Relaxed)
    }

    /// The totals of the counters that are kept here.
    pub fn traffic(&self) -> Vec<(Counter, u64)> {
        METERED.into_iter().zip(self.page().traffic.iter().map(|it| it.load(Relaxed))).collect()
    }
}

impl Drop for Board {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `map` made, and no borrow of it remains.
        _ = unsafe { munmap(self.0.cast(), size_of::<Page>()) };
    }
}
