//! The bounded ring under every queue.
//!
//! Entries live in cells, and the ring puts the cells in order. A writer claims a free cell, fills
//! it, and only then gives it a position, in one exchange. So the queue never has a gap: a writer
//! that stops half-way is overtaken, and keeps nothing from the others but room for its own entry.
//!
//! Positions count up for ever, and `head <= published <= claimed <= head + capacity`. A slot's
//! stamp says which position was last published there, and with which cell. Once `head` has passed
//! that position the cell is free, and it goes to the claim that is numbered one lap later. Until
//! writers overtake each other, each slot's stamp names the slot's own cell.
//!
//! An all-zero ring is an empty one, so a large queue costs memory only as it is used.

use super::SizeError;
use crate::sync::Ordering::{AcqRel, Acquire, Relaxed, Release};
use crate::sync::{AtomicU64, Blank, blanks};

/// Set in `claimed` once the ring takes no more entries.
const CLOSED: u64 = 1 << 63;

#[derive(Blank)]
struct Slot<V> {
    /// The position plus one lap, with the cell's index XORed into it.
    stamp: AtomicU64,
    value: V,
}

#[repr(C)]
pub(super) struct Ring<V, E> {
    head: AtomicU64,
    /// Keeps readers and writers on different cache lines. Alignment would too, but the allocator
    /// pays for that with more memory than an idle queue pair otherwise takes.
    _apart: [u8; 56],
    claimed: AtomicU64,
    slots: Box<[Slot<V>]>,
    /// `list_len` elements for each cell.
    lists: Box<[E]>,
    list_len: usize,
}

/// The room for one entry: a fixed-size value, and a list whose length is chosen at run time.
pub(super) struct Cell<'a, V, E> {
    pub(super) value: &'a V,
    pub(super) list: &'a [E],
}

/// The queue has no room.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Full;

impl<V: Blank, E: Blank> Ring<V, E> {
    /// A ring for at least `capacity` entries, each with `list_len` list elements.
    pub(super) fn new(capacity: u32, list_len: usize) -> Result<Self, SizeError> {
        let allocate = || {
            let len = (capacity as usize).checked_next_power_of_two()?;
            Some(Self {
                head: AtomicU64::new(0),
                _apart: [0; 56],
                claimed: AtomicU64::new(0),
                slots: blanks(len)?,
                lists: blanks(len.checked_mul(list_len)?)?,
                list_len,
            })
        };
        allocate().ok_or(SizeError::OutOfMemory(capacity))
    }

    #[inline]
    pub(super) fn capacity(&self) -> u32 {
        self.slots.len() as u32
    }

    #[inline]
    pub(super) fn list_len(&self) -> usize {
        self.list_len
    }

    /// How many cells are in use, those that are still being filled included.
    #[inline]
    pub(super) fn len(&self) -> u32 {
        let head = self.head.load(Acquire);
        (self.claimed.load(Acquire) & !CLOSED).saturating_sub(head) as u32
    }

    /// Makes every push fail that has not yet claimed its cell.
    pub(super) fn close(&self) {
        self.claimed.fetch_or(CLOSED, AcqRel);
    }

    #[inline]
    pub(super) fn is_closed(&self) -> bool {
        self.claimed.load(Acquire) & CLOSED != 0
    }

    /// Lends a cell to `fill` and then adds it, unless the ring is closed or holds `limit` already.
    #[inline]
    pub(super) fn push(&self, limit: u32, fill: impl FnOnce(Cell<'_, V, E>)) -> Result<(), Full> {
        let (claim, index) = self.claim(limit.min(self.capacity()))?;
        fill(self.cell(index));
        if !self.publish(claim, index) {
            self.publish_out_of_turn(index);
        }
        Ok(())
    }

    /// The cell at `position`, if that has been published and is not a lap out of date.
    #[inline]
    pub(super) fn get(&self, position: u64) -> Option<Cell<'_, V, E>> {
        let index = self.stamp(position).load(Acquire) ^ (position + self.lap());
        (index < self.lap()).then(|| self.cell(index))
    }

