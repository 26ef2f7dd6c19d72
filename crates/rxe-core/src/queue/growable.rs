//! A queue that any thread reads, and that can be resized while it is in use.
//!
//! A reader copies the oldest entry first and removes it afterwards, so one that stops half-way
//! holds nothing. Its copy may race the cell's next writer, which is why an entry is made of atomic
//! words; the removal then fails, and the copy is thrown away.
//!
//! Entries never move. To grow, a larger ring is chained on and the old one closed: writers go to
//! the last ring, and readers empty the rings in turn. To shrink, only the limit changes. Rings at
//! least double, so the retired ones together are smaller than the one in use.

use std::sync::{Mutex, OnceLock, PoisonError};

use super::ring::Ring;
use super::{Full, SizeError};
use crate::sync::{AtomicU32, AtomicU64, Ordering};

pub(super) struct Growable {
    first: Link,
    limit: AtomicU32,
    resizing: Mutex<()>,
}

struct Link {
    ring: Ring<(), AtomicU64>,
    /// Set before `ring` is closed, and in use from then.
    next: OnceLock<Box<Link>>,
}

impl Link {
    fn new(ring: Ring<(), AtomicU64>) -> Self {
        Self { ring, next: OnceLock::new() }
    }
}

impl Growable {
    /// A queue for `limit` entries of `words` words each.
    pub(super) fn new(limit: u32, words: usize) -> Result<Self, SizeError> {
        let first = Link::new(Ring::new(limit, words)?);
        Ok(Self { first, limit: AtomicU32::new(limit), resizing: Mutex::new(()) })
    }

    pub(super) fn limit(&self) -> u32 {
        self.limit.load(Ordering::Acquire)
    }

    pub(super) fn words(&self) -> usize {
        self.first.ring.list_len()
    }

    /// How many entries take up room, those that are still being written included.
    #[inline]
    pub(super) fn len(&self) -> u32 {
        self.links().map(|link| link.ring.len()).sum()
    }

    /// Whether there is nothing to [`pop`](Self::pop).
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.links().all(|link| link.ring.front().is_none())
    }

    #[inline]
    pub(super) fn push(&self, fill: impl Fn(&[AtomicU64])) -> Result<(), Full> {
        let mut room = self.limit();
        for Link { ring, .. } in self.links() {
            match ring.push(room, |cell| fill(cell.list)) {
                Err(Full) if ring.is_closed() => room = room.saturating_sub(ring.len()),
                result => return result,
            }
        }
        Err(Full)
    }

    /// Removes the oldest entry, and returns what `copy` made of it. `copy` may first be shown
    /// words that are a mixture of several entries.
    #[inline]
    pub(super) fn pop<R>(&self, mut copy: impl FnMut(&[AtomicU64]) -> R) -> Option<R> {
        let rings = || self.links().map(|link| &link.ring);
        loop {
            let (older, ring, (position, cell)) =
                rings().enumerate().find_map(|(older, ring)| Some((older, ring, ring.front()?)))?;
            let entry = copy(cell.list);
            // A writer that began in an older ring may since have finished, and then written this.
            if rings().take(older).all(|ring| ring.front().is_none()) && ring.remove(position) {
                return Some(entry);
            }
        }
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
            let larger = Ring::new(limit, self.words())?;
            last.next.get_or_init(|| Box::new(Link::new(larger)));
            last.ring.close();
        }
        self.limit.store(limit, Ordering::Release);
        Ok(())
    }

    /// Each link's successor is looked up only once the caller is done with that link.
    #[inline]
    fn links(&self) -> impl Iterator<Item = &Link> {
        let mut current: Option<&Link> = None;
        std::iter::from_fn(move || {
            current = Some(match current {
                None => &self.first,
                Some(link) => link.next.get().filter(|_| link.ring.is_closed())?,
            });
            current
        })
    }
}
