//! CRC-32 at the speed of a copy, for messages as short as packets.
//!
//! The usual way folds a message into accumulators, which costs a set-up, a chain of dependent
//! steps and a long reduction. A packet is short enough for a table to hold the weight of every
//! word in it, by its distance from the end. Its CRC is then one dot product, whose terms can be
//! taken in any order and from anywhere, such as on their way from one buffer to another.
//!
//! Where no peer has to agree, a [`Fingerprint`] is quicker still.
//!
//! This crate is internal to rxe. It stands apart so that debug builds can optimise it.

#![allow(unsafe_code)]

#[cfg(all(target_arch = "aarch64", target_endian = "little"))]
#[path = "aarch64.rs"]
mod arch;
#[cfg(target_arch = "x86_64")]
#[path = "x86_64.rs"]
mod arch;
#[cfg(not(any(target_arch = "x86_64", all(target_arch = "aarch64", target_endian = "little"))))]
mod arch {
    pub(super) fn kernels() -> impl Iterator<Item = super::Kernel> {
        std::iter::empty()
    }
}
#[cfg(any(target_arch = "x86_64", all(target_arch = "aarch64", target_endian = "little")))]
mod dot;
pub mod field;
mod fingerprint;
#[cfg(test)]
mod tests;

use std::ptr;

pub use fingerprint::Fingerprint;

/// The longest message that has weights. A longer one, or one that is not whole words, is only slower.
pub const MAX_LEN: usize = 4096 + 64;
const WORD: usize = 4;

/// Continues `crc` over the `len` bytes at `message`, of which the last `tail_len` are first to be
/// copied from `tail`. Each of those is read once.
///
/// The processor must have the kernel's instructions, the pointers must be valid for all that and
/// must not overlap, and both lengths must be whole words up to [`MAX_LEN`].
type Kernel =
    unsafe fn(crc: u32, message: *mut u8, len: usize, tail: *const u8, tail_len: usize) -> u32;

/// A way to compute the CRC that this processor has.
#[derive(Clone, Copy, Debug)]
pub struct Crc(Kernel);

impl Crc {
    /// The best one. The standard library remembers the processor's features, with no lock that a
    /// forked child could find taken.
    #[inline]
    pub fn fastest() -> Self {
        Self(arch::kernels().next().unwrap_or(portable))
    }

    /// The CRC of a message that had `crc` before `bytes` were added to it.
    #[inline(always)]
    pub fn extend(self, crc: u32, bytes: &[u8]) -> u32 {
        let (message, len) = (bytes.as_ptr().cast_mut(), bytes.len());
        // SAFETY: the kernel suits the processor and the length, and with no tail it only reads.
        unsafe { self.kernel(len, 0)(crc, message, len, ptr::dangling(), 0) }
    }

    /// Copies `tail` to the end of `bytes`, and [extends](Self::extend) `crc` over them all. The
    /// result is that of the copy, even if the original changes meanwhile.
    ///
    /// # Panics
    ///
    /// If `tail` is longer than `bytes`.
    ///
    /// # Safety
    ///
    /// `tail` must be readable, and lie outside `bytes`.
    #[inline(always)]
    pub unsafe fn copy_and_extend(self, crc: u32, bytes: &mut [u8], tail: *const [u8]) -> u32 {
        let (len, tail_len) = (bytes.len(), tail.len());
        assert!(tail_len <= len);
        // SAFETY: the kernel suits the processor and the lengths, and the caller vouches for `tail`.
        unsafe { self.kernel(len, tail_len)(crc, bytes.as_mut_ptr(), len, tail.cast(), tail_len) }
    }

    #[inline(always)]
    fn kernel(self, len: usize, tail_len: usize) -> Kernel {
        let suits = (WORD..=MAX_LEN).contains(&len) && (len | tail_len).is_multiple_of(WORD);
        if suits { self.0 } else { portable }
    }
}

/// A [`Kernel`] for any processor and any length, in two passes.
unsafe fn portable(
    crc: u32,
    message: *mut u8,
    len: usize,
    tail: *const u8,
    tail_len: usize,
) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(crc);
    // SAFETY: the caller vouches for both pointers.
    hasher.update(unsafe {
        ptr::copy_nonoverlapping(tail, message.add(len - tail_len), tail_len);
        std::slice::from_raw_parts(message, len)
    });
    hasher.finalize()
}
