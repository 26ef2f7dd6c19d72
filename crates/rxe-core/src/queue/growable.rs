//! A ring that can be resized while it is in use.
//!
//! Entries never move. To grow, a larger ring is chained on and the old one closed: writers go to
//! the last ring, and readers empty the rings in turn. To shrink, only the limit changes. Rings at
//! least double, so the retired ones together are smaller than the one in use.

use std::sync::{Mutex, OnceLock, PoisonError};

use super::ring::Ring;
use super::{Full, SizeError};
use crate::sync::{AtomicU32, Ordering};
use crate::work::Sge;

pub(super) struct Growable<T> {
    first: Link<T>,
    limit: AtomicU32,
    resizing: Mutex<()>,
}

struct Link<T> {
    ring: Ring<T>,
    /// Set before `ring` is closed.
    next: OnceLock<Box<Link<T>>>,
}

impl<T> Link<T> {
    fn new(ring: Ring<T>) -> Self {
        Self { ring, next: OnceLock::new() }
    }
}

impl<T: Copy> Growable<T> {
    pub(super) fn new(limit: u32, list_len: usize) -> Result<Self, SizeError> {
        let first = Link::new(Ring::new(limit, list_len)?);
        Ok(Self { first, limit: AtomicU32::new(limit), resizing: Mutex::new(()) })
    }

    pub(super) fn limit(&self) -> u32 {
        self.limit.load(Ordering::Acquire)
    }

    pub(super) fn list_len(&self) -> usize {
        self.first.ring.list_len()
    }

    #[inline]
    pub(super) fn len(&self) -> u32 {
        self.links().map(|link| link.ring.len()).sum()
    }

    #[inline]
    pub(super) fn push(&self, mut fill: impl FnMut(&mut [Sge]) -> T) -> Result<(), Full> {
        let mut room = self.limit();
        for Link { ring, .. } in self.links() {
            match ring.push(room, &mut fill) {
                Err(Full) if ring.is_closed() => room = room.saturating_sub(ring.len()),
                result => return result,
            }
        }
        Err(Full)
    }

    #[inline]
    pub(super) fn pop<R>(&self, mut read: impl FnMut(&T, &[Sge]) -> R) -> Option<R> {
        for Link { ring, .. } in self.links() {
            // Only a ring that was closed before it was found empty stays empty.
            let closed = ring.is_closed();
            match ring.pop(&mut read) {
                None if closed => {}
                result => return result,
            }
        }
        None
    }

    /// Changes the limit. On an error nothing has changed.
    pub(super) fn resize(&self, limit: u32) -> Result<(), SizeError> {
        let _one_at_a_time = self.resizing.lock().unwrap_or_else(PoisonError::into_inner);
        let occupied = self.len();
        if occupied > limit {
            return Err(SizeError::Occupied(occupied));
        }
        let last = self.links().last().unwrap_or(&self.first);
        if limit > last.ring.capacity() {
            let larger = Ring::new(limit, self.list_len())?;
            last.next.get_or_init(|| Box::new(Link::new(larger)));
            last.ring.close();
        }
        self.limit.store(limit, Ordering::Release);
        Ok(())
    }

    /// Each link's successor is looked up only once the caller is done with that link.
    #[inline]
    fn links(&self) -> impl Iterator<Item = &Link<T>> {
        let mut current: Option<&Link<T>> = None;
        std::iter::from_fn(move || {
            current = Some(match current {
                None => &self.first,
                Some(link) => link.next.get()?,
            });
            current
        })
    }
}
