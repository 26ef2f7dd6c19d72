//! Keeps the buffers of posted work until the engine has finished with them.
//!
//! Soundness rests on one rule: a buffer is handed back only for a completion that bears its
//! entry's ticket, or a later ticket of a queue that finishes in order, or after its queue pair has
//! been reset. Leaking or dropping a ledger hands nothing back, and so needs no care.

use std::collections::VecDeque;
use std::mem;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rxe_core::limits::QUEUE_DEPTH;
use rxe_core::work;

use crate::{Buffers, Error, ErrorKind, PostError, Result};

const PLACE_BITS: u32 = 20;
const PLACE_MASK: u64 = (1 << PLACE_BITS) - 1;
const _: () = assert!(QUEUE_DEPTH.max as u64 <= PLACE_MASK);

/// The engine's id for a work request: a ledger's number, and a place in that ledger.
#[derive(Clone, Copy)]
pub(crate) struct Ticket(pub(crate) u64);

impl Ticket {
    #[inline]
    pub(crate) fn ledger(self) -> u64 {
        self.0 >> PLACE_BITS
    }
}

/// What is kept of a work request.
#[derive(Default)]
pub(crate) struct Entry {
    pub(crate) id: u64,
    pub(crate) buffers: Buffers,
}

/// The outstanding work of one queue.
pub(crate) struct Ledger {
    /// Never used for another, so that a completion from before a reset matches nothing.
    number: u64,
    book: Book,
}

enum Book {
    /// A queue pair's queue finishes in order. `first` is the place of the oldest entry.
    Ordered { entries: VecDeque<Entry>, first: u64 },
    /// A shared receive queue does not.
    Unordered { entries: Vec<Option<Entry>>, free: Vec<usize> },
}

impl Ledger {
    pub(crate) fn ordered() -> Result<Self> {
        Self::new(Book::Ordered { entries: VecDeque::new(), first: 0 })
    }

    pub(crate) fn unordered() -> Result<Self> {
        Self::new(Book::Unordered { entries: Vec::new(), free: Vec::new() })
    }

    fn new(book: Book) -> Result<Self> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let number = NEXT.fetch_add(1, Relaxed);
        if number > u64::MAX >> PLACE_BITS {
            return Err(Error::new(ErrorKind::Exhausted, "a process can make only 2^44 queues"));
        }
        Ok(Self { number, book })
    }

    pub(crate) fn number(&self) -> u64 {
        self.number
    }

    /// Has `post` give the request to the engine under a new ticket, and keeps the entry if it did.
    ///
    /// As on an adapter, a request holds its place among the `depth` until its completion, or a
    /// later one, has been taken.
    #[inline]
    pub(crate) fn enter(
        &mut self,
        entry: Entry,
        depth: u32,
        post: impl FnOnce(Ticket) -> Result<(), rxe_runtime::Error>,
    ) -> Result<(), PostError> {
        let (outstanding, place) = match &self.book {
            Book::Ordered { entries, first } => (entries.len(), first + entries.len() as u64),
            Book::Unordered { entries, free } => {
                (entries.len() - free.len(), free.last().copied().unwrap_or(entries.len()) as u64)
            }
        };
        let posted = match outstanding < depth as usize {
            true => post(Ticket(self.number << PLACE_BITS | place & PLACE_MASK)),
            false => Err(work::PostError::Full(depth).into()),
        };
        if let Err(error) = posted {
            return Err(PostError { error: Error::runtime(error), buffers: entry.buffers });
        }
        match &mut self.book {
            Book::Ordered { entries, .. } => entries.push_back(entry),
            Book::Unordered { entries, free } => match free.pop() {
                Some(place) => entries[place] = Some(entry),
                None => entries.push(Some(entry)),
            },
        }
        Ok(())
    }

    /// Removes a completed entry, and the buffers of the unsignalled ones before it.
    #[inline]
    pub(crate) fn settle(&mut self, ticket: Ticket) -> Option<(Entry, Buffers)> {
        if ticket.ledger() != self.number {
            return None;
        }
        match &mut self.book {
            Book::Ordered { entries, first } => {
                let earlier = (ticket.0.wrapping_sub(*first) & PLACE_MASK) as usize;
                let entry = mem::take(entries.get_mut(earlier)?);
                *first += earlier as u64 + 1;
                Some((entry, entries.drain(..=earlier).flat_map(|entry| entry.buffers).collect()))
            }
            Book::Unordered { entries, free } => {
                let place = (ticket.0 & PLACE_MASK) as usize;
                let entry = entries.get_mut(place)?.take()?;
                free.push(place);
                Some((entry, Buffers::default()))
            }
        }
    }

    /// The buffers of all outstanding work, for a queue that the engine has forgotten.
    pub(crate) fn into_buffers(self) -> Buffers {
        let buffers = |entry: Entry| entry.buffers;
        match self.book {
            Book::Ordered { entries, .. } => entries.into_iter().flat_map(buffers).collect(),
            Book::Unordered { entries, .. } => {
                entries.into_iter().flatten().flat_map(buffers).collect()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn enter(ledger: &mut Ledger, id: u64) -> Ticket {
        let mut given = None;
        let note = |ticket| {
            given = Some(ticket);
            Ok(())
        };
        ledger.enter(Entry { id, ..Entry::default() }, 4, note).unwrap();
        given.unwrap()
    }

    #[test]
    fn tickets_still_match_when_their_places_wrap() {
        let book = Book::Ordered { entries: VecDeque::new(), first: PLACE_MASK - 1 };
        let mut ledger = Ledger::new(book).unwrap();
        let tickets = [0, 1, 2, 3].map(|id| enter(&mut ledger, id));
        assert_eq!(ledger.settle(tickets[2]).unwrap().0.id, 2);
        assert!(ledger.settle(tickets[1]).is_none());
        assert_eq!(ledger.settle(tickets[3]).unwrap().0.id, 3);
    }

    #[test]
    fn a_ticket_of_another_ledger_settles_nothing() {
        let (mut old, mut new) = (Ledger::ordered().unwrap(), Ledger::ordered().unwrap());
        let stale = enter(&mut old, 1);
        enter(&mut new, 2);
        assert!(new.settle(stale).is_none());
    }
}
