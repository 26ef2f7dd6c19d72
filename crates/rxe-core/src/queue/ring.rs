//! The bounded ring under every queue.
//!
//! Each entry is a fixed-size value and a scatter/gather list whose room is chosen at run time.
//! Entries stay in place while they are read, which a send queue needs for resending, and an
//! all-zero ring is an empty one, so a large queue costs memory only as it is used.
//!
//! Positions count up for ever. A slot's stamp is twice the lap that may write it next, plus one
//! while it holds that lap's entry. Whoever moves `tail` or `head` past a position owns its slot
//! until they store the next stamp.

#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::{cell, ptr, slice};

use super::SizeError;
use crate::sync::Ordering::{AcqRel, Acquire, Relaxed, Release};
use crate::sync::{AtomicU64, UnsafeCell, relax};
use crate::work::Sge;

/// Set in `tail` once the ring takes no more entries.
const CLOSED: u64 = 1 << 63;

struct Slot<T> {
    stamp: AtomicU64,
    value: UnsafeCell<MaybeUninit<T>>,
}

#[repr(C)]
pub(super) struct Ring<T> {
    head: AtomicU64,
    /// Keeps readers and writers on different cache lines. Alignment would too, but the allocator
    /// pays for that with more memory than an idle queue pair otherwise takes.
    _apart: [u8; 56],
    tail: AtomicU64,
    slots: Box<[Slot<T>]>,
    /// `list_len` elements for each slot, owned along with it.
    lists: Box<[cell::UnsafeCell<Sge>]>,
    list_len: usize,
    lap_shift: u32,
}

// SAFETY: the stamps hand each slot, with its list, from one thread to the next.
unsafe impl<T: Send> Sync for Ring<T> {}

/// The queue has no room.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Full;

impl<T: Copy> Ring<T> {
    /// A ring for at least `capacity` entries, each with `list_len` list elements.
    pub(super) fn new(capacity: u32, list_len: usize) -> Result<Self, SizeError> {
        let no_memory = SizeError::OutOfMemory(capacity);
        let len = (capacity as usize).checked_next_power_of_two().ok_or(no_memory)?;
        #[cfg(not(loom))]
        // SAFETY: a slot is an integer and a `MaybeUninit`.
        let slots = unsafe { zeroed(len) }.ok_or(no_memory)?;
        #[cfg(loom)]
        let slots = (0..len)
            .map(|_| Slot {
                stamp: AtomicU64::new(0),
                value: UnsafeCell::new(MaybeUninit::uninit()),
            })
            .collect();
        // SAFETY: a list element is three integers.
        let lists = len.checked_mul(list_len).and_then(|len| unsafe { zeroed(len) });
        Ok(Self {
            head: AtomicU64::new(0),
            _apart: [0; 56],
            tail: AtomicU64::new(0),
            slots,
            lists: lists.ok_or(no_memory)?,
            list_len,
            lap_shift: len.trailing_zeros(),
        })
    }

    pub(super) fn capacity(&self) -> u32 {
        self.slots.len() as u32
    }

    pub(super) fn list_len(&self) -> usize {
        self.list_len
    }

    #[inline]
    pub(super) fn len(&self) -> u32 {
        let head = self.head.load(Acquire);
        (self.tail.load(Acquire) & !CLOSED).saturating_sub(head) as u32
    }

    /// Makes every later push fail.
    pub(super) fn close(&self) {
        self.tail.fetch_or(CLOSED, AcqRel);
    }

    #[inline]
    pub(super) fn is_closed(&self) -> bool {
        self.tail.load(Acquire) & CLOSED != 0
    }

    /// Adds the entry that `fill` makes, unless the ring is closed or holds `limit` already.
    #[inline]
    pub(super) fn push(&self, limit: u32, fill: impl FnOnce(&mut [Sge]) -> T) -> Result<(), Full> {
        let limit = u64::from(limit.min(self.capacity()));
        loop {
            let tail = self.tail.load(Acquire);
            if tail & CLOSED != 0 || tail.saturating_sub(self.head.load(Acquire)) >= limit {
                return Err(Full);
            }
            let (slot, list, free) = self.at(tail);
            if slot.stamp.load(Acquire) != free {
                relax();
            } else if self.tail.compare_exchange(tail, tail + 1, AcqRel, Relaxed).is_ok() {
                // SAFETY: the slot is free for this lap, and the exchange made it ours alone.
                slot.value.with_mut(|value| unsafe {
                    (*value).write(fill(slice::from_raw_parts_mut(list, self.list_len)));
                });
                slot.stamp.store(free + 1, Release);
                return Ok(());
            }
        }
    }

    /// Removes the oldest entry and shows it to `read`.
    #[inline]
    pub(super) fn pop<R>(&self, read: impl FnOnce(&T, &[Sge]) -> R) -> Option<R> {
        loop {
            let head = self.head.load(Acquire);
            let (slot, list, free) = self.at(head);
            if slot.stamp.load(Acquire) != free + 1 {
                if self.tail.load(Acquire) & !CLOSED == head {
                    return None;
                }
                relax();
            } else if self.head.compare_exchange(head, head + 1, AcqRel, Relaxed).is_ok() {
                // SAFETY: the slot holds this lap's entry, and the exchange made it ours alone.
                let result = slot.value.with(|value| unsafe {
                    read((*value).assume_init_ref(), slice::from_raw_parts(list, self.list_len))
                });
                slot.stamp.store(free + 2, Release);
                return Some(result);
            }
        }
    }

