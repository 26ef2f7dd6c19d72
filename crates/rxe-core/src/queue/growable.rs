//! A queue that any thread reads, and that can be resized while it is in use.
//!
//! A reader copies the oldest entry first and removes it afterwards, so one that stops half-way
//! holds nothing. Its copy may race the cell's next writer, which is why an entry is made of atomic
//! words; the removal then fails, and the copy is thrown away.
//!
//! Entries never move. To grow, a larger ring is chained on and the old one closed: writers go to
//! the last ring, and readers empty the rings in turn. To shrink, only the limit changes. Rings at
//! least double, so the retired ones together are smaller than the one in use.
//!
//! An entry can be excused: it keeps its cell, but another may be added in its stead. If the ring
//! may then run out of cells, a larger one is chained on, and the writer that needs it closes the old.

use std::convert::Infallible;
use std::sync::{Mutex, OnceLock, PoisonError};

use super::ring::Ring;
use super::{Full, SizeError};
use crate::limits::CQ_ENTRIES;
use crate::sync::{AtomicU32, AtomicU64, Ordering, fence};

/// Excused entries cause no ring to be made beyond this size.
const MAX_CELLS: u32 = 2 * CQ_ENTRIES.max;

pub(super) struct Growable {
    first: Link,
    limit: AtomicU32,
    /// The limit, and one for each excused entry. A reader that takes an entry just as it is being
    /// excused leaves this one too high, which does no harm.
    room: AtomicU32,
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
        let (limit, room) = (AtomicU32::new(limit), AtomicU32::new(limit));
        Ok(Self { first, limit, room, resizing: Mutex::new(()) })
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
        let mut room = self.room.load(Ordering::Acquire);
        for Link { ring, next } in self.links() {
            match ring.push(room, |cell| fill(cell.list)) {
                Err(Full) if ring.is_closed() => room = room.saturating_sub(ring.len()),
                Err(Full) if next.get().is_some() => {
                    ring.close();
                    room = room.saturating_sub(ring.len());
                }
                result => return result,
            }
        }
        Err(Full)
    }

    /// Removes the oldest entry, and returns what `copy` made of it. `copy` may first be shown
    /// words that are a mixture of several entries.
    #[inline]
    pub(super) fn pop<R>(&self, mut copy: impl FnMut(&[AtomicU64]) -> R) -> Option<R> {
        let Ok(entry) = self.pop_if(|cell| Ok::<_, Infallible>(copy(cell)))?;
        Some(entry)
    }

    /// As [`pop`](Self::pop), but leaves an entry for which `copy` gives an error.
    #[inline]
    pub(super) fn pop_if<R, E>(
        &self,
        mut copy: impl FnMut(&[AtomicU64]) -> Result<R, E>,
    ) -> Option<Result<R, E>> {
        loop {
            let mut rings = self.rings().enumerate();
            let (older, ring, (position, cell)) =
                rings.find_map(|(older, ring)| Some((older, ring, ring.front()?)))?;
            let entry = copy(cell.list);
            // A writer that began in an older ring may since have finished, and then written this.
            if !self.rings().take(older).all(|ring| ring.front().is_none()) {
                continue;
            }
            let whole = if entry.is_ok() { ring.remove(position) } else { ring.keep(position) };
            if whole {
                return Some(entry);
            }
        }
    }

    /// Stops counting an entry against the limit, if `mark` says that it has marked one.
    pub(super) fn excuse(&self, mark: impl FnOnce() -> bool) {
        self.room.fetch_add(1, Ordering::AcqRel);
        if !mark() {
            self.room.fetch_sub(1, Ordering::AcqRel);
        }
    }

    /// For a reader that has removed a marked entry.
    #[cold]
    pub(super) fn forget_excused(&self) {
        fence(Ordering::Acquire);
        self.room.fetch_sub(1, Ordering::AcqRel);
    }

    /// Sees to it that there are cells for the excused entries too, as far as memory allows.
    pub(super) fn make_up_for_excused(&self) {
        let _one_at_a_time = self.resizing.lock().unwrap_or_else(PoisonError::into_inner);
        _ = self.reserve(self.limit());
    }

    /// Changes the limit. On an error nothing has changed.
    pub(super) fn resize(&self, limit: u32) -> Result<(), SizeError> {
        let _one_at_a_time = self.resizing.lock().unwrap_or_else(PoisonError::into_inner);
        let occupied = self.len().saturating_sub(self.excused());
        if occupied > limit {
            return Err(SizeError::Occupied(occupied));
        }
        self.reserve(limit)?;
        self.links().filter(|link| link.next.get().is_some()).for_each(|link| link.ring.close());
        self.room.fetch_add(limit.wrapping_sub(self.limit()), Ordering::AcqRel);
        self.limit.store(limit, Ordering::Release);
        Ok(())
    }

    fn excused(&self) -> u32 {
        self.room.load(Ordering::Acquire).saturating_sub(self.limit())
    }

    /// Chains on a ring, unless the last has cells for `limit` entries beside its excused ones.
    fn reserve(&self, limit: u32) -> Result<(), SizeError> {
        let mut last = &self.first;
        while let Some(next) = last.next.get() {
            last = next;
        }
        let cells = last.ring.capacity();
        if cells < MAX_CELLS && cells < limit + self.excused().min(last.ring.len()) {
            let larger = Ring::new(limit.max(2 * cells), self.words())?;
            last.next.get_or_init(|| Box::new(Link::new(larger)));
        }
        Ok(())
    }

    /// The rings that are or were in use, oldest first.
    #[inline]
    pub(super) fn rings(&self) -> impl Iterator<Item = &Ring<(), AtomicU64>> {
        self.links().map(|link| &link.ring)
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
