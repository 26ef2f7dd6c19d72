//! The bulk of a long message, as it arrives: packets that only continue the one before them.
//!
//! That one has been through every check of its queue pair. Those that follow it in its batch with
//! the same headers, but for their place, need only their ICRCs checked and their payloads placed.
//! Whatever is in any way different is left in the batch, to be handled like any other packet.
//!
//! The packets of a frame of shared memory have neither headers nor ICRCs of their own, so all that
//! is left of them is one copy.

use crate::frame::Joined;
use crate::icrc::Verifier;
use crate::memory::Span;
use crate::wire::{Extra, Headers, Operation, Packet, Position, Template};

/// The shortest payload for which the attempt pays.
const MIN_PAYLOAD_LEN: usize = 256;

/// The packets that came with one, and after it.
pub(crate) enum Rest<'a, 'b> {
    Batch(&'a mut Verifier<'b>),
    Frame(&'a mut Joined<'b>),
}

/// What may follow a packet in its batch.
pub(crate) struct Sequel<'a, 'b> {
    /// The packet that is continued.
    pub(crate) leader: &'a Packet<'b>,
    rest: Rest<'a, 'b>,
    /// How many of the batch's next packets are known to have the right headers.
    counted: u32,
}

impl<'a, 'b> Sequel<'a, 'b> {
    /// Only a Middle can be continued, or the slice of a WRITE or of a READ's response.
    #[inline(always)]
    pub(crate) fn of(leader: &'a Packet<'b>, rest: Rest<'a, 'b>) -> Option<Self> {
        let Packet { headers: Headers { opcode, reth, .. }, payload } = leader;
        let continues = payload.len() >= MIN_PAYLOAD_LEN
            && match (opcode.position(), opcode.operation(), opcode.extra()) {
                (Position::Middle, ..) | (Position::Only, Operation::ReadResponse, _) => true,
                (Position::Only, Operation::Write, Extra::None) => {
                    reth.length as usize == payload.len()
                }
                _ => false,
            };
        continues.then_some(Self { leader, rest, counted: 0 })
    }

    /// How many packets have the right headers, up to `most`. They have not been verified.
    #[inline]
    pub(crate) fn count(&mut self, most: u32) -> u32 {
        let mut headers = Template::new(&self.leader.headers);
        let follows = |packet: &&[u8]| {
            headers.advance();
            packet.len() == self.leader.wire_len() && headers.matches(packet)
        };
        self.counted = match &self.rest {
            Rest::Batch(batch) => {
                batch.unverified().take(most as usize).take_while(follows).count() as u32
            }
            Rest::Frame(frame) => frame.left().min(most),
        };
        self.counted
    }

    /// Takes the [counted](Self::count) packets while they verify and fit in `room`, and returns how
    /// many that was. If the memory faults it takes none, and each is handled on its own.
    #[inline]
    pub(crate) fn place(self, room: Span<'_>) -> u32 {
        let Packet { headers: Headers { opcode, .. }, payload } = self.leader;
        let ends = opcode.position().ends() && opcode.operation() == Operation::Write;
        let (start, len) = (opcode.headers_len(), payload.len());
        let batch = match self.rest {
            Rest::Batch(batch) => batch,
            Rest::Frame(frame) => {
                let fitting = self.counted.min((room.len() / len) as u32);
                let placed = room.write(frame.payloads(fitting), ends).map_or(0, |()| fitting);
                frame.pass(placed);
                return placed;
            }
        };
        let Some((room, _)) = room.split_at(room.len().min(self.counted as usize * len)) else {
            return 0;
        };
        let mut ahead = batch.clone();
        let place = |here: Span<'_>| {
            ahead.take_if(|packet| here.write(&packet[start..][..len], ends).is_ok())
        };
        #[expect(unsafe_code)]
        // SAFETY: the packets have that length, nothing has a destructor, and a fault discards `ahead`.
        let Ok(placed) = (unsafe { room.in_pieces(len, place) }) else { return 0 };
        *batch = ahead;
        placed as u32
    }
}
