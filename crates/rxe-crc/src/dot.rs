//! The dot product of a message and its weights, on vectors of any width.
//!
//! Read as a little-endian polynomial in y = 1/x, a message of n bits leaves the register
//! `(register + message) / y^n` modulo [`MODULUS`]. So eight bytes that start d bytes from the end
//! count y^-8d times. Each weight has a further factor of y^64, which one Montgomery reduction takes
//! out of the sum.

use super::arch::{multiply, prefetch};
use super::field::{POLYNOMIAL, shift};
use super::{MAX_LEN, WORD};

const MODULUS: u64 = (POLYNOMIAL as u64) << 1 | 1;
/// Its inverse modulo y^64.
const INVERSE: u64 = {
    let (mut inverse, mut rest, mut bit) = (0, 1, 0);
    while bit < 64 {
        if rest >> bit & 1 == 1 {
            (inverse, rest) = (inverse | 1 << bit, rest ^ MODULUS << bit);
        }
        bit += 1;
    }
    inverse
};

/// Copies go to a buffer that is filled from end to end, and is too long for the first-level cache.
const PREFETCH_DISTANCE: usize = 1024;

/// A row runs on with zeros for as long as the widest vector.
const ROW_LEN: usize = MAX_LEN / 8 + 8;

/// The weights in the order of a message: one row for distances of an even number of words, and
/// one for the odd.
static WEIGHTS: [[u64; ROW_LEN]; 2] = {
    let mut rows = [[0; ROW_LEN]; 2];
    let (mut distance, mut weight) = (WORD, shift(1, WORD as isize - 8));
    while distance <= MAX_LEN {
        let (row, column) = place(distance);
        rows[row][column] = weight as u64;
        (distance, weight) = (distance + WORD, shift(weight, WORD as isize));
    }
    rows
};

const fn place(distance: usize) -> (usize, usize) {
    (distance / WORD % 2, (MAX_LEN - distance) / 8)
}

/// A vector of 64-bit polynomials. Every method needs the instructions of its type.
pub(super) trait Vector: Copy {
    const LEN: usize = size_of::<Self>();

    const ZERO: Self;

    /// How many of `len` bytes, which are whole words and do not fill it, it can take at once.
    #[inline(always)]
    fn part(_len: usize) -> usize {
        WORD
    }

    /// Reads its own length, or a [part](Self::part) of that and leaves the rest zero.
    unsafe fn load(from: *const u8, len: usize) -> Self;

    /// Itself, with its origin hidden from the compiler, which may else read memory once to copy it
    /// and again to multiply it. The program may have changed it in between.
    unsafe fn opaque(self) -> Self;

    /// Writes its own length, or a [part](Self::part) of that.
    unsafe fn store(self, to: *mut u8, len: usize);

    /// Adds to each 128 bits of `self` the two products that the same bits of `a` and `b` make.
    unsafe fn add_products(self, a: Self, b: Self) -> Self;

    /// The sum of its 128-bit parts.
    unsafe fn total(self) -> u128;
}

/// Defines [`Vector::opaque`] for a class of registers and the instructions that it needs.
macro_rules! opaque {
    ($class:ident, $features:literal) => {
        #[inline]
        #[target_feature(enable = $features)]
        #[allow(asm_sub_register, reason = "only a comment names the register")]
        unsafe fn opaque(mut self) -> Self {
            // SAFETY: the assembly is empty.
            unsafe {
                std::arch::asm!(
                    "/* {} */",
                    inout($class) self,
                    options(pure, nomem, nostack, preserves_flags),
                );
            }
            self
        }
    };
}
pub(super) use opaque;

/// Defines a [`Kernel`](super::Kernel) for a vector and the instructions that it needs.
macro_rules! kernel {
    ($name:ident, $vector:ty, $features:literal) => {
        #[target_feature(enable = $features)]
        unsafe fn $name(
            crc: u32,
            to: *mut u8,
            len: usize,
            tail: *const u8,
            tail_len: usize,
        ) -> u32 {
            // SAFETY: the contract is the same.
            unsafe { super::dot::extend::<$vector>(crc, to, len, tail, tail_len) }
        }
    };
}
pub(super) use kernel;

#[inline(always)]
pub(super) unsafe fn extend<V: Vector>(
    crc: u32,
    message: *mut u8,
    len: usize,
    tail: *const u8,
    tail_len: usize,
) -> u32 {
    let head_len = len - tail_len;
    // SAFETY: the caller vouches for the instructions, the pointers and the lengths.
    unsafe {
        let sum = add(V::ZERO, tail, Some(message.add(head_len)), tail_len, tail_len);
        let sum = add(sum, message, None, head_len, len);
        let sum = sum.total() ^ multiply((!crc).into(), *weights(len));
        let multiple = multiply(multiply(sum as u64, INVERSE) as u64, MODULUS);
        !((sum ^ multiple) >> 64) as u32
    }
}

/// Adds the terms of `len` bytes whose place starts `distance` bytes from the message's end, and
/// perhaps copies them.
#[inline(always)]
unsafe fn add<V: Vector>(
    mut sum: V,
    from: *const u8,
    to: Option<*mut u8>,
    len: usize,
    distance: usize,
) -> V {
    let (mut at, row) = (0, weights(distance).cast::<u8>());
    // SAFETY: every step stays within `len`, and where a row has a vector of weights left.
    unsafe {
        while at + V::LEN <= len {
            let bytes = take(from, to, at, V::LEN);
            sum = sum.add_products(bytes, V::load(row.add(at), V::LEN));
            at += V::LEN;
        }
        while at < len {
            let part = V::part(len - at);
            let bytes = take(from, to, at, part);
            sum = sum.add_products(bytes, V::load(weights(distance - at).cast(), V::LEN));
            at += part;
        }
    }
    sum
}

#[inline(always)]
unsafe fn take<V: Vector>(from: *const u8, to: Option<*mut u8>, at: usize, len: usize) -> V {
    // SAFETY: the caller vouches for `len` bytes at that offset from each pointer.
    unsafe {
        let bytes = V::load(from.add(at), len).opaque();
        if let Some(to) = to {
            prefetch(to.wrapping_add(at + PREFETCH_DISTANCE));
            bytes.store(to.add(at), len);
        }
        bytes
    }
}

/// The weights from `distance` bytes before the end onwards.
#[inline(always)]
fn weights(distance: usize) -> *const u64 {
    let (row, column) = place(distance);
    WEIGHTS[row].as_ptr().wrapping_add(column)
}
