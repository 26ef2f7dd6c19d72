//! The client's side of a statistics page.

#![allow(unsafe_code)]

use std::io;
use std::num::NonZeroUsize;
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};
use nix::sys::stat::fstat;
use rxe_core::counters::{Counter, Counters};

use super::{PAGE_LEN, QpRecord, RECORD_WORDS, RECORDS};

#[repr(C)]
struct Page {
    counters: [AtomicU64; Counter::ALL.len()],
    records: [[AtomicU32; RECORD_WORDS]; RECORDS],
}

const LEN: NonZeroUsize = NonZeroUsize::new(size_of::<Page>()).unwrap();
const _: () = assert!(LEN.get() == PAGE_LEN);

/// Writes to a page. No method makes a system call.
#[derive(Debug)]
pub struct StatsWriter(NonNull<Page>);

// SAFETY: the mapping belongs to no thread, and holds only atomics.
unsafe impl Send for StatsWriter {}
// SAFETY: as above.
unsafe impl Sync for StatsWriter {}

impl StatsWriter {
    /// Maps the page that a daemon sent.
    pub fn map(page: BorrowedFd<'_>) -> io::Result<Self> {
        let sealed = fcntl(page, FcntlArg::F_GET_SEALS)? & libc::F_SEAL_SHRINK != 0;
        if !sealed || usize::try_from(fstat(page)?.st_size) != Ok(PAGE_LEN) {
            return Err(io::Error::from_raw_os_error(libc::EPROTO));
        }
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: a new mapping at an address of the kernel's choice disturbs nothing.
        Ok(Self(unsafe { mmap(None, LEN, access, MapFlags::MAP_SHARED, page, 0) }?.cast()))
    }

    /// Shows the shard's counters.
    #[inline]
    pub fn publish(&self, counters: &Counters) {
        for (shown, &value) in self.page().counters.iter().zip(counters.values()) {
            shown.store(value, Relaxed);
        }
    }

    /// Shows the queue pair with this [`Qpn::index`](rxe_core::Qpn::index).
    pub fn set_qp(&self, index: u16, record: QpRecord) {
        self.store(index, record.to_words());
    }

    /// Shows that there is no longer a queue pair with this index.
    pub fn clear_qp(&self, index: u16) {
        self.store(index, [0; RECORD_WORDS]);
    }

    fn store(&self, index: u16, words: [u32; RECORD_WORDS]) {
        let record = &self.page().records[usize::from(index) % RECORDS];
        record.iter().zip(words).rev().for_each(|(shown, word)| shown.store(word, Relaxed));
    }

    fn page(&self) -> &Page {
        // SAFETY: the mapping is aligned, lasts as long as `self` and cannot shrink, and any bytes
        // are valid atomics.
        unsafe { self.0.as_ref() }
    }
}

impl Drop for StatsWriter {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `map` made, and no borrow of it remains.
        let _ = unsafe { munmap(self.0.cast(), PAGE_LEN) };
    }
}
