//! A flow's batches that could not leave yet. UC and UD never resend, so they are kept.

use super::batch::Span;

#[derive(Default)]
pub(super) struct Backlog {
    batches: Vec<Span>,
    /// How many of the first of those have gone.
    gone: usize,
    bytes: Vec<u8>,
}

impl Backlog {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    /// The bytes that it takes up. None are given back until it is empty.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// The batches, oldest first, and the buffer that they lie in.
    pub fn contents(&self) -> (&[Span], &[u8]) {
        (&self.batches[self.gone..], &self.bytes)
    }

    pub fn first(&self) -> Option<Span> {
        self.batches.get(self.gone).copied()
    }

    pub fn push(&mut self, batch: Span, buffer: &[u8]) {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(&buffer[batch.range()]);
        self.batches.push(Span { start, end: self.bytes.len(), ..batch });
    }

    /// Removes up to `count` batches, and tells how many packets they held.
    pub fn pop(&mut self, count: usize) -> u64 {
        let popped = self.contents().0.iter().take(count);
        let (count, packets) = (popped.len(), popped.map(|batch| u64::from(batch.packets)).sum());
        self.gone += count;
        if self.gone == self.batches.len() {
            self.batches.clear();
            self.bytes.clear();
            self.gone = 0;
        }
        packets
    }

    /// Makes each packet of the first batch a batch of its own, and has it sealed as one.
    pub fn split_first(&mut self, mut seal: impl FnMut(&mut [u8])) {
        let Some(first) = self.first().filter(|first| first.packets > 1) else { return };
        first.split().for_each(|packet| seal(&mut self.bytes[packet.range()]));
        self.batches.splice(self.gone..=self.gone, first.split());
    }
}
