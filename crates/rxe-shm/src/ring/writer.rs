//! The end of a ring that puts frames in.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use arrayvec::ArrayVec;

use super::{
    Area, BATCH_ALIGN, Flag, HEADER_LEN, LABEL, LAST, NOTHING, READER_SLEEPS, SHORT_LEN, START,
    TAIL, WRAP, WRITER_SLEEPS, after_batch, footprint, hint,
};

/// Enough for a short message and an ACK.
const STAGED_FRAMES: usize = 2;
const STAGED_LEN: usize = if cfg!(loom) { 16 } else { 128 };

/// Writes a ring.
pub struct Writer {
    area: Area,
    /// Where the next frame starts. A header there always lies inside the area.
    next: usize,
    /// Where the reader was when last seen. It is inside the area, if nothing else.
    tail: usize,
    /// The first and the last header of the batch that is not published.
    batch: Option<(Header, Header)>,
    unpublished: usize,
    /// The batch's first frames, if they are short. The reader keeps taking back the line that it
    /// watches, so they are put there only at the last moment.
    staged: ArrayVec<Staged, STAGED_FRAMES>,
}

#[derive(Clone, Copy)]
struct Header {
    at: usize,
    word: u32,
}

struct Staged {
    header: Header,
    label: u32,
    bytes: [u8; STAGED_LEN],
}

/// The ring has no room for the frame now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the ring is full")]
pub struct Full;

impl Writer {
    /// Starts at the beginning of `area`, which must hold zeros.
    pub fn new(area: Area) -> Self {
        let staged = ArrayVec::new();
        Self { area, next: START, tail: START, batch: None, unpublished: 0, staged }
    }

    /// How many bytes the ring has. A frame of a quarter of that always fits once it is empty.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.area.len() - START
    }

    /// Has `fill` write a frame of `len` bytes, if that leaves `spare` bytes free. If it returns
    /// `false` the frame is abandoned. The reader sees nothing until [`publish`](Self::publish).
    #[inline]
    pub fn write(
        &mut self,
        len: usize,
        label: u32,
        spare: usize,
        fill: impl FnOnce(&mut [u8]) -> bool,
    ) -> Result<(), Full> {
        let (size, next) = (footprint(len.min(self.area.len())), self.next);
        let wraps = after_batch(next + size) >= self.area.len();
        let (at, skipped) = if wraps { (START, self.area.len() - next) } else { (next, 0) };
        if !self.has_room(skipped + (after_batch(at + size) - at) + spare) {
            return Err(Full);
        }

        let header = Header { at, word: len as u32 + 1 };
        let is_early = self.unpublished < BATCH_ALIGN && !self.staged.is_full();
        if is_early && footprint(len) <= STAGED_LEN && !wraps {
            let mut bytes = [0; STAGED_LEN];
            if !fill(&mut bytes[..len]) {
                return Ok(());
            }
            self.staged.push(Staged { header, label, bytes });
        } else {
            if !fill(self.area.bytes_mut(at + HEADER_LEN, len)) {
                return Ok(());
            }
            if wraps {
                self.mark(Header { at: next, word: WRAP });
            }
            self.area.word(at + LABEL).store(label, Relaxed);
            self.mark(header);
        }
        self.batch.get_or_insert((header, header)).1 = header;
        if len < SHORT_LEN {
            hint::will_write(self.area.address(at + 2 * SHORT_LEN), after_batch(size));
        }
        (self.next, self.unpublished) = (at + size, self.unpublished + size);
        Ok(())
    }

    /// How many bytes of frames wait to be published.
    #[inline]
    pub fn unpublished(&self) -> usize {
        self.unpublished
    }

    /// Shows the reader all that was written, and says whether to wake it.
    #[inline]
    #[must_use]
    pub fn publish(&mut self) -> bool {
        let Some((mut first, last)) = self.batch else { return false };
        (self.next, self.unpublished) = (after_batch(self.next), 0);
        self.area.word(self.next).store(NOTHING, Relaxed);
        for &Staged { header, label, ref bytes } in &self.staged {
            let len = header.word as usize - 1;
            self.area.bytes_mut(header.at + HEADER_LEN, len).copy_from_slice(&bytes[..len]);
            self.area.word(header.at + LABEL).store(label, Relaxed);
            if header.at != first.at {
                self.area.word(header.at).store(header.word, Relaxed);
            }
        }
        match last.at == first.at {
            true => first.word |= LAST,
            false => self.area.word(last.at).store(last.word | LAST, Relaxed),
        }
        self.area.word(first.at).store(first.word, Release);
        self.batch = None;
        self.staged.clear();
        Flag(self.area.word(READER_SLEEPS)).lower()
    }

    /// Whether `len` bytes are free, besides the word that must follow the last frame.
    #[inline]
    pub fn has_room(&mut self, len: usize) -> bool {
        len < self.free() || {
            self.find_reader();
            len < self.free()
        }
    }

    /// Where the reader says that it is, and whether there are frames from there on.
    pub fn reader(&mut self) -> (usize, bool) {
        self.find_reader();
        (self.tail, self.tail != self.next)
    }

    /// Asks to be woken when the reader next releases frames, and says whether it may sleep: not if
    /// `len` bytes are free already.
    #[must_use]
    pub fn may_sleep(&mut self, len: usize) -> bool {
        Flag(self.area.word(WRITER_SLEEPS)).raise();
        !self.has_room(len)
    }

    #[inline]
    fn free(&self) -> usize {
        match self.tail > self.next {
            true => self.tail - self.next,
            false => self.capacity() - (self.next - self.tail),
        }
    }

    /// A reader that lies about its place has its frames overwritten, or gets no more.
    #[inline]
    fn find_reader(&mut self) {
        let tail = self.area.word(TAIL).load(Acquire) as usize;
        if tail < self.capacity() {
            self.tail = START + tail;
        }
    }

    /// Sets a frame's first word, but for that of the frame which the reader may be watching.
    #[inline]
    fn mark(&mut self, header: Header) {
        match self.batch {
            Some(_) => self.area.word(header.at).store(header.word, Relaxed),
            None => self.batch = Some((header, header)),
        }
    }
}
