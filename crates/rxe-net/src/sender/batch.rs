//! Runs of packets that the kernel can take in one piece.

use std::ops::Range;
use std::slice::Chunks;

use rxe_core::wire::Opcode;

use crate::sys::{Message, Target};

/// With its headers, a longer batch would reach 64 KiB, and the kernel would cut it up early.
pub(super) const MAX_LEN: usize = 65_440;

/// Packets of one flow that lie end to end in a buffer. All but the last are of one length.
#[derive(Clone, Copy, Debug)]
pub(super) struct Span {
    /// The flow's place among the lanes.
    pub lane: usize,
    pub start: usize,
    pub end: usize,
    pub segment_len: usize,
    pub packets: u16,
    /// Whether any is UC or UD, which nobody would send again.
    pub unreliable: bool,
}

impl Span {
    /// The batch of just `packet`, which lies at `start`.
    #[inline]
    pub fn lone(lane: usize, start: usize, packet: &[u8]) -> Self {
        let service = packet.first().and_then(|&opcode| Opcode(opcode).service());
        let unreliable = service.is_some_and(|service| !service.is_reliable());
        let segment_len = packet.len();
        Self { lane, start, end: start + segment_len, segment_len, packets: 1, unreliable }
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

    /// How many it [accepts](Self::accepts), behind one of that length.
    #[inline]
    pub fn room_for(&self, len: usize, max_packets: u16) -> usize {
        let fitting = MAX_LEN.saturating_sub(self.end - self.start) / len;
        let allowed = max_packets.saturating_sub(self.packets).into();
        if len == self.segment_len { fitting.min(allowed) } else { 0 }
    }

    #[inline]
    pub fn push(&mut self, len: usize) {
        self.end += len;
        self.packets += 1;
    }

    /// Each packet as a batch of its own.
    pub fn split(self) -> impl DoubleEndedIterator<Item = Self> {
        self.range().step_by(self.segment_len).map(move |start| {
            let end = self.end.min(start + self.segment_len);
            Self { start, end, segment_len: end - start, packets: 1, ..self }
        })
    }

    /// Its packets, given the buffer that it lies in.
    #[inline]
    pub fn each<'a>(&self, buffer: &'a [u8]) -> Chunks<'a, u8> {
        buffer[self.range()].chunks(self.segment_len)
    }

    pub fn range(&self) -> Range<usize> {
        self.start..self.end
    }

    /// About the most that the kernel charges a socket for it. It rounds a lone packet's memory up
    /// to a power of two, and adds its bookkeeping to every packet.
    #[inline]
    pub fn charge(&self) -> usize {
        const BOOKKEEPING: usize = 1280;
        let copies = if self.packets == 1 { 2 } else { 1 };
        copies * self.range().len() + BOOKKEEPING * usize::from(self.packets)
    }

    #[inline]
    pub fn message<'a>(&self, buffer: &'a [u8], to: &'a Target) -> Message<'a> {
        Message { bytes: &buffer[self.range()], segment_len: self.segment_len, to }
    }
}

/// Brings the batches with one `key` together, each in its order. The standard library's sorts take
/// 2 KiB of the caller's stack, or more.
#[inline]
pub(super) fn gather(batches: &mut [Span], key: impl Fn(&Span) -> usize) {
    for unsorted in 1..batches.len() {
        let batch = batches[unsorted];
        let place = batches[..unsorted].partition_point(|earlier| key(earlier) <= key(&batch));
        batches.copy_within(place..unsorted, place + 1);
        batches[place] = batch;
    }
}