    /// The cell at `position`, if that has been published and not yet removed.
    pub(super) fn waiting(&self, position: u64) -> Option<Cell<'_, V, E>> {
        self.get(position).filter(|_| self.head.load(Acquire) <= position)
    }

    /// The entries that are there now, from position `from` on. Any may be removed at any moment.
    pub(super) fn entries(&self, mut from: u64) -> impl Iterator<Item = (u64, Cell<'_, V, E>)> {
        let end = self.claimed.load(Acquire) & !CLOSED;
        std::iter::from_fn(move || {
            loop {
                let position = from.max(self.head.load(Acquire));
                from = position + 1;
                match self.get(position) {
                    _ if position >= end => return None,
                    Some(cell) => return Some((position, cell)),
                    None if self.head.load(Acquire) <= position => return None,
                    None => {}
                }
            }
        })
    }

    /// The oldest entry and its position. With several readers, it may be removed at any moment.
    #[inline]
    pub(super) fn front(&self) -> Option<(u64, Cell<'_, V, E>)> {
        let mut head = self.head.load(Acquire);
        loop {
            if let Some(cell) = self.get(head) {
                return Some((head, cell));
            }
            match self.head.load(Acquire) {
                same if same == head => return None,
                later => head = later,
            }
        }
    }

    /// Frees the oldest entry's cell, unless another reader has. If not, nothing has written to the
    /// cell since [`front`](Self::front) gave this position.
    #[inline]
    pub(super) fn remove(&self, position: u64) -> bool {
        self.head.compare_exchange(position, position + 1, AcqRel, Acquire).is_ok()
    }

    /// Tells what [`remove`](Self::remove) would, and leaves the entry where it is.
    #[cold]
    pub(super) fn keep(&self, position: u64) -> bool {
        self.head.compare_exchange(position, position, AcqRel, Acquire).is_ok()
    }

    /// As [`remove`](Self::remove), for a ring's only reader.
    #[inline]
    pub(super) fn remove_alone(&self, position: u64) {
        self.head.store(position + 1, Release);
    }

    /// Takes a free cell, and returns the claim's number and the cell's index.
    #[inline]
    fn claim(&self, limit: u32) -> Result<(u64, u64), Full> {
        loop {
            let claim = self.claimed.load(Acquire);
            if claim & CLOSED != 0 || claim.saturating_sub(self.head.load(Acquire)) >= limit.into()
            {
                return Err(Full);
            }
            // No position is published before it has been claimed, so this is still the last lap's.
            let index = self.stamp(claim).load(Relaxed) ^ claim;
            if self.claimed.compare_exchange(claim, claim + 1, AcqRel, Acquire).is_ok() {
                return Ok((claim, index));
            }
        }
    }

    /// Puts a cell at `position`, if that is the first to have none.
    #[inline]
    fn publish(&self, position: u64, index: u64) -> bool {
        if self.has_gap_before(position) {
            return false;
        }
        let (stamp, new) = (self.stamp(position), (position + self.lap()) ^ index);
        let old = stamp.load(Acquire);
        old ^ position < self.lap() && stamp.compare_exchange(old, new, AcqRel, Acquire).is_ok()
    }

    /// For a writer that overtakes others, or was overtaken. It steps back once for each cell that
    /// is being filled, and starts again only if another writer has published.
    #[cold]
    fn publish_out_of_turn(&self, index: u64) {
        loop {
            let mut position = (self.claimed.load(Acquire) & !CLOSED) - 1;
            while self.has_gap_before(position) {
                position -= 1;
            }
            if self.publish(position, index) {
                return;
            }
        }
    }

    /// Whether the position before this one has yet to be published.
    #[inline]
    fn has_gap_before(&self, position: u64) -> bool {
        let due = position + self.lap() - 1;
        self.stamp(due).load(Acquire) < due & !(self.lap() - 1)
    }

    #[inline]
    fn stamp(&self, position: u64) -> &AtomicU64 {
        &self.slots[position as usize & (self.slots.len() - 1)].stamp
    }

    #[inline]
    fn cell(&self, index: u64) -> Cell<'_, V, E> {
        let index = index as usize;
        let list = &self.lists[index * self.list_len..][..self.list_len];
        Cell { value: &self.slots[index].value, list }
    }

    #[inline]
    fn lap(&self) -> u64 {
        self.slots.len() as u64
    }
}
