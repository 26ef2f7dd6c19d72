//! The only code that touches shared memory.

#![allow(unsafe_code)]

use std::io;
use std::num::NonZeroUsize;
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;
use std::sync::Arc;
pub(super) use std::sync::atomic::{AtomicU32, fence};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::mman::{MapFlags, MmapAdvise, ProtFlags, madvise, mmap, munmap};
use nix::sys::stat::fstat;

use super::{HEAD_LEN, LINE};

/// The memory of one ring, which another process may change at any time. Every method checks its
/// bounds, so a mistake in the ring's arithmetic cannot become a wild access.
#[derive(Clone)]
pub struct Area {
    start: NonNull<u8>,
    len: usize,
    _mapping: Arc<Mapping>,
}

struct Mapping(NonNull<u8>, usize);

// SAFETY: a mapping belongs to no thread, and nothing relies on what it holds.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}
// SAFETY: as above.
unsafe impl Send for Area {}

impl Area {
    /// Maps a file as two areas. It must be sealed against shrinking, or an access could fault.
    pub fn map(file: BorrowedFd<'_>) -> io::Result<[Self; 2]> {
        let seals = SealFlag::from_bits_retain(fcntl(file, FcntlArg::F_GET_SEALS)?);
        let whole = u32::try_from(fstat(file)?.st_size).ok().map(|len| len as usize);
        let whole = (whole.and_then(NonZeroUsize::new))
            .filter(|whole| whole.get().is_multiple_of(32 * LINE))
            .filter(|_| seals.contains(SealFlag::F_SEAL_SHRINK))
            .ok_or(Errno::EPROTO)?;
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: a new mapping at an address of the kernel's choice disturbs nothing.
        let start = unsafe { mmap(None, whole, access, MapFlags::MAP_SHARED, file, 0) }?;
        let (mapping, len) = (Arc::new(Mapping(start.cast(), whole.get())), whole.get() / 2);
        // SAFETY: a forked child never uses or drops what it inherits. It would only keep the
        // memory from being freed.
        _ = unsafe { madvise(start, whole.get(), MmapAdvise::MADV_DONTFORK) };
        // SAFETY: both offsets are inside the mapping.
        let starts = [0, len].map(|offset| unsafe { mapping.0.add(offset) });
        Ok(starts.map(|start| Self { start, len, _mapping: Arc::clone(&mapping) }))
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub(super) fn word(&self, at: usize) -> &AtomicU32 {
        // SAFETY: the word is mapped and aligned, and any bytes are a valid atomic.
        unsafe { AtomicU32::from_ptr(self.pointer(at & !3, 4).cast()) }
    }

    /// A copy of the first few of `len` bytes, which stays as it is. What follows them is arbitrary.
    #[inline]
    pub(super) fn head(&self, at: usize, len: usize) -> [u8; HEAD_LEN] {
        let (mut head, len) = ([0; HEAD_LEN], len.min(HEAD_LEN).next_multiple_of(8));
        let words = self.pointer(at & !7, len).cast::<u64>();
        for (index, bytes) in head[..len].as_chunks_mut().0.iter_mut().enumerate() {
            // SAFETY: the word is mapped and aligned. A volatile read is never repeated.
            *bytes = unsafe { words.add(index).read_volatile() }.to_ne_bytes();
        }
        head
    }

    /// Bytes to copy from.
    #[inline]
    pub(super) fn bytes(&self, at: usize, len: usize) -> &[u8] {
        // SAFETY: they are mapped, and by the ring's rules nobody writes them now. A peer that
        // breaks those changes what is copied and nothing else, because no decision rests on these
        // bytes: whatever is parsed comes from `head`.
        unsafe { std::slice::from_raw_parts(self.pointer(at, len), len) }
    }

    /// Bytes to copy to.
    #[inline]
    pub(super) fn bytes_mut(&mut self, at: usize, len: usize) -> &mut [u8] {
        // SAFETY: they are mapped, and by the ring's rules nobody else uses them now. A peer that
        // breaks those spoils only what it will read, because nothing is read back from here.
        unsafe { std::slice::from_raw_parts_mut(self.pointer(at, len), len) }
    }

    /// Where a byte would be. It is only for hints to the cache.
    #[inline]
    pub(super) fn address(&self, at: usize) -> *const u8 {
        self.start.as_ptr().wrapping_add(at)
    }

    #[inline]
    fn pointer(&self, at: usize, len: usize) -> *mut u8 {
        assert!(at <= self.len && len <= self.len - at);
        self.start.as_ptr().wrapping_add(at)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `map` made, and no area of it remains.
        _ = unsafe { munmap(self.0.cast(), self.1) };
    }
}
