//! Memory that peers can reach at any time.

#![allow(unsafe_code)]

use std::ops::Deref;
use std::slice;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU64, fence};

use super::allocation::Allocation;
use crate::{Access, Error, Pd, Region, Result};

const WORD: usize = size_of::<u64>();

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
        let memory = Allocation::new(len)?;
        // SAFETY: the memory outlives the region, and is reached only as atomics.
        let region = unsafe { self.register(memory.start(), len, access | Access::LOCAL_WRITE) }?;
        Ok(SharedRegion { region, memory })
    }
}

impl SharedRegion {
    /// Fills `into` from `offset`.
    pub fn read(&self, offset: usize, into: &mut [u8]) -> Result<()> {
        let (head, words, tail) = self.atomics(offset, into.len())?;
        let (into_head, rest) = into.split_at_mut(head.len());
        let (into_words, into_tail) = rest.as_chunks_mut::<WORD>();
        for (to, from) in into_words.iter_mut().zip(words) {
            *to = from.load(Relaxed).to_ne_bytes();
        }
        for (to, from) in into_head.iter_mut().zip(head).chain(into_tail.iter_mut().zip(tail)) {
            *to = from.load(Relaxed);
        }
        // A flag that was read here orders the reads that follow.
        fence(Acquire);
        Ok(())
    }

    /// Copies `from` in at `offset`.
    pub fn write(&self, offset: usize, from: &[u8]) -> Result<()> {
        let (head, words, tail) = self.atomics(offset, from.len())?;
        let (from_head, rest) = from.split_at(head.len());
        let (from_words, from_tail) = rest.as_chunks::<WORD>();
        // A flag that is written here comes after the writes before it.
        fence(Release);
        for (from, to) in from_words.iter().zip(words) {
            to.store(u64::from_ne_bytes(*from), Relaxed);
        }
        for (from, to) in from_head.iter().zip(head).chain(from_tail.iter().zip(tail)) {
            to.store(*from, Relaxed);
        }
        Ok(())
    }

    /// The word at `offset`, which must be a multiple of 8. Peers' atomic operations are atomic
    /// with respect to the program's own.
    #[inline]
    pub fn atomic(&self, offset: usize) -> Result<&AtomicU64> {
        let word = self.atomics(offset, WORD)?.1.first();
        word.ok_or_else(|| Error::invalid("an atomic's offset must be a multiple of 8"))
    }

    /// Changes its domain and its rights in one step, or on an error not at all. It keeps its key,
    /// its address and its contents.
    pub fn reregister(&mut self, pd: &Pd, access: Access) -> Result<()> {
        let (start, len) = (self.memory.start(), self.len());
        // SAFETY: as when it was made.
        unsafe { self.region.reregister(pd, start, len, access | Access::LOCAL_WRITE) }
    }

    /// `len` bytes as whole aligned words, and the bytes on either side.
    #[inline]
    fn atomics(
        &self,
        offset: usize,
        len: usize,
    ) -> Result<(&[AtomicU8], &[AtomicU64], &[AtomicU8])> {
        super::within(offset..offset.saturating_add(len), self.len())?;
        let head = (offset.wrapping_neg() % WORD).min(len);
        let (words, tail) = ((len - head) / WORD, (len - head) % WORD);
        // SAFETY: the three parts lie in the allocation, which is initialised and aligned for
        // words, and atomics allow others to change it.
        unsafe {
            let start = self.memory.start().add(offset);
            let middle = if words == 0 { self.memory.start() } else { start.add(head) };
            Ok((
                slice::from_raw_parts(start.cast(), head),
                slice::from_raw_parts(middle.cast(), words),
                slice::from_raw_parts(start.add(len - tail).cast(), tail),
            ))
        }
    }
}

impl Deref for SharedRegion {
    type Target = Region;

    #[inline]
    fn deref(&self) -> &Region {
        &self.region
    }
}
