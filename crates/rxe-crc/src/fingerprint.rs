//! A checksum that shows whether a buffer has changed, at the speed of reading it.
//!
//! It is two sums. That of the 64-bit words shows any change to one. The other shows words that
//! have moved, and changes that cancel: a word from each quarter of the buffer is folded into a key
//! for their place, and the result's halves are multiplied. No term waits for another, so the
//! compiler uses vectors.

use std::ptr;

/// 2^64 over the golden ratio, whose multiples are spread evenly in both halves.
const KEY_STEP: u64 = 0x9e37_79b9_7f4a_7c15;

/// A word from each quarter.
type Column = [u64; 4];

/// Stands for some bytes. It is no defence against a change that is chosen to keep it the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fingerprint {
    key: u64,
    words: u64,
    products: u64,
}

impl Fingerprint {
    /// Adds bytes, which are read where they lie. The result depends on how they are cut into calls.
    ///
    /// # Safety
    ///
    /// They must be readable.
    pub unsafe fn extend_from(self, bytes: *const [u8]) -> Self {
        // SAFETY: the caller vouches for the bytes, and the processor has the instructions.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            if is_x86_feature_detected!("avx512f") {
                return self.add_with_avx512(bytes);
            } else if is_x86_feature_detected!("avx2") {
                return self.add_with_avx2(bytes);
            }
            self.add(bytes)
        }
    }

    /// As [`extend_from`](Self::extend_from).
    pub fn extend(self, bytes: &[u8]) -> Self {
        // SAFETY: a slice is readable.
        unsafe { self.extend_from(bytes) }
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx512f")]
    unsafe fn add_with_avx512(self, bytes: *const [u8]) -> Self {
        // SAFETY: the contract is the same.
        unsafe { self.add(bytes) }
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2")]
    unsafe fn add_with_avx2(self, bytes: *const [u8]) -> Self {
        // SAFETY: the contract is the same.
        unsafe { self.add(bytes) }
    }

    #[inline(always)]
    unsafe fn add(mut self, bytes: *const [u8]) -> Self {
        let (words, columns) = (bytes.cast::<u64>(), bytes.len() / size_of::<Column>());
        for column in 0..columns {
            // SAFETY: the word is among the bytes.
            let word = |quarter| unsafe { words.add(quarter * columns + column).read_unaligned() };
            self = self.add_column([word(0), word(1), word(2), word(3)]);
        }
        let (done, mut last) = (columns * size_of::<Column>(), Column::default());
        if done < bytes.len() {
            // SAFETY: these are the rest of the bytes, which are fewer than a column has.
            unsafe {
                let rest = bytes.cast::<u8>().add(done);
                ptr::copy_nonoverlapping(rest, last.as_mut_ptr().cast(), bytes.len() - done);
            }
            self = self.add_column(last);
        }
        self
    }

    /// With iterators here, link-time optimisation leaves the loop above without vectors.
    #[inline(always)]
    fn add_column(self, [a, b, c, d]: Column) -> Self {
        let fold = |folded: u64, word| folded.rotate_left(13).wrapping_add(word);
        let key = self.key.wrapping_add(KEY_STEP);
        let mixed = fold(fold(fold(a ^ key, b), c), d);
        let product = (mixed & 0xffff_ffff).wrapping_mul(mixed >> 32);
        let words = self.words.wrapping_add(a.wrapping_add(b).wrapping_add(c.wrapping_add(d)));
        Self { key, words, products: self.products.wrapping_add(product) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(bytes: &[u8]) -> Fingerprint {
        Fingerprint::default().extend(bytes)
    }

    #[test]
    fn one_or_two_changed_bits_always_show() {
        for background in [0, 0xff] {
            let mut bytes = [background; 77];
            let bits = bytes.len() * 8;
            let original = of(&bytes);
            for (a, b) in (0..bits).flat_map(|a| (a + 1..=bits).map(move |b| (a, b))) {
                let flip = |bytes: &mut [u8]| {
                    let chosen = [a, b].into_iter().filter(|&bit| bit < bits);
                    chosen.for_each(|bit| bytes[bit / 8] ^= 1 << (bit % 8));
                };
                flip(&mut bytes);
                assert_ne!(of(&bytes), original, "bits {a} and {b}");
                flip(&mut bytes);
            }
        }
    }

    #[test]
    fn numbers_that_change_places_or_signs_show() {
        let numbers: Vec<f64> = (1..=200).map(f64::from).collect();
        let of = |all: &[f64]| of(&all.iter().flat_map(|it| it.to_ne_bytes()).collect::<Vec<_>>());
        let original = of(&numbers);
        for (a, b) in (0..numbers.len()).flat_map(|a| (0..a).map(move |b| (a, b))) {
            let (mut swapped, mut negated) = (numbers.clone(), numbers.clone());
            swapped.swap(a, b);
            (negated[a], negated[b]) = (-numbers[a], -numbers[b]);
            assert!(of(&swapped) != original && of(&negated) != original, "{a} and {b}");
        }
    }

    #[test]
    fn all_ones_that_move_among_zeros_show() {
        let with_ones_at = |word: usize| {
            let mut bytes = [0; 512];
            bytes[8 * word..][..8].fill(0xff);
            of(&bytes)
        };
        let all: Vec<_> = (0..64).map(with_ones_at).collect();
        assert!((0..all.len()).all(|word| !all[..word].contains(&all[word])));
    }

    #[test]
    fn neither_alignment_nor_the_width_of_vectors_matters() {
        let mut random = fastrand::Rng::with_seed(1);
        let bytes: Vec<u8> = (0..2100).map(|_| random.u8(..)).collect();
        for len in 0..bytes.len() {
            let shifted = [&[0; 64][..len % 61], &bytes[..len]].concat();
            // SAFETY: a slice is readable.
            let plain = unsafe { Fingerprint::default().add(&bytes[..len]) };
            assert_eq!(of(&shifted[len % 61..]), plain, "{len} bytes");
        }
    }
}
