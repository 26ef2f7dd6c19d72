//! The only code that touches registered memory.
//!
//! The application and its peers may use that memory at the same time, as they may with an
//! adapter. So no reference to it is ever made: bytes are copied in and out through pointers.
//! It may also take the memory away, which [holes](super::holes) and [lifelines](super::lifeline)
//! turn into errors.

#![allow(unsafe_code)]

use std::ops::Range;
use std::ptr;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, fence};

use rxe_crc::{Crc, Fingerprint};

use super::holes::Holes;
use super::lifeline::{Fault, Lifeline};
use super::{Access, Denied, Grant, Pd, Stores};
use crate::{Lkey, Rkey};

/// Reaches memory that may not be mapped, and reports a fault instead of taking it.
pub trait Guard: Sync {
    /// Copies from `address`.
    fn read(&self, address: usize, into: &mut [u8]) -> Result<(), Fault>;

    /// Copies to `address`.
    ///
    /// # Safety
    ///
    /// Whatever is mapped there must be fit to be overwritten.
    unsafe fn write(&self, address: usize, from: &[u8]) -> Result<(), Fault>;

    /// Checks, without changing it, that the aligned word at `address` can be written.
    fn probe(&self, address: usize) -> Result<(), Fault>;

    /// Whether pages may be missing behind it. If not, it is there for the way in which it copies.
    fn is_for_absent_pages(&self) -> bool {
        true
    }
}

/// Where a region's bytes are in this process.
#[derive(Clone, Copy)]
pub struct Mapping {
    /// The first byte's address, with its provenance exposed.
    pub address: usize,
    /// How to reach the bytes if not directly.
    pub guard: Option<&'static dyn Guard>,
}

/// Registered memory.
pub struct Region {
    key: u32,
    grant: Grant,
    mapping: Mapping,
    pub(super) windows: AtomicU32,
    holes: Holes,
}

impl Region {
    /// Describes registered memory. The key's high 24 bits must be unique in its table.
    ///
    /// # Safety
    ///
    /// While a key table holds the region, the engine may at any time read its bytes, and write
    /// them if the grant has `LOCAL_WRITE`, whenever a work request or a peer with the rights asks.
    /// Nothing else may come to be mapped there, unless the region has first been told to
    /// [`lose`](Self::lose) those bytes.
    pub unsafe fn new(key: u32, mut grant: Grant, mapping: Mapping) -> Self {
        if !grant.access.contains(Access::LOCAL_WRITE) {
            grant.access -= Access::REMOTE_WRITE | Access::REMOTE_ATOMIC;
        }
        Self { key, grant, mapping, windows: AtomicU32::new(0), holes: Holes::default() }
    }

    /// The key for local work.
    pub fn lkey(&self) -> Lkey {
        Lkey(self.key)
    }

    /// The key for peers.
    pub fn rkey(&self) -> Rkey {
        Rkey(self.key)
    }

    /// What the keys grant.
    pub fn grant(&self) -> Grant {
        self.grant
    }

    /// Where the bytes are.
    pub fn mapping(&self) -> Mapping {
        self.mapping
    }

    /// The addresses of the bytes in this process.
    pub fn addresses(&self) -> Range<usize> {
        let len = usize::try_from(self.grant.length).unwrap_or(usize::MAX);
        self.mapping.address..self.mapping.address.saturating_add(len)
    }

    /// Denies those of its bytes that lie in `gone`, from each shard's next pass on, and says whether
    /// that is news. Only one thread may call this at a time.
    pub fn lose(&self, gone: Range<usize>) -> bool {
        let own = self.addresses();
        let lost = gone.start.max(own.start)..gone.end.min(own.end);
        !lost.is_empty() && self.holes.add(lost)
    }

    /// Whether any window is bound to the region.
    pub fn has_windows(&self) -> bool {
        self.windows.load(Relaxed) != 0
    }

