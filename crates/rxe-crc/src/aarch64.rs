//! The kernel of AArch64, for `PMULL`. Without that, the portable one uses the CRC instructions.

use std::arch::aarch64::*;
use std::arch::is_aarch64_feature_detected;
use std::mem::zeroed;

use super::dot::{Vector, kernel, opaque};
use super::{Kernel, WORD};

/// Those that this processor can run.
pub(super) fn kernels() -> impl Iterator<Item = Kernel> {
    // Rust counts `PMULL` as part of this feature.
    is_aarch64_feature_detected!("aes").then_some(neon as Kernel).into_iter()
}

kernel!(neon, uint8x16_t, "aes");

impl Vector for uint8x16_t {
    // SAFETY: any bits are a vector.
    const ZERO: Self = unsafe { zeroed() };

    opaque!(vreg, "neon");

    #[inline(always)]
    unsafe fn load(from: *const u8, len: usize) -> Self {
        // SAFETY: the caller vouches for `len` bytes.
        unsafe {
            match len {
                WORD => vreinterpretq_u8_u32(vsetq_lane_u32::<0>(
                    from.cast::<u32>().read_unaligned(),
                    vdupq_n_u32(0),
                )),
                _ => vld1q_u8(from),
            }
        }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut u8, len: usize) {
        // SAFETY: the caller vouches for `len` bytes.
        unsafe {
            match len {
                WORD => to
                    .cast::<u32>()
                    .write_unaligned(vgetq_lane_u32::<0>(vreinterpretq_u32_u8(self))),
                _ => vst1q_u8(to, self),
            }
        }
    }

    #[inline]
    #[target_feature(enable = "aes")]
    unsafe fn add_products(self, a: Self, b: Self) -> Self {
        let (a, b) = (vreinterpretq_p64_u8(a), vreinterpretq_p64_u8(b));
        let (low, high) =
            (vmull_p64(vgetq_lane_p64::<0>(a), vgetq_lane_p64::<0>(b)), vmull_high_p64(a, b));
        veorq_u8(self, veorq_u8(vreinterpretq_u8_p128(low), vreinterpretq_u8_p128(high)))
    }

    #[inline]
    #[target_feature(enable = "aes")]
    unsafe fn total(self) -> u128 {
        vreinterpretq_p128_u8(self)
    }
}

#[inline]
#[target_feature(enable = "aes")]
pub(super) fn multiply(a: u64, b: u64) -> u128 {
    vmull_p64(a, b)
}

/// These processors stream whole lines out without fetching them.
#[inline(always)]
pub(super) fn prefetch(_address: *const u8) {}
