//! `loom`'s model of shared memory, in place of `area.rs`.

#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

pub(super) use loom::sync::atomic::{AtomicU32, fence};

use super::{HEAD_LEN, START};

/// The memory of one ring.
#[derive(Clone)]
pub struct Area(Arc<Memory>);

struct Memory {
    words: Vec<AtomicU32>,
    /// One for each word. `loom` fails if a copy to it is not ordered with every other copy.
    copies: Vec<loom::cell::UnsafeCell<()>>,
    bytes: UnsafeCell<Vec<u8>>,
}

// SAFETY: `loom` runs one thread at a time.
unsafe impl Sync for Memory {}

impl Area {
    /// An area with `len` bytes for frames.
    pub fn new(len: usize) -> Self {
        let words = 0..(START + len) / 4;
        Self(Arc::new(Memory {
            words: words.clone().map(|_| AtomicU32::new(0)).collect(),
            copies: words.map(|_| loom::cell::UnsafeCell::new(())).collect(),
            bytes: vec![0; START + len].into(),
        }))
    }

    pub(super) fn len(&self) -> usize {
        self.0.words.len() * 4
    }

    pub(super) fn address(&self, _: usize) -> *const u8 {
        std::ptr::null()
    }

    pub(super) fn word(&self, at: usize) -> &AtomicU32 {
        &self.0.words[at / 4]
    }

    pub(super) fn head(&self, at: usize, len: usize) -> [u8; HEAD_LEN] {
        let (mut head, bytes) = ([0; HEAD_LEN], self.bytes(at, len.min(HEAD_LEN)));
        head[..bytes.len()].copy_from_slice(bytes);
        head
    }

    pub(super) fn bytes(&self, at: usize, len: usize) -> &[u8] {
        self.0.copies[at / 4..(at + len).div_ceil(4)].iter().for_each(|word| word.with(|_| ()));
        // SAFETY: `loom` has just checked that nobody writes them.
        unsafe { &(&*self.0.bytes.get())[at..at + len] }
    }

    pub(super) fn bytes_mut(&mut self, at: usize, len: usize) -> &mut [u8] {
        for word in at / 4..(at + len).div_ceil(4) {
            self.0.copies[word].with_mut(|_| ());
            // On the next lap a frame may start here, and these bytes must not pass for it.
            self.0.words[word].store(1, Relaxed);
        }
        // SAFETY: `loom` has just checked that nobody else uses them.
        unsafe { &mut (&mut *self.0.bytes.get())[at..at + len] }
    }
}
