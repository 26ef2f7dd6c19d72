//! The bytes that arrive, and the room that the peer is given for more.

use std::collections::VecDeque;
use std::io::IoSliceMut;

use rxe_core::memory::Access;
use rxe_runtime::Pd;
use zerocopy::IntoBytes;

use super::wire::{Hello, Mapping, Message, Piece};
use crate::memory::{Memory, total};
use crate::outbox::Outbox;
use crate::{Error, Result, Settings};

/// The entries of this end's table of free buffers, and the most of the peer's that are used at once.
pub(super) const SLOTS: u32 = 8;
const TABLE_LEN: usize = SLOTS as usize * size_of::<Piece>();

/// All that the peer writes to: a ring of bytes, and after it the tables.
///
/// The positions count bytes, wrap, and keep the order `read`, `arrived`, `offered`, `read + size`.
pub(super) struct Inflow {
    memory: Memory,
    size: u32,
    mappings: u32,
    read: u32,
    arrived: u32,
    offered: u32,
    /// Where each buffer ends that the peer has not filled.
    ends: VecDeque<u32>,
    /// The entry of the peer's table to write next.
    slot: u32,
    credits: u16,
    /// How many data messages have come, and how many had when the peer last got credit.
    taken: u16,
    credited: u16,
}

impl Inflow {
    pub fn new(pd: &Pd, settings: &Settings) -> Result<Self> {
        let Settings { receive_buffer: size, mappings, .. } = *settings;
        let len = size as usize + TABLE_LEN + mappings as usize * size_of::<Mapping>();
        Ok(Self {
            memory: Memory::new(pd, len, Access::REMOTE_WRITE)?,
            size,
            mappings,
            read: 0,
            arrived: 0,
            offered: size / SLOTS,
            ends: [size / SLOTS].into(),
            slot: 1,
            credits: settings.receive_queue as u16,
            taken: 0,
            credited: 0,
        })
    }

    pub fn hello(&self) -> Hello {
        let table = Piece::new(self.memory.remote(self.size as usize), SLOTS);
        let buffer = Piece::new(self.memory.remote(0), self.size / SLOTS);
        Hello { credits: self.credits, table, mappings: self.mappings, buffer, foreign: false }
    }

    /// What the peer has written to an entry of the table of free buffers.
    pub fn free_buffer(&self, slot: u32) -> Piece {
        self.memory.value(self.size as usize + (slot % SLOTS) as usize * size_of::<Piece>())
    }

    /// What it has written to an entry of the table of mappings.
    pub fn mapping(&self, index: u32) -> Result<Mapping> {
        if index >= self.mappings {
            return Err(Error::protocol("maps more buffers than it was given room for"));
        }
        let table = self.size as usize + TABLE_LEN;
        Ok(self.memory.value(table + index as usize * size_of::<Mapping>()))
    }

    pub fn arrive(&mut self, bytes: u32) -> Result {
        if bytes > self.offered.wrapping_sub(self.arrived) {
            return Err(Error::protocol("sends more than it was given room for"));
        }
        while self.ends.front().is_some_and(|end| end.wrapping_sub(self.arrived) <= bytes) {
            self.ends.pop_front();
        }
        self.arrived = self.arrived.wrapping_add(bytes);
        self.taken = self.taken.wrapping_add(1);
        Ok(())
    }

    pub fn waiting(&self) -> usize {
        self.arrived.wrapping_sub(self.read) as usize
    }

    /// Copies the oldest bytes to `parts`, after the first `skip` bytes there.
    pub fn peek(&self, parts: &mut [IoSliceMut<'_>], skip: usize) -> usize {
        let (len, at) = (self.waiting().min(total(parts) - skip), self.place(self.read));
        let before_end = len.min((self.size - at) as usize);
        self.memory.scatter(at as usize, parts, skip..skip + before_end);
        if before_end < len {
            self.memory.scatter(0, parts, skip + before_end..skip + len);
        }
        len
    }

    pub fn consume(&mut self, len: usize) {
        self.read = self.read.wrapping_add(len as u32);
    }

    /// Tells the peer of the room and the credit that are worth a message.
    pub fn replenish(&mut self, peer: &Hello, outbox: &mut Outbox) -> Result {
        let slots = peer.table.length.min(SLOTS);
        while outbox.can_tell() {
            let at = self.place(self.offered);
            let len = (self.size / slots).min(self.size - at);
            let free = self.size - self.offered.wrapping_sub(self.read);
            let credit = Message::Credit(self.taken.wrapping_add(self.credits));
            if len <= free && self.ends.len() < slots as usize {
                let piece = Piece::new(self.memory.remote(at as usize), len);
                let (place, entry) = peer.offer(self.slot, piece);
                outbox.tell(credit.to(place), entry.as_bytes(), false)?;
                self.slot = (self.slot + 1) % peer.table.length;
                self.offered = self.offered.wrapping_add(len);
                self.ends.push_back(self.offered);
            } else if self.taken.wrapping_sub(self.credited) >= self.credits / 4 {
                outbox.tell(credit.to(peer.table.at(0)), &[], false)?;
            } else {
                break;
            }
            self.credited = self.taken;
        }
        Ok(())
    }

    fn place(&self, position: u32) -> u32 {
        position & (self.size - 1)
    }
}
