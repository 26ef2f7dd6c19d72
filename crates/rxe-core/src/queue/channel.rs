//! The queue under a send queue, whose entries stay in place while they are sent and resent.

#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::ptr;
use std::sync::Arc;

use super::ring::{Cell, Ring};
use super::{Full, SizeError};
use crate::sync::Room;
use crate::work::Sge;

struct Shared<T>(Ring<Room<T>, UnsafeCell<Sge>>);

// SAFETY: the ring hands each cell from one thread to the next.
unsafe impl<T: Send> Sync for Shared<T> {}

/// A queue of `capacity` entries that any thread may write and one reader works through in place.
pub fn channel<T: Copy>(
    capacity: u32,
    list_len: usize,
) -> Result<(Writer<T>, Reader<T>), SizeError> {
    let shared = Arc::new(Shared(Ring::new(capacity, list_len)?));
    Ok((Writer { shared: Arc::clone(&shared), capacity }, Reader { shared, head: 0 }))
}

/// The writing end of a [`channel`].
pub struct Writer<T> {
    shared: Arc<Shared<T>>,
    capacity: u32,
}

impl<T: Copy> Writer<T> {
    /// Adds the entry that `fill` makes.
    #[inline]
    pub fn push(&self, fill: impl FnOnce(&mut [Sge]) -> T) -> Result<(), Full> {
        // SAFETY: the ring lends a cell to one writer, and only once the reader has removed it.
        self.shared.0.push(self.capacity, |Cell { value, list }| unsafe {
            value.to_write().write(fill(&mut *elements(list)));
        })
    }

    /// How many entries the reader has not removed yet.
    #[inline]
    pub fn occupied(&self) -> u32 {
        self.shared.0.len()
    }
}

/// The one reading end of a [`channel`].
pub struct Reader<T> {
    shared: Arc<Shared<T>>,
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
        let Cell { value, list } = self.shared.0.get(self.head + u64::from(offset))?;
        // SAFETY: a published cell is filled, and is the reader's until `remove_head`, which takes
        // `&mut self`.
        Some(unsafe { Entry { value: &*value.to_read(), list: &*elements(list) } })
    }

    /// The value `offset` places behind the head, to keep notes in.
    #[inline]
    pub fn get_mut(&mut self, offset: u32) -> Option<&mut T> {
        let cell = self.shared.0.get(self.head + u64::from(offset))?;
        // SAFETY: a published cell is filled, and is the reader's, which is borrowed exclusively.
        Some(unsafe { &mut *cell.value.to_write() })
    }

    /// Frees the oldest entry's cell, and says whether there was one.
    #[inline]
    pub fn remove_head(&mut self) -> bool {
        let found = self.shared.0.get(self.head).is_some();
        if found {
            self.shared.0.remove_alone(self.head);
            self.head += 1;
        }
        found
    }
}

#[inline]
fn elements(list: &[UnsafeCell<Sge>]) -> *mut [Sge] {
    ptr::slice_from_raw_parts_mut(UnsafeCell::raw_get(list.as_ptr()), list.len())
}
