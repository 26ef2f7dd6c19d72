//! The client's side of a statistics page.

#![allow(unsafe_code)]

use std::io;
use std::num::NonZeroUsize;
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64, fence};

use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::mman::{MapFlags, ProtFlags, mmap, mmap_anonymous, munmap};
use nix::sys::stat::fstat;
use rxe_core::counters::Counters;

use super::annex::{Annex, PathRecord};
use super::{ANNEXED_LEN, FIRST_COUNTERS, PAGE_LEN, QpRecord, RECORD_WORDS, RECORDS};

#[repr(C)]
struct Page {
    counters: [AtomicU64; FIRST_COUNTERS],
    records: [[AtomicU32; RECORD_WORDS]; RECORDS],
}

const _: () = assert!(size_of::<Page>() == PAGE_LEN && align_of::<Page>() == align_of::<Annex>());

/// Writes to a page. No method makes a system call.
#[derive(Debug)]
pub struct StatsWriter {
    page: NonNull<Page>,
    len: usize,
}

// SAFETY: the mapping belongs to no thread, and holds only atomics.
unsafe impl Send for StatsWriter {}
// SAFETY: as above.
unsafe impl Sync for StatsWriter {}

impl StatsWriter {
    /// Maps the page that a daemon sent.
    pub fn map(page: BorrowedFd<'_>) -> io::Result<Self> {
        let sealed = fcntl(page, FcntlArg::F_GET_SEALS)? & libc::F_SEAL_SHRINK != 0;
        let shared = usize::try_from(fstat(page)?.st_size).ok();
        let shared = shared.filter(|&len| sealed && len <= ANNEXED_LEN);
        let shared = shared.ok_or(io::Error::from_raw_os_error(libc::EPROTO))?;
        let len = if shared > PAGE_LEN { ANNEXED_LEN } else { PAGE_LEN };
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // What a short page lacks is private memory, so that writing needs no checks.
        let room = NonZeroUsize::new(len).unwrap_or(NonZeroUsize::MIN);
        // SAFETY: a new mapping at an address of the kernel's choice disturbs nothing.
        let start = unsafe { mmap_anonymous(None, room, access, MapFlags::MAP_PRIVATE) }?;
        let writer = Self { page: start.cast(), len };
        if let Some(shared) = NonZeroUsize::new(shared) {
            let flags = MapFlags::MAP_SHARED | MapFlags::MAP_FIXED;
            // SAFETY: this replaces part of the mapping above, which nothing uses yet.
            unsafe { mmap(Some(start.addr()), shared, access, flags, page, 0) }?;
        }
        Ok(writer)
    }

    /// Shows the shard's counters.
    #[inline]
    pub fn publish(&self, counters: &Counters) {
        let (first, later) = counters.values().split_at(FIRST_COUNTERS);
        store_all(&self.page().counters, first);
        if let Some(annex) = self.annex() {
            store_all(&annex.counters, later);
        }
    }

    /// Shows the first [`MAX_SHOWN_PATHS`](super::MAX_SHOWN_PATHS) of `paths`, in place of any
    /// others. Only one thread may do so at a time.
    pub fn show_paths(&self, paths: impl Iterator<Item = PathRecord>) {
        let Some(annex) = self.annex() else { return };
        annex.edition.fetch_add(1, Relaxed);
        fence(Release);
        let mut count = 0;
        for (shown, path) in annex.paths.iter().zip(paths) {
            store_all(shown, &path.to_words());
            count += 1;
        }
        annex.path_count.store(count, Relaxed);
        annex.edition.fetch_add(1, Release);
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
        unsafe { self.page.as_ref() }
    }

    fn annex(&self) -> Option<&Annex> {
        // SAFETY: as for the page, which an annex follows in a mapping of that length.
        (self.len == ANNEXED_LEN).then(|| unsafe { self.page.add(1).cast().as_ref() })
    }
}

#[inline]
fn store_all(shown: &[AtomicU64], values: &[u64]) {
    shown.iter().zip(values).for_each(|(shown, &value)| shown.store(value, Relaxed));
}

impl Drop for StatsWriter {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `map` made, and no borrow of it remains.
        let _ = unsafe { munmap(self.page.cast(), self.len) };
    }
}
