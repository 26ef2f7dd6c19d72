//! The kernels of x86-64, for `PCLMULQDQ` on 128, 256 and 512 bits.

use std::arch::x86_64::*;
use std::mem::{transmute, zeroed};

use super::dot::{Vector, kernel, opaque};
use super::{Kernel, WORD};

/// Those that this processor can run, the fastest first.
#[inline]
pub(super) fn kernels() -> impl Iterator<Item = Kernel> {
    let narrow = is_x86_feature_detected!("pclmulqdq");
    let wide = narrow && is_x86_feature_detected!("vpclmulqdq") && is_x86_feature_detected!("avx2");
    let widest = wide && is_x86_feature_detected!("avx512f");
    let all: [(bool, Kernel); 3] = [(widest, avx512), (wide, avx2), (narrow, sse)];
    all.into_iter().filter_map(|(present, kernel)| present.then_some(kernel))
}

kernel!(sse, __m128i, "pclmulqdq");
kernel!(avx2, __m256i, "pclmulqdq,vpclmulqdq,avx2");
kernel!(avx512, __m512i, "pclmulqdq,vpclmulqdq,avx512f");

impl Vector for __m128i {
    // SAFETY: any bits are a vector.
    const ZERO: Self = unsafe { zeroed() };

    opaque!(xmm_reg, "sse2");

    #[inline(always)]
    unsafe fn load(from: *const u8, len: usize) -> Self {
        // SAFETY: the caller vouches for `len` bytes.
        unsafe { if len == WORD { _mm_loadu_si32(from) } else { _mm_loadu_si128(from.cast()) } }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut u8, len: usize) {
        // SAFETY: the caller vouches for `len` bytes.
        unsafe {
            if len == WORD { _mm_storeu_si32(to, self) } else { _mm_storeu_si128(to.cast(), self) }
        }
    }

    #[inline]
    #[target_feature(enable = "pclmulqdq")]
    unsafe fn add_products(self, a: Self, b: Self) -> Self {
        let (low, high) = (_mm_clmulepi64_si128::<0>(a, b), _mm_clmulepi64_si128::<0x11>(a, b));
        _mm_xor_si128(self, _mm_xor_si128(low, high))
    }

    #[inline(always)]
    unsafe fn total(self) -> u128 {
        // SAFETY: any bits are an integer.
        unsafe { transmute(self) }
    }
}

impl Vector for __m256i {
    // SAFETY: any bits are a vector.
    const ZERO: Self = unsafe { zeroed() };

    opaque!(ymm_reg, "avx2");

    /// Masked stores of this width are very slow on AMD's processors.
    #[inline(always)]
    fn part(len: usize) -> usize {
        if len >= __m128i::LEN { __m128i::LEN } else { WORD }
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn load(from: *const u8, len: usize) -> Self {
        // SAFETY: the caller vouches for `len` bytes.
        unsafe {
            match len {
                Self::LEN => _mm256_loadu_si256(from.cast()),
                _ => _mm256_zextsi128_si256(__m128i::load(from, len)),
            }
        }
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn store(self, to: *mut u8, len: usize) {
        // SAFETY: the caller vouches for `len` bytes.
        unsafe {
            match len {
                Self::LEN => _mm256_storeu_si256(to.cast(), self),
                _ => _mm256_castsi256_si128(self).store(to, len),
            }
        }
    }

    #[inline]
    #[target_feature(enable = "vpclmulqdq,avx2")]
    unsafe fn add_products(self, a: Self, b: Self) -> Self {
        let (low, high) =
            (_mm256_clmulepi64_epi128::<0>(a, b), _mm256_clmulepi64_epi128::<0x11>(a, b));
        _mm256_xor_si256(self, _mm256_xor_si256(low, high))
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn total(self) -> u128 {
        let halves =
            _mm_xor_si128(_mm256_castsi256_si128(self), _mm256_extracti128_si256::<1>(self));
        // SAFETY: that needs fewer instructions than this.
        unsafe { halves.total() }
    }
}

impl Vector for __m512i {
    // SAFETY: any bits are a vector.
    const ZERO: Self = unsafe { zeroed() };

    opaque!(zmm_reg, "avx512f");

    #[inline(always)]
    fn part(len: usize) -> usize {
        len
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    unsafe fn load(from: *const u8, len: usize) -> Self {
        // SAFETY: the caller vouches for `len` bytes, and no others are touched.
        unsafe { _mm512_maskz_loadu_epi32(words(len), from.cast()) }
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    unsafe fn store(self, to: *mut u8, len: usize) {
        // SAFETY: the caller vouches for `len` bytes, and no others are touched.
        unsafe { _mm512_mask_storeu_epi32(to.cast(), words(len), self) }
    }

    #[inline]
    #[target_feature(enable = "vpclmulqdq,avx512f")]
    unsafe fn add_products(self, a: Self, b: Self) -> Self {
        let (low, high) =
            (_mm512_clmulepi64_epi128::<0>(a, b), _mm512_clmulepi64_epi128::<0x11>(a, b));
        _mm512_xor_si512(self, _mm512_xor_si512(low, high))
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    unsafe fn total(self) -> u128 {
        let halves =
            _mm256_xor_si256(_mm512_castsi512_si256(self), _mm512_extracti64x4_epi64::<1>(self));
        // SAFETY: that needs fewer instructions than this.
        unsafe { halves.total() }
    }
}

/// The mask of the words in `len` bytes.
#[inline(always)]
fn words(len: usize) -> __mmask16 {
    ((1_u32 << (len / WORD)) - 1) as __mmask16
}

#[inline]
#[target_feature(enable = "pclmulqdq")]
pub(super) fn multiply(a: u64, b: u64) -> u128 {
    let (a, b) = (_mm_cvtsi64_si128(a.cast_signed()), _mm_cvtsi64_si128(b.cast_signed()));
    // SAFETY: that needs fewer instructions than this.
    unsafe { _mm_clmulepi64_si128::<0>(a, b).total() }
}

#[inline(always)]
pub(super) fn prefetch(address: *const u8) {
    // SAFETY: every x86-64 processor has the instruction, and it faults on no address.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
}
