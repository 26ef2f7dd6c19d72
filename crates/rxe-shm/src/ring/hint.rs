//! Asks for cache lines ahead of their use. Nothing is accessed, so any address will do.

#![allow(unsafe_code)]

/// The unit in which caches hold memory, at the least.
const CACHE_LINE: usize = 64;

macro_rules! prefetch {
    ($address:expr, $x86:literal, $arm:literal) => {
        // SAFETY: the instruction changes no register or memory, and never faults.
        #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
        unsafe {
            #[cfg(target_arch = "x86_64")]
            std::arch::asm!($x86, in(reg) $address, options(nostack, preserves_flags, readonly));
            #[cfg(target_arch = "aarch64")]
            std::arch::asm!($arm, in(reg) $address, options(nostack, preserves_flags, readonly));
        }
        _ = $address;
    };
}

/// This thread will soon read there.
#[inline(always)]
pub(super) fn will_read(start: *const u8, len: usize) {
    for line in lines(start, len) {
        prefetch!(line, "prefetcht0 [{}]", "prfm pldl1keep, [{}]");
    }
}

/// This thread will soon write there, so other processors' copies are taken away now.
#[inline(always)]
pub(super) fn will_write(start: *const u8, len: usize) {
    for line in lines(start, len) {
        prefetch!(line, "prefetchw [{}]", "prfm pstl1keep, [{}]");
    }
}

#[inline(always)]
fn lines(start: *const u8, len: usize) -> impl Iterator<Item = *const u8> {
    (0..len.div_ceil(CACHE_LINE)).map(move |line| start.wrapping_add(line * CACHE_LINE))
}
