//! How posting threads tell a shard which queue pairs have new work.

use crate::Qpn;
use crate::sync::AtomicU64;
use crate::sync::Ordering::SeqCst;

/// One bit for each queue pair of a shard. A model checker cannot track that many atomics.
const WORDS: usize = if cfg!(loom) { 2 } else { (1 << Qpn::INDEX_BITS) / 64 };

/// A set of queue pair indexes that any thread adds to and the shard's owner empties. Being a
/// bitmap it cannot overflow, and a summary spares the owner from reading all of it.
pub struct Doorbell {
    summary: [AtomicU64; WORDS.div_ceil(64)],
    words: [AtomicU64; WORDS],
}

impl Doorbell {
    /// Adds `index`, after the work has been queued.
    #[inline]
    pub fn ring(&self, index: u16) {
        let word = usize::from(index) / 64 % WORDS;
        let (summary, bit) = (&self.summary[word / 64], 1 << (word % 64));
        self.words[word].fetch_or(1 << (index % 64), SeqCst);
        // Not left to whoever set the word's first bit, because that thread may have stopped here.
        if summary.load(SeqCst) & bit == 0 {
            summary.fetch_or(bit, SeqCst);
        }
    }

    /// Whether any index waits.
    #[inline]
    pub fn is_rung(&self) -> bool {
        self.summary.iter().any(|summary| summary.load(SeqCst) != 0)
    }

    /// Removes every index and passes it to `visit`.
    #[inline]
    pub fn answer(&self, mut visit: impl FnMut(u16)) {
        for (group, summary) in self.summary.iter().enumerate() {
            if summary.load(SeqCst) == 0 {
                continue;
            }
            for word in bits(summary.swap(0, SeqCst)).map(|bit| group * 64 + bit) {
                bits(self.words[word].swap(0, SeqCst))
                    .for_each(|bit| visit((word * 64 + bit) as u16));
            }
        }
    }
}

impl Default for Doorbell {
    fn default() -> Self {
        Self {
            summary: std::array::from_fn(|_| AtomicU64::new(0)),
            words: std::array::from_fn(|_| AtomicU64::new(0)),
        }
    }
}

/// The positions of the bits that are set.
fn bits(mut word: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let bit = (word != 0).then(|| word.trailing_zeros() as usize)?;
        word &= word - 1;
        Some(bit)
    })
}
