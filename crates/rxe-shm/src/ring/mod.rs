//! A ring of frames, from one process to another that it does not trust.
//!
//! ```text
//! | tail | reader sleeps | writer sleeps | frame | frame | 0 | ...free... | frame | WRAP |
//!   each in a cache line of its own       a frame is | length + 1, LAST | label | bytes | pad |
//! ```
//!
//! What a message costs is the cache lines that change hands. So there is no head index: the reader
//! watches the first word of the next frame, which is zero until that frame is there. The writer
//! publishes a batch of frames with one store, to the first word of the first, after it has zeroed
//! the word that follows the last. Each batch starts a line, so a short message, its ACK and the
//! news of both cross in one. The writer reads the tail only when it seems to be out of room.
//!
//! Each end keeps its own place in private memory, reads a shared word once, and checks it before
//! use. An end that means to sleep raises its flag and looks again. The other lowers the flag, and
//! is told to wake it, so that there is at most one wake-up for each sleep.

#[cfg_attr(loom, path = "model.rs")]
mod area;
mod hint;
mod reader;
mod writer;

pub use area::Area;
use area::{AtomicU32, fence};
pub use reader::{Corrupt, Frame, Reader};
pub use writer::{Full, Writer};

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

/// How many of a frame's first bytes are copied out of the ring.
pub const HEAD_LEN: usize = rxe_core::link::FRAME_HEAD_LEN;

/// Processors fetch lines of 64 bytes in pairs, or have lines of 128.
const LINE: usize = if cfg!(loom) { 8 } else { 128 };
/// Where the reader says which frame it will read next.
const TAIL: usize = 0;
const READER_SLEEPS: usize = LINE;
const WRITER_SLEEPS: usize = 2 * LINE;
/// Where the frames start.
const START: usize = 3 * LINE;

/// Batches start at multiples of this.
const BATCH_ALIGN: usize = if cfg!(loom) { 8 } else { 64 };
const LABEL: usize = 4;
const HEADER_LEN: usize = 8;
/// A first word that says there is no frame yet.
const NOTHING: u32 = 0;
/// A first word that says the next frame is at the start.
const WRAP: u32 = u32::MAX;
/// The bit of a first word that says its frame ends a batch.
const LAST: u32 = 1 << 31;

/// In a stream of frames up to this long, the waits for cache lines would not overlap by themselves.
const SHORT_LEN: usize = 256;

/// What a frame of `len` bytes takes of the ring.
#[inline]
const fn footprint(len: usize) -> usize {
    (HEADER_LEN + len).next_multiple_of(HEADER_LEN)
}

/// Where the next batch starts, after one that reaches to `end`.
#[inline]
const fn after_batch(end: usize) -> usize {
    end.next_multiple_of(BATCH_ALIGN)
}

/// An end's word that it sleeps.
struct Flag<'a>(&'a AtomicU32);

impl Flag<'_> {
    /// For the sleeper. Either its next look sees the other's progress, or the other sees this.
    #[inline]
    fn raise(&self) {
        // A store would take the line from the other end, which reads it all the time.
        if self.0.load(Relaxed) == 0 {
            self.0.swap(1, Relaxed);
        }
        fence(SeqCst);
    }

    /// For the other end, after it has made progress: says whether it must wake the sleeper.
    #[inline]
    fn lower(&self) -> bool {
        fence(SeqCst);
        self.0.load(Relaxed) != 0 && self.0.swap(0, Relaxed) != 0
    }
}
