//! The room that the peer has given, and the writes that fill it.

use std::collections::VecDeque;
use std::io::IoSlice;

use rxe_core::work::Target;

use super::inflow::{Inflow, SLOTS};
use super::wire::{Hello, Message, Piece};
use crate::outbox::Outbox;
use crate::{Error, Result};

/// The longest WRITE. The peer reads one while the next is on its way.
pub(super) const MAX_WRITE: u32 = 128 << 10;

/// What may be sent. By default, nothing.
#[derive(Default)]
pub(super) struct Outflow {
    /// What is left of the peer's free buffers, in the order to fill them.
    buffers: VecDeque<Piece>,
    /// The entry of this end's table that the peer wrote last.
    slot: u32,
    /// How many data messages have been sent, and how many may be.
    sent: u16,
    limit: u16,
    /// Credit that is left unused, so that a goodbye finds a receive at a peer that makes no call.
    reserve: u16,
}

impl Outflow {
    pub fn new(peer: &Hello) -> Self {
        let (limit, reserve) = (peer.credits, (peer.credits / 8).min(SLOTS as u16 * 2));
        Self { buffers: [peer.buffer].into(), slot: 0, sent: 0, limit, reserve }
    }

    /// Takes a credit message, whose WRITE may have `filled` an entry of the table.
    ///
    /// The peer leaves an entry alone until its buffer is full, so it cannot be changing now.
    pub fn credit(&mut self, limit: u16, filled: bool, inflow: &Inflow) -> Result {
        self.limit = limit;
        if filled {
            self.slot = (self.slot + 1) % SLOTS;
            let buffer = inflow.free_buffer(self.slot);
            if buffer.length == 0 || self.buffers.len() == SLOTS as usize {
                return Err(Error::protocol("offers a buffer that is empty or out of turn"));
            }
            self.buffers.push_back(buffer);
        }
        Ok(())
    }

    /// The longest WRITE that could be made now.
    pub fn room(&self, outbox: &Outbox) -> u32 {
        let has_credit = self.limit.wrapping_sub(self.sent) > self.reserve;
        let buffer = self.buffers.front().filter(|_| has_credit);
        buffer.map_or(0, |buffer| buffer.length.min(outbox.room()).min(MAX_WRITE))
    }

    /// Sends `len` bytes of `parts`, from `start` on, for which there is [room](Self::room).
    pub fn send(
        &mut self,
        outbox: &mut Outbox,
        parts: &[IoSlice<'_>],
        start: usize,
        len: u32,
    ) -> Result {
        let buffer = &mut self.buffers[0];
        let work = Message::Data(len).to(buffer.at(0));
        outbox.send((work, Target::Connected), &[], (parts, start..start + len as usize), len)?;
        *buffer = Piece::new(buffer.at(len.into()), buffer.length - len);
        if buffer.length == 0 {
            self.buffers.pop_front();
        }
        self.sent = self.sent.wrapping_add(1);
        Ok(())
    }
}
