//! Registered bytes that a socket owns.

#![allow(unsafe_code)]

use std::io::{IoSlice, IoSliceMut};
use std::ops::Range;
use std::ptr;

use nix::errno::Errno;
use rxe_core::memory::Access;
use rxe_core::work::{Remote, Sge};
use rxe_runtime::{Mr, Pd, Registration};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use crate::{Error, Result};

/// The address of every region's first byte, so that peers learn nothing of the process's layout.
const BASE: u64 = 1 << 32;
/// The engine's widest copies are quickest from the start of a cache line.
const ALIGN: usize = 64;

/// Bytes that are reached only by copies. The protocol gives each range to the engine or to the
/// socket in turn; a peer that writes out of turn garbles its own data, and nothing else.
pub(crate) struct Memory {
    /// Dropped first, so that the engine has let go of the bytes before they are freed.
    region: Mr,
    start: *mut u8,
    len: usize,
    _bytes: Vec<u8>,
}

// SAFETY: the pointer is into bytes that it owns.
unsafe impl Send for Memory {}

impl Memory {
    pub fn new(pd: &Pd, len: usize, access: Access) -> Result<Self> {
        let mut bytes = u8::new_vec_zeroed(len + ALIGN).map_err(|_| {
            Error::new(Errno::ENOMEM, format_args!("cannot allocate a buffer of {len} bytes"))
        })?;
        let start = bytes.as_mut_ptr().map_addr(|address| address.next_multiple_of(ALIGN));
        let (address, access) = (start.expose_provenance(), access | Access::LOCAL_WRITE);
        let whole = plain(address, len, BASE, access);
        // SAFETY: the bytes outlast the region, and no reference to them is ever made.
        let region = unsafe { pd.register(whole) }?;
        Ok(Self { region, start, len, _bytes: bytes })
    }

    pub fn sge(&self, at: usize, length: u32) -> Sge {
        Sge { address: BASE + at as u64, length, lkey: self.region.lkey() }
    }

    pub fn remote(&self, at: usize) -> Remote {
        Remote { address: BASE + at as u64, rkey: self.region.rkey() }
    }

    pub fn store(&mut self, at: usize, from: &[u8]) {
        // SAFETY: the place is in range, and no slice can overlap it.
        unsafe { ptr::copy_nonoverlapping(from.as_ptr(), self.place(at, from.len()), from.len()) }
    }

    pub fn load(&self, at: usize, into: &mut [u8]) {
        // SAFETY: the place is in range, and no slice can overlap it.
        unsafe {
            ptr::copy_nonoverlapping(self.place(at, into.len()), into.as_mut_ptr(), into.len())
        }
    }

    pub fn value<T: FromBytes + IntoBytes>(&self, at: usize) -> T {
        let mut value = T::new_zeroed();
        self.load(at, value.as_mut_bytes());
        value
    }

    /// Stores the bytes that `range` names in `parts`, taken as one run.
    pub fn gather(&mut self, mut at: usize, parts: &[IoSlice<'_>], mut range: Range<usize>) {
        for part in parts {
            let share = &part[share(part.len(), &mut range)];
            self.store(at, share);
            at += share.len();
        }
    }

    /// Fills the bytes that `range` names in `parts`, taken as one run.
    pub fn scatter(&self, mut at: usize, parts: &mut [IoSliceMut<'_>], mut range: Range<usize>) {
        for part in parts {
            let share = share(part.len(), &mut range);
            self.load(at, &mut part[share.clone()]);
            at += share.len();
        }
    }

    fn place(&self, at: usize, len: usize) -> *mut u8 {
        assert!(at <= self.len && len <= self.len - at, "a socket stays within its buffer");
        self.start.wrapping_add(at)
    }
}

/// What of `range` lies in its first `len` bytes. It is left counting from their end.
fn share(len: usize, range: &mut Range<usize>) -> Range<usize> {
    let share = range.start.min(len)..range.end.min(len);
    *range = range.start - share.start..range.end - share.end;
    share
}

/// The length of `parts` together.
pub(crate) fn total(parts: &[impl std::ops::Deref<Target = [u8]>]) -> usize {
    parts.iter().fold(0, |sum, part| sum.saturating_add(part.len()))
}

/// Lets the peer write to a buffer of the program's.
///
/// # Safety
///
/// As for [`Pd::register`].
pub(crate) unsafe fn lend(pd: &Pd, address: usize, length: usize, writable: bool) -> Result<Mr> {
    let access =
        if writable { Access::LOCAL_WRITE | Access::REMOTE_WRITE } else { Access::empty() };
    let buffer = plain(address, length, address as u64, access);
    // SAFETY: the caller's promise.
    Ok(unsafe { pd.register(buffer) }?)
}

fn plain(address: usize, length: usize, iova: u64, access: Access) -> Registration {
    Registration { address, length, iova, access, on_demand: false, in_words: false }
}