    /// The bytes at `address`, if the region has them and grants `needed` to `pd`.
    #[inline(always)]
    pub(super) fn span<'a>(
        &'a self,
        lifeline: &'a Lifeline,
        pd: Pd,
        address: u64,
        length: u64,
        needed: Access,
    ) -> Result<Span<'a>, Denied> {
        let offset = self.grant.admit(pd, address, length, needed)?;
        // A region that spans the address space is larger than a 32-bit process's.
        let end = (self.mapping.address as u64).checked_add(offset + length);
        let end = end.and_then(|end| usize::try_from(end).ok()).ok_or(Denied::Unmapped)?;
        let address = end - length as usize;
        if self.holes.any() && self.holes.overlap(address..end) {
            return Err(Denied::Released);
        }
        Ok(Span { region: self, lifeline: Some(lifeline), address, len: length as usize })
    }
}

/// Bytes that lie inside a region. Every method checks its own bounds and rights once more, so
/// a mistake in the protocol code cannot become a wild access.
#[derive(Clone, Copy)]
pub(crate) struct Span<'a> {
    region: &'a Region,
    /// `None` for a [piece](Self::in_pieces), which hangs on that of the whole.
    lifeline: Option<&'a Lifeline>,
    address: usize,
    len: usize,
}

impl Span<'_> {
    #[inline]
    pub(crate) fn len(self) -> usize {
        self.len
    }

    /// Its first `len` bytes and the rest, if it has that many.
    #[inline]
    pub(crate) fn split_at(self, len: usize) -> Option<(Self, Self)> {
        let rest = self.len.checked_sub(len)?;
        Some((Self { len, ..self }, Self { address: self.address + len, len: rest, ..self }))
    }

    /// Gives `each` one piece of `len` bytes after another, until it says no, and tells how many it
    /// took. They share one lifeline, because one for each packet would cost a few percent.
    ///
    /// # Safety
    ///
    /// As for [`Lifeline::attempt`]. After a fault, whatever `each` may change is in an unknown state.
    #[inline(always)]
    pub(crate) unsafe fn in_pieces(
        self,
        len: usize,
        mut each: impl FnMut(Span<'_>) -> bool,
    ) -> Result<usize, Fault> {
        let mut taken = 0;
        let all = || {
            let (mut rest, mut count) = (Self { lifeline: None, ..self }, 0);
            while let Some((_, after)) = rest.split_at(len).filter(|&(piece, _)| each(piece)) {
                (rest, count) = (after, count + 1);
            }
            taken = count;
        };
        // SAFETY: the caller's promise.
        unsafe { self.attempt(all) }.map(|()| taken)
    }

    /// Copies the first bytes out.
    #[inline]
    pub(crate) fn read(self, into: &mut [u8]) -> Result<(), Fault> {
        self.read_by(Stores::Cached, into)
    }

    /// [`read`](Self::read), with a choice of stores.
    #[inline(always)]
    pub(crate) fn read_by(self, stores: Stores, into: &mut [u8]) -> Result<(), Fault> {
        match self.region.mapping.guard {
            _ if into.len() > self.len => Err(Fault),
            Some(guard) => guard.read(self.address, into),
            None => {
                let (from, to, len) = (self.pointer(), into.as_mut_ptr(), into.len());
                // SAFETY: the bytes are in the region, and `into` is not.
                unsafe { self.attempt(move || stores.copy(from, to, len)) }
            }
        }
    }

    /// Copies all the bytes to the end of `message`, and extends `before` over the whole of that.
    #[inline(always)]
    pub(crate) fn read_with_crc(
        self,
        message: &mut [u8],
        crc: Crc,
        before: u32,
    ) -> Result<u32, Fault> {
        let start = message.len().checked_sub(self.len).ok_or(Fault)?;
        if self.region.mapping.guard.is_some() {
            return self.read(&mut message[start..]).map(|()| crc.extend(before, message));
        }
        let bytes = ptr::slice_from_raw_parts(self.pointer(), self.len);
        let mut sum = before;
        // SAFETY: the bytes are in the region, and `message` is not and has room for them.
        unsafe { self.attempt(|| sum = crc.copy_and_extend(sum, message, bytes)) }?;
        Ok(sum)
    }

    /// Extends `sum` over all the bytes.
    pub(crate) fn fingerprint(mut self, mut sum: Fingerprint) -> Result<Fingerprint, Fault> {
        const MOST: usize = 64 << 10;
        while let Some((piece, rest)) = self.split_at(self.len.clamp(1, MOST)) {
            if self.region.mapping.guard.is_some() {
                let mut copy = vec![0; piece.len];
                sum = piece.read(&mut copy).map(|()| sum.extend(&copy))?;
            } else {
                let bytes = ptr::slice_from_raw_parts(piece.pointer(), piece.len);
                // SAFETY: the bytes are in the region.
                unsafe { piece.attempt(|| sum = sum.extend_from(bytes)) }?;
            }
            self = rest;
        }
        Ok(sum)
    }

    /// Overwrites the first bytes. If they end a message, the last one becomes visible after all
    /// the others, because programs poll it.
    #[inline(always)]
    pub(crate) fn write(self, from: &[u8], ends_message: bool) -> Result<(), Fault> {
        self.check_write(from.len())?;
        // An aligned last word goes in one piece, for programs that poll a whole one.
        let tail_len = match from.len() {
            len if len == 0 || !ends_message => 0,
            len if len >= 8 && (self.address + len).is_multiple_of(8) => 8,
            _ => 1,
        };
        let (body, tail) = from.split_at(from.len() - tail_len);
        let tail_address = self.address + body.len();
        if let Some(guard) = self.region.mapping.guard {
            for (address, bytes) in [(self.address, body), (tail_address, tail)] {
                fence(Release);
                if !bytes.is_empty() {
                    // SAFETY: the bytes are in the region, which may be written.
                    unsafe { guard.write(address, bytes) }?;
                }
            }
            return Ok(());
        }
        let to = self.pointer();
        // SAFETY: the bytes are in the region, which may be written; `from` is not in it; and a tail
        // of eight bytes is aligned.
        unsafe {
            self.attempt(move || {
                ptr::copy_nonoverlapping(body.as_ptr(), to, body.len());
                let end = to.add(body.len());
                if let Ok(word) = tail.try_into() {
                    AtomicU64::from_ptr(end.cast()).store(u64::from_ne_bytes(word), Release);
                } else if let [byte] = *tail {
                    AtomicU8::from_ptr(end).store(byte, Release);
                }
            })
        }
    }

    /// Whether the first byte's real address suits an atomic operation. A region can be known by
    /// addresses that are aligned differently.
    pub(crate) fn is_aligned(self) -> bool {
        self.address.is_multiple_of(8)
    }

    /// Replaces the first word with what `change` makes of it, atomically, and returns what it was.
    pub(crate) fn update(self, change: impl Fn(u64) -> Option<u64> + Copy) -> Result<u64, Fault> {
        self.check_write(8)?;
        if !self.is_aligned() {
            return Err(Fault);
        }
        if let Some(guard) = self.region.mapping.guard {
            guard.probe(self.address)?;
        }
        let mut was = Ok(0);
        // SAFETY: the word is aligned, and in the region, which may be written.
        unsafe {
            let word = AtomicU64::from_ptr(self.pointer().cast());
            self.attempt(|| was = word.fetch_update(SeqCst, SeqCst, change))?;
        }
        Ok(was.unwrap_or_else(|unchanged| unchanged))
    }

    /// # Safety
    ///
    /// As for [`Lifeline::attempt`].
    #[inline(always)]
    unsafe fn attempt(self, mut access: impl FnMut()) -> Result<(), Fault> {
        let Some(lifeline) = self.lifeline else {
            access();
            return Ok(());
        };
        // SAFETY: the caller's promise.
        unsafe { lifeline.attempt(self.address, self.len, access) }
    }

    #[inline]
    fn check_write(self, len: usize) -> Result<(), Fault> {
        let writable = self.region.grant.access.contains(Access::LOCAL_WRITE);
        if writable && len <= self.len { Ok(()) } else { Err(Fault) }
    }

    #[inline]
    fn pointer(self) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.address)
    }
}
