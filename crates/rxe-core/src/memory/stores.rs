//! Two ways to copy bytes that another processor will read.

#![allow(unsafe_code)]

use std::ptr;

/// Where a copy leaves its bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stores {
    /// In this processor's cache, which suits a reader that shares it.
    Cached,
    /// In memory, without first taking each line from the reader's cache. Only x86-64 does so.
    Streamed,
}

impl Stores {
    /// Either way, a later store with `Release` publishes the bytes.
    ///
    /// # Safety
    ///
    /// As for [`ptr::copy_nonoverlapping`].
    #[inline(always)]
    pub(super) unsafe fn copy(self, from: *const u8, to: *mut u8, len: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                #[cfg(target_arch = "x86_64")]
                Self::Streamed => stream(from, to, len),
                _ => ptr::copy_nonoverlapping(from, to, len),
            }
        }
    }
}

#[cfg(target_arch = "x86_64")]
unsafe fn stream(from: *const u8, to: *mut u8, len: usize) {
    const LINE: usize = 64;
    let start = (to.addr().wrapping_neg() % LINE).min(len);
    let end = len - (len - start) % LINE;
    // SAFETY: the three parts make up the caller's range, and the middle one is whole lines of `to`.
    unsafe {
        ptr::copy_nonoverlapping(from, to, start);
        for at in (start..end).step_by(LINE) {
            std::arch::asm!(
                ".irp offset, 0, 16, 32, 48",
                "movups {part}, [{from} + \\offset]",
                "movntps [{to} + \\offset], {part}",
                ".endr",
                from = in(reg) from.add(at),
                to = in(reg) to.add(at),
                part = out(xmm_reg) _,
                options(nostack, preserves_flags),
            );
        }
        // Only this orders streamed stores before later ones, or a fault, which drains them too.
        std::arch::x86_64::_mm_sfence();
        ptr::copy_nonoverlapping(from.add(end), to.add(end), len - end);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_streamed_copy_has_the_same_bytes_at_any_alignment_and_length() {
        let source: Vec<u8> = (0..=u8::MAX).collect();
        for (at, len) in (0..64).flat_map(|at| (0..256).map(move |len| (at, len))) {
            let (mut copy, mut expected) = ([0; 384], [0; 384]);
            expected[at..][..len].copy_from_slice(&source[1..][..len]);
            // SAFETY: the line above has checked both ranges.
            unsafe { Stores::Streamed.copy(source[1..].as_ptr(), copy[at..].as_mut_ptr(), len) };
            assert_eq!(copy, expected, "{len} bytes at {at}");
        }
    }
}
