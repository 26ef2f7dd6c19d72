//! The packets that a frame of shared memory stands for.

use crate::Mtu;
use crate::counters::Counter;
use crate::link::{FRAME_HEAD_LEN, Frame};
use crate::wire::{Headers, Operation, Packet};

/// Those that have not been handled yet.
pub(crate) struct Joined<'a> {
    /// The next one's headers.
    headers: Headers,
    payloads: &'a [u8],
    stride: usize,
    left: u32,
}

impl<'a> Joined<'a> {
    /// All that decides anything is taken from the frame's head, which its sender cannot change.
    #[inline(always)]
    pub(crate) fn parse(frame: &Frame<'a>) -> Result<Self, Counter> {
        let (len, packets) = (frame.bytes.len(), usize::from(frame.packets));
        let head = &frame.head[..len.min(FRAME_HEAD_LEN)];
        let Packet { headers, payload } = Packet::parse(head)?;
        let total = match headers.opcode.operation() {
            // A NAK's payload would be parsed. Without it the requester just sends more again.
            Operation::Ack => 0,
            _ => payload.len() + (len - head.len()),
        };
        // Only whole MTUs are joined, so a short frame cannot stand for much work.
        let stride = match packets {
            1 => total,
            _ => (total.checked_div(packets))
                .filter(|&stride| stride * packets == total && stride >= Mtu::B256.bytes() as usize)
                .ok_or(Counter::Truncated)?,
        };
        if stride > Mtu::B4096.bytes() as usize {
            return Err(Counter::Oversized);
        }
        let payloads = &frame.bytes[headers.opcode.headers_len()..][..total];
        Ok(Self { headers, payloads, stride, left: packets as u32 })
    }

    #[inline]
    pub(crate) fn left(&self) -> u32 {
        self.left
    }

    /// The payloads of the next `packets`, which must be left.
    #[inline]
    pub(crate) fn payloads(&self, packets: u32) -> &'a [u8] {
        &self.payloads[..packets as usize * self.stride]
    }

    /// Moves past that many.
    #[inline]
    pub(crate) fn pass(&mut self, packets: u32) {
        let Headers { psn, reth, .. } = &mut self.headers;
        *psn += packets;
        reth.address = reth.address.wrapping_add(u64::from(packets) * u64::from(reth.length));
        self.payloads = &self.payloads[packets as usize * self.stride..];
        self.left -= packets;
    }
}

impl<'a> Iterator for Joined<'a> {
    type Item = Packet<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Packet<'a>> {
        let packet =
            (self.left > 0).then(|| Packet { headers: self.headers, payload: self.payloads(1) })?;
        self.pass(1);
        Some(packet)
    }
}
