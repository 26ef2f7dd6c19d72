//! Runs of packets that the kernel can take in one piece.

use std::ops::Range;

use crate::sys::Message;

/// With its headers, a longer batch would reach 64 KiB, and the kernel would cut it up early.
const MAX_LEN: usize = 65_440;

/// Packets of one flow that lie end to end in a buffer. All but the last are of one length.
#[derive(Clone, Copy, Debug)]
pub(super) struct Span {
    /// The flow's place in the pool.
    pub socket: usize,
    pub start: usize,
    pub end: usize,
    pub segment_len: usize,
    pub packets: u16,
}

impl Span {
    pub fn lone(socket: usize, start: usize, len: usize) -> Self {
        Self { socket, start, end: start + len, segment_len: len, packets: 1 }
    }

    /// Whether a packet of `len` bytes may follow, in a batch of at most `max_packets`.
    #[inline]
    pub fn accepts(&self, len: usize, max_packets: u16) -> bool {
        let filled = self.end - self.start;
        len <= self.segment_len
            && self.packets < max_packets
            && filled + len <= MAX_LEN
            && filled == self.segment_len * usize::from(self.packets)
    }

    #[inline]
    pub fn push(&mut self, len: usize) {
        self.end += len;
        self.packets += 1;
    }

    /// Each packet as a batch of its own.
    pub fn split(self) -> impl Iterator<Item = Self> {
        let lone =
            move |start| Self::lone(self.socket, start, self.segment_len.min(self.end - start));
        self.range().step_by(self.segment_len).map(lone)
    }

    pub fn range(&self) -> Range<usize> {
        self.start..self.end
    }

    pub fn message<'a>(&self, buffer: &'a [u8]) -> Message<'a> {
        Message { bytes: &buffer[self.range()], segment_len: self.segment_len }
    }
}
