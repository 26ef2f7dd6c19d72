//! Memory that safe code and peers may use at the same time.
//!
//! Rust allows that only if every access is atomic, and all are of one size. So both sides reach it
//! in whole aligned words, and a part of a word is written by an exchange of the whole.

#![allow(unsafe_code)]

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::{ptr, slice};

use rxe_core::memory::{Fault, Guard};

/// The size of a word, in bytes.
pub const WORD: usize = size_of::<u64>();

/// Fills `into` from `offset` bytes into `words`, which must reach that far.
pub fn read(words: &[AtomicU64], offset: usize, into: &mut [u8]) {
    let (head, rest) = into.split_at_mut(head_len(offset, into.len()));
    let (whole, tail) = rest.as_chunks_mut::<WORD>();
    let (middle, after) = words[offset.div_ceil(WORD)..].split_at(whole.len());
    let part = |word: &AtomicU64, start: usize, into: &mut [u8]| {
        into.copy_from_slice(&word.load(Relaxed).to_ne_bytes()[start..][..into.len()]);
    };
    if !head.is_empty() {
        part(&words[offset / WORD], offset % WORD, head);
    }
    whole.iter_mut().zip(middle).for_each(|(to, from)| *to = from.load(Relaxed).to_ne_bytes());
    if !tail.is_empty() {
        part(&after[0], 0, tail);
    }
}

/// Copies `from` to `offset` bytes into `words`, which must reach that far.
pub fn write(words: &[AtomicU64], offset: usize, from: &[u8]) {
    let (head, rest) = from.split_at(head_len(offset, from.len()));
    let (whole, tail) = rest.as_chunks::<WORD>();
    let (middle, after) = words[offset.div_ceil(WORD)..].split_at(whole.len());
    let part = |word: &AtomicU64, start: usize, from: &[u8]| {
        _ = word.fetch_update(Relaxed, Relaxed, |old| {
            let mut bytes = old.to_ne_bytes();
            bytes[start..][..from.len()].copy_from_slice(from);
            Some(u64::from_ne_bytes(bytes))
        });
    };
    if !head.is_empty() {
        part(&words[offset / WORD], offset % WORD, head);
    }
    whole.iter().zip(middle).for_each(|(from, to)| to.store(u64::from_ne_bytes(*from), Relaxed));
    if !tail.is_empty() {
        part(&after[0], 0, tail);
    }
}

/// How many of `len` bytes from `offset` come before the first word's boundary.
fn head_len(offset: usize, len: usize) -> usize {
    (offset.wrapping_neg() % WORD).min(len)
}

/// The engine's way into a region that is [in words](crate::Registration::in_words).
pub(crate) struct WordCopy;

impl WordCopy {
    fn around<'a>(address: usize, len: usize) -> &'a [AtomicU64] {
        let start = ptr::with_exposed_provenance(address - address % WORD);
        // SAFETY: the engine names only bytes of the region, which lie in live atomic words.
        unsafe { slice::from_raw_parts(start, (address % WORD + len).div_ceil(WORD)) }
    }
}

impl Guard for WordCopy {
    fn read(&self, address: usize, into: &mut [u8]) -> Result<(), Fault> {
        read(Self::around(address, into.len()), address % WORD, into);
        Ok(())
    }

    unsafe fn write(&self, address: usize, from: &[u8]) -> Result<(), Fault> {
        write(Self::around(address, from.len()), address % WORD, from);
        Ok(())
    }

    fn probe(&self, _: usize) -> Result<(), Fault> {
        Ok(())
    }

    fn is_for_absent_pages(&self) -> bool {
        false
    }
}

#[test]
fn a_copy_of_any_range_reaches_exactly_its_own_bytes() {
    const LEN: usize = 4 * WORD;
    for (offset, len) in
        (0..=LEN).flat_map(|offset| (0..=LEN - offset).map(move |len| (offset, len)))
    {
        let (words, mut expected) = ([const { AtomicU64::new(u64::MAX) }; 4], [0xff; LEN]);
        let (data, mut copy) = (Vec::from_iter(0..len as u8), vec![0; len]);
        write(&words, offset, &data);
        expected[offset..][..len].copy_from_slice(&data);
        read(&words, offset, &mut copy);
        assert_eq!(copy, data);
        assert_eq!(words.map(|word| word.into_inner().to_ne_bytes()).as_flattened(), expected);
    }
}
