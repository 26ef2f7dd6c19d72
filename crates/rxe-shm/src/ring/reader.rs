//! The end of a ring that takes frames out.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::{
    Area, Flag, HEAD_LEN, HEADER_LEN, LABEL, LAST, NOTHING, READER_SLEEPS, SHORT_LEN, START, TAIL,
    WRAP, WRITER_SLEEPS, after_batch, footprint, hint,
};

/// Reads a ring.
pub struct Reader {
    area: Area,
    /// Where the next frame starts. A header there always lies inside the area.
    next: usize,
    /// Whether it has found the ring empty since it last read.
    has_waited: bool,
}

/// One frame.
pub struct Frame<'a> {
    /// What the writer said of it.
    pub label: u32,
    /// A private copy of its first bytes.
    pub head: &'a [u8; HEAD_LEN],
    /// All of it, in the ring. A bad writer may change it at any time, so it is only for copying.
    pub bytes: &'a [u8],
}

/// The writer has broken the ring's rules, and no further frame can be found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a frame runs past the end of its ring")]
pub struct Corrupt;

impl Reader {
    /// Starts at the beginning of `area`.
    pub fn new(area: Area) -> Self {
        Self { area, next: START, has_waited: false }
    }

    /// How many bytes the ring has.
    pub fn capacity(&self) -> usize {
        self.area.len() - START
    }

    /// Whether there is nothing to [`read`](Self::read).
    #[inline]
    pub fn is_empty(&mut self) -> bool {
        let empty = self.area.word(self.next).load(Relaxed) == NOTHING;
        self.has_waited |= empty;
        empty
    }

    /// Passes frames to `take` until none is left, or they have filled about `budget` bytes of the
    /// ring. Their room is not the writer's until it is [`release`](Self::release)d.
    ///
    /// A reader that had to wait takes just one batch. Another is unlikely to be there already, and
    /// finding that out would delay the first by a cache miss.
    #[inline]
    pub fn read(
        &mut self,
        mut budget: usize,
        mut take: impl FnMut(Frame<'_>),
    ) -> Result<(), Corrupt> {
        let (has_waited, whole) = (std::mem::take(&mut self.has_waited), budget);
        while budget > 0 {
            let (len, last) = match self.area.word(self.next).load(Acquire) {
                NOTHING => break,
                // Only a frame can lead away from the start, so every other turn spends budget.
                WRAP if self.next != START => {
                    self.next = START;
                    continue;
                }
                word => (((word & !LAST) as usize).wrapping_sub(1), word & LAST != 0),
            };
            let end = self.next + footprint(len.min(self.area.len()));
            if after_batch(end) >= self.area.len() {
                return Err(Corrupt);
            }
            let (label, at) = (self.area.word(self.next + LABEL), self.next + HEADER_LEN);
            let (head, bytes) = (&self.area.head(at, len), self.area.bytes(at, len));
            if !last {
                // What follows travels while this frame is being handled. A short batch gets no more
                // than it needs, because the writer will want the lines behind it.
                let is_stream = len < SHORT_LEN && whole - budget > SHORT_LEN / 2;
                hint::will_read(self.area.address(end), if is_stream { SHORT_LEN } else { 1 });
            }
            take(Frame { label: label.load(Relaxed), head, bytes });
            self.next = if last { after_batch(end) } else { end };
            if last && has_waited {
                break;
            }
            budget = budget.saturating_sub(footprint(len));
        }
        Ok(())
    }

    /// Gives back the room of the frames that were read, and says whether to wake the writer.
    #[inline]
    #[must_use]
    pub fn release(&mut self) -> bool {
        self.area.word(TAIL).store((self.next - START) as u32, Release);
        Flag(self.area.word(WRITER_SLEEPS)).lower()
    }

    /// Asks to be woken by the next frame, and says whether it may sleep: not if one is there.
    #[must_use]
    pub fn may_sleep(&mut self) -> bool {
        Flag(self.area.word(READER_SLEEPS)).raise();
        self.is_empty()
    }
}