    /// A position's slot and list, and the stamp that the slot has while free for that position.
    #[inline]
    fn at(&self, position: u64) -> (&Slot<T>, *mut Sge, u64) {
        let index = position as usize & (self.slots.len() - 1);
        let list = self.lists[index * self.list_len..].as_ptr();
        (&self.slots[index], cell::UnsafeCell::raw_get(list), position >> self.lap_shift << 1)
    }
}

/// Allocates `len` zeroed values without touching them.
///
/// # Safety
///
/// All zeros must be a valid `T`.
unsafe fn zeroed<T>(len: usize) -> Option<Box<[T]>> {
    let layout = Layout::array::<T>(len).ok()?;
    if layout.size() == 0 {
        return Some(Box::new([]));
    }
    // SAFETY: the layout is not empty.
    let first = unsafe { alloc::alloc_zeroed(layout) }.cast::<T>();
    // SAFETY: the global allocator gave this memory the slice's layout, and zeros are valid.
    (!first.is_null()).then(|| unsafe { Box::from_raw(ptr::slice_from_raw_parts_mut(first, len)) })
}

/// A queue of `capacity` entries that any thread may write and one reader works through in place.
pub fn channel<T: Copy>(
    capacity: u32,
    list_len: usize,
) -> Result<(Writer<T>, Reader<T>), SizeError> {
    let ring = Arc::new(Ring::new(capacity, list_len)?);
    Ok((Writer { ring: Arc::clone(&ring), capacity }, Reader { ring, head: 0 }))
}

/// The writing end of a [`channel`].
pub struct Writer<T> {
    ring: Arc<Ring<T>>,
    capacity: u32,
}

impl<T: Copy> Writer<T> {
    /// Adds the entry that `fill` makes.
    #[inline]
    pub fn push(&self, fill: impl FnOnce(&mut [Sge]) -> T) -> Result<(), Full> {
        self.ring.push(self.capacity, fill)
    }

    /// How many entries the reader has not removed yet.
    #[inline]
    pub fn occupied(&self) -> u32 {
        self.ring.len()
    }
}

/// The one reading end of a [`channel`].
pub struct Reader<T> {
    ring: Arc<Ring<T>>,
    head: u64,
}

/// An entry in its queue. It borrows the reader, so it can be neither removed nor freed meanwhile.
#[derive(Clone, Copy)]
pub struct Entry<'a, T> {
    /// The fixed-size part.
    pub value: &'a T,
    /// The room for the list; the value says how much is in use.
    pub list: &'a [Sge],
}

impl<T: Copy> Reader<T> {
    /// The oldest entry, if there is one.
    ///
    /// ```
    /// let (writer, mut reader) = rxe_core::queue::channel::<u8>(1, 0).unwrap();
    /// writer.push(|_| 7).unwrap();
    /// assert_eq!(*reader.queue_head().unwrap().value, 7);
    /// reader.remove_head();
    /// assert!(reader.queue_head().is_none());
    /// ```
    ///
    /// The entry does not survive its removal:
    ///
    /// ```compile_fail,E0502
    /// # let (_, mut reader) = rxe_core::queue::channel::<u8>(1, 0).unwrap();
    /// let head = reader.queue_head().unwrap();
    /// reader.remove_head();
    /// assert_eq!(*head.value, 7);
    /// ```
    ///
    /// Nor does it outlive its queue:
    ///
    /// ```compile_fail,E0505
    /// # let (_, reader) = rxe_core::queue::channel::<u8>(1, 0).unwrap();
    /// let head = reader.queue_head().unwrap();
    /// drop(reader);
    /// assert_eq!(*head.value, 7);
    /// ```
    #[inline]
    pub fn queue_head(&self) -> Option<Entry<'_, T>> {
        self.get(0)
    }

    /// The entry `offset` places behind the head.
    #[inline]
    pub fn get(&self, offset: u32) -> Option<Entry<'_, T>> {
        let (slot, list) = self.filled(offset)?;
        // SAFETY: a filled slot belongs to the reader until `remove_head`, which takes `&mut self`.
        Some(slot.value.with(|value| unsafe {
            Entry {
                value: (*value).assume_init_ref(),
                list: slice::from_raw_parts(list, self.ring.list_len),
            }
        }))
    }

    /// The value `offset` places behind the head, to keep notes in.
    #[inline]
    pub fn get_mut(&mut self, offset: u32) -> Option<&mut T> {
        let (slot, _) = self.filled(offset)?;
        // SAFETY: a filled slot belongs to the reader, which is borrowed exclusively.
        Some(slot.value.with_mut(|value| unsafe { (*value).assume_init_mut() }))
    }

    /// Frees the oldest entry's slot, and says whether there was one.
    #[inline]
    pub fn remove_head(&mut self) -> bool {
        let (slot, _, free) = self.ring.at(self.head);
        let filled = slot.stamp.load(Acquire) == free + 1;
        if filled {
            slot.stamp.store(free + 2, Release);
            self.head += 1;
            self.ring.head.store(self.head, Release);
        }
        filled
    }

    #[inline]
    fn filled(&self, offset: u32) -> Option<(&Slot<T>, *mut Sge)> {
        let (slot, list, free) = self.ring.at(self.head + u64::from(offset));
        (slot.stamp.load(Acquire) == free + 1).then_some((slot, list))
    }
}
