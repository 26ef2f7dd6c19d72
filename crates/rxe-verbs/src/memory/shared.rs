//! Memory that peers can reach at any time.

#![allow(unsafe_code)]

use std::ops::Deref;
use std::slice;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicU64, fence};

use rxe_runtime::words::{self, WORD};

use super::allocation::Allocation;
use crate::{Access, Error, Pd, Region, Result};

/// A [`Region`] with memory of its own, which peers may read and write at any time.
///
/// It never lends its bytes, because they could change under a reference. They are copied in and
/// out instead, and a copy that overlaps a peer's WRITE gets a mixture of old and new. The last byte
/// or aligned word of a WRITE is placed after the rest, so it can be polled as a flag.
///
/// ```
/// # use rxe_verbs::*;
/// # use std::sync::atomic::Ordering;
/// # fn main() -> Result<()> {
/// # let pd = Device::open()?.create_pd()?;
/// let region = pd.create_region(4096, Access::REMOTE_READ | Access::REMOTE_ATOMIC)?;
/// region.write(8, b"for any peer to read")?;
/// region.atomic(0)?.fetch_add(1, Ordering::SeqCst);
///
/// let mut copy = [0; 3];
/// region.read(8, &mut copy)?;
/// assert_eq!(&copy, b"for");
/// # Ok(()) }
/// ```
///
/// ```compile_fail,E0608
/// # fn misuse(region: rxe_verbs::SharedRegion) {
/// let bytes: &[u8] = &region[..8];
/// # }
/// ```
///
/// Nor can its registration be parted from its memory:
///
/// ```compile_fail,E0596
/// # use rxe_verbs::*;
/// # fn misuse(mut region: SharedRegion, mut other: Region) {
/// std::mem::swap(&mut *region, &mut other);
/// # }
/// ```
pub struct SharedRegion {
    /// First, so that the engine has let go of the memory before it is freed.
    region: Region,
    memory: Allocation,
}

crate::debug_with!(SharedRegion: len, remote);

impl Pd {
    /// Makes a region of `len` zeroed bytes, which peers may use as `access` says.
    pub fn create_region(&self, len: usize, access: Access) -> Result<SharedRegion> {
        let memory = Allocation::new(len.checked_next_multiple_of(WORD).unwrap_or(len))?;
        let access = access | Access::LOCAL_WRITE;
        // SAFETY: the memory is whole words, outlives the region, and is reached in no other way.
        let region = unsafe { Region::in_words(self, as_words(&memory, len), len, access) }?;
        Ok(SharedRegion { region, memory })
    }
}

impl SharedRegion {
    /// Fills `into` from `offset`.
    pub fn read(&self, offset: usize, into: &mut [u8]) -> Result<()> {
        words::read(self.words(offset, into.len())?, offset, into);
        // A flag that was read here orders the reads that follow.
        fence(Acquire);
        Ok(())
    }

    /// Copies `from` in at `offset`.
    pub fn write(&self, offset: usize, from: &[u8]) -> Result<()> {
        let words = self.words(offset, from.len())?;
        // A flag that is written here comes after the writes before it.
        fence(Release);
        words::write(words, offset, from);
        Ok(())
    }

    /// The word at `offset`, which must be a multiple of 8. Peers' atomic operations are atomic
    /// with respect to the program's own.
    #[inline]
    pub fn atomic(&self, offset: usize) -> Result<&AtomicU64> {
        let word =
            self.words(offset, WORD)?.get(offset / WORD).filter(|_| offset.is_multiple_of(WORD));
        word.ok_or_else(|| Error::invalid("an atomic's offset must be a multiple of 8"))
    }

    /// Changes its domain and its rights in one step, or on an error not at all. It keeps its key,
    /// its address and its contents.
    pub fn reregister(&mut self, pd: &Pd, access: Access) -> Result<()> {
        let (start, len) = (self.memory.start(), self.len());
        // SAFETY: as when it was made.
        unsafe { self.region.reregister(pd, start, len, access | Access::LOCAL_WRITE) }
    }

    /// All its words, if it has `len` bytes at `offset`.
    #[inline]
    fn words(&self, offset: usize, len: usize) -> Result<&[AtomicU64]> {
        super::within(offset..offset.saturating_add(len), self.len())?;
        // SAFETY: it was allocated so.
        Ok(unsafe { as_words(&self.memory, self.len()) })
    }
}

/// # Safety
///
/// The allocation must have `len` bytes, rounded up to a word, and be reached only as atomic words.
#[inline]
unsafe fn as_words(memory: &Allocation, len: usize) -> &[AtomicU64] {
    // SAFETY: the caller's promise, and an allocation is initialised and aligned for words.
    unsafe { slice::from_raw_parts(memory.start().cast(), len.div_ceil(WORD)) }
}

impl Deref for SharedRegion {
    type Target = Region;

    #[inline]
    fn deref(&self) -> &Region {
        &self.region
    }
}
