//! The bulk of a long message, as it leaves: packets that differ only in their place.

use crate::icrc::Icrc;
use crate::link::Run;
use crate::memory::{Fault, Span, Stores};
use crate::wire::{Headers, Template};

/// A [`Run`] whose payloads lie end to end in registered memory.
pub(super) struct Middles<'a> {
    headers: Template,
    payloads: Span<'a>,
    payload_len: usize,
    packet_len: usize,
    packets: usize,
}

impl<'a> Middles<'a> {
    /// A packet like `first` for each whole `payload_len` bytes of `payloads`.
    #[inline]
    pub(super) fn new(first: &Headers, payloads: Span<'a>, payload_len: usize) -> Self {
        let (packet_len, packets) = (first.packet_len(payload_len), payloads.len() / payload_len);
        Self { headers: Template::new(first), payloads, payload_len, packet_len, packets }
    }

    #[inline(always)]
    fn take(
        &mut self,
        packets: usize,
        write: impl FnOnce(&Template, Span<'_>) -> Result<(), Fault>,
    ) -> bool {
        let Some((payload, rest)) = self.payloads.split_at(packets * self.payload_len) else {
            return false;
        };
        if write(&self.headers, payload).is_err() {
            return false;
        }
        (0..packets).for_each(|_| self.headers.advance());
        (self.payloads, self.packets) = (rest, self.packets - packets);
        true
    }
}

impl Run for Middles<'_> {
    #[inline]
    fn packets(&self) -> usize {
        self.packets
    }

    #[inline]
    fn packet_len(&self) -> usize {
        self.packet_len
    }

    #[inline]
    fn write_next(&mut self, packet: &mut [u8]) -> bool {
        self.write_joined(1, packet, Stores::Cached)
    }

    #[inline(always)]
    fn seal_next(&mut self, packet: &mut [u8], icrc: &Icrc, ipv4_id: u16) -> bool {
        self.take(1, |headers, payload| {
            headers.encode(packet);
            icrc.fill_and_seal(ipv4_id, packet, payload)
        })
    }

    #[inline(always)]
    fn seal_more(&mut self, room: &mut [u8], icrc: &Icrc, ipv4_id: u16) -> usize {
        let mut headers = self.headers.clone();
        let mut places = room.chunks_exact_mut(self.packet_len).zip(ipv4_id..);
        let seal = |payload: Span<'_>| {
            let Some((packet, id)) = places.next() else { return false };
            headers.encode(packet);
            headers.advance();
            icrc.fill_and_seal(id, packet, payload).is_ok()
        };
        #[expect(unsafe_code)]
        // SAFETY: each place fits a packet, nothing has a destructor, and a fault discards them all.
        let sealed = unsafe { self.payloads.in_pieces(self.payload_len, seal) }.unwrap_or(0);
        self.take(sealed, |_, _| Ok(()));
        sealed
    }

    #[inline]
    fn stride(&self) -> Option<usize> {
        Some(self.payload_len)
    }

    #[inline]
    fn write_joined(&mut self, packets: usize, frame: &mut [u8], stores: Stores) -> bool {
        self.take(packets, |headers, payloads| {
            payloads.read_by(stores, &mut headers.encode(frame)[..payloads.len()])
        })
    }
}
