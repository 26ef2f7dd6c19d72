//! Where a ledger keeps its entries, so that a ticket leads straight to one.
//!
//! Accounts are used again but never freed, so a poller needs no hold on the queue that a
//! completion came from. A place has one owner at a time: the poster until the engine has its
//! ticket, then the poller to whom the engine names it. Both work inside the account's gate, and
//! whoever has cleared the gate owns every place.

#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::Entry;
use super::gate::Gate;
use super::slab::{Slab, Turn};
use super::ticket::{ACCOUNTS, EPOCHS, PLACES, Ticket};
use crate::{Buffers, Error, ErrorKind, Result};

static ALL: Slab<Account, ACCOUNTS> = Slab::new();

/// Aligned, so that threads on neighbouring accounts share no cache line.
#[derive(Default)]
#[repr(align(64))]
pub(super) struct Account {
    pub(super) gate: Gate,
    /// How many requests have left one by one: receives, and whatever was refused or reset.
    returned: AtomicU64,
    /// The highest rank that has been settled. A send's completion makes room for those before it.
    passed: AtomicU64,
    /// How many sends the engine has finished.
    finished: AtomicU64,
    /// The last of those, if it had no completion.
    unreported: Link,
    places: Slab<Place, PLACES>,
}

#[derive(Default)]
struct Place {
    entry: UnsafeCell<Option<(Entry, Turn)>>,
    /// For a finished send: how many had finished with it. Otherwise 0.
    rank: AtomicU64,
    /// For a finished send: the one before it, if that had no completion.
    earlier: Link,
}

// SAFETY: `entry` is reached only by the place's one owner.
unsafe impl Sync for Place {}

/// A place's number, or none.
#[derive(Default)]
struct Link(AtomicU32);

/// Why an entry was not kept.
pub(super) enum Refusal {
    Barred,
    Full,
    Engine(rxe_runtime::Error),
}

/// Adds an entry to the account whose first ticket is `first`, for `post` to give to the engine.
#[inline]
pub(super) fn enter(
    first: Ticket,
    entry: Entry,
    depth: u32,
    post: impl FnOnce(Ticket) -> Result<(), rxe_runtime::Error>,
) -> Result<(), (Refusal, Entry)> {
    let account = Account::of(first);
    let Some(_visit) = account.gate.enter(first.epoch()) else {
        return Err((Refusal::Barred, entry));
    };
    let Some((number, turn)) = account.places.claim(|turn| account.held(turn) < depth.into())
    else {
        return Err((Refusal::Full, entry));
    };
    let place = &account.places[number];
    place.rank.store(0, Relaxed);
    place.earlier.set(None);
    // SAFETY: the place has just been claimed, inside the gate. It is empty, so nothing leaks.
    unsafe { place.entry.get().write(Some((entry, turn))) };
    post(first.at(number)).map_err(|error| {
        account.returned.fetch_add(1, Relaxed);
        // SAFETY: the engine has refused the ticket, so the place is still the poster's.
        (Refusal::Engine(error), unsafe { account.vacate(number) })
    })
}

/// Removes a completed entry, and the buffers of the unsignalled ones before it. Returns nothing
/// for work whose queue has since been reset or dropped.
///
/// # Safety
///
/// The ticket must come from a completion, or be that of an abandoned receive, and each may be
/// settled only once.
#[inline]
pub(crate) unsafe fn settle(ticket: Ticket) -> Option<(Entry, Buffers)> {
    let account = Account::of(ticket);
    let _visit = account.gate.enter(ticket.epoch())?;
    let place = &account.places[ticket.place()];
    let (rank, mut earlier) = (place.rank.load(Relaxed), place.earlier.get());
    // SAFETY: the engine has named the place, to this thread alone, in the gate's own epoch.
    let entry = unsafe { account.vacate(ticket.place()) };
    let mut unsignaled = Buffers::default();
    while let Some(number) = earlier {
        earlier = account.places[number].earlier.get();
        // SAFETY: the engine has named this place too, and linked it to no other completion.
        unsignaled.prepend(unsafe { account.vacate(number) }.buffers);
    }
    match rank {
        0 => account.returned.fetch_add(1, Relaxed),
        _ => account.passed.fetch_max(rank, Relaxed),
    };
    Some((entry, unsignaled))
}

/// Gives up the account whose first ticket is `first`, and returns what it still held.
pub(super) fn close(first: Ticket) -> Buffers {
    let account = Account::of(first);
    let buffers = account.empty();
    // One that is out of epochs stays barred for ever, so that no ticket means two things.
    if first.epoch() + 1 < EPOCHS {
        account.gate.reopen(first.epoch() + 1);
        ALL.release(first.account());
    }
    buffers
}

impl Account {
    /// Opens an empty account, and returns its first ticket.
    pub(super) fn open() -> Result<Ticket> {
        let (number, _) = ALL.claim(|_| true).ok_or_else(|| {
            Error::new(ErrorKind::Exhausted, "a process can have only 2^21 queues at once")
        })?;
        Ok(Ticket::first(number, ALL[number].gate.epoch()))
    }

    #[inline]
    pub(super) fn of(ticket: Ticket) -> &'static Self {
        &ALL[ticket.account()]
    }

    /// For the engine: notes that a send has finished. The completion queue carries these stores to
    /// the poller.
    #[inline]
    pub(super) fn finished(&self, ticket: Ticket, reported: bool) {
        let (place, rank) = (&self.places[ticket.place()], self.finished.load(Relaxed) + 1);
        self.finished.store(rank, Relaxed);
        place.rank.store(rank, Relaxed);
        place.earlier.set(self.unreported.get());
        self.unreported.set((!reported).then_some(ticket.place()));
    }

    /// For the account's ledger: clears the gate, and takes the buffers of all entries, oldest first.
    pub(super) fn empty(&self) -> Buffers {
        self.gate.clear();
        let take = |number| {
            // SAFETY: the gate is clear, and only this ledger opens it again.
            let kept = unsafe { (*self.places[number].entry.get()).take() };
            kept.inspect(|_| self.places.release(number))
        };
        let mut entries: Vec<_> = self.places.numbers().filter_map(take).collect();
        let now = self.places.turn();
        entries.sort_unstable_by_key(|(_, turn)| turn.since(now));
        self.passed.store(self.finished.load(Relaxed), Relaxed);
        self.returned.fetch_add(self.held(now) as u64, Relaxed);
        self.unreported.set(None);
        entries.into_iter().flat_map(|(entry, _)| entry.buffers).collect()
    }

    /// How many of the requests before `turn` count against the queue's depth.
    #[inline]
    fn held(&self, turn: Turn) -> i64 {
        turn.since(Turn::nth(self.returned.load(Relaxed) + self.passed.load(Relaxed)))
    }

    /// Takes a place's entry, and frees the place.
    ///
    /// # Safety
    ///
    /// The caller must own the place.
    #[inline]
    unsafe fn vacate(&self, number: u32) -> Entry {
        // SAFETY: the caller's promise.
        let kept = unsafe { (*self.places[number].entry.get()).take() };
        self.places.release(number);
        kept.unwrap_or_default().0
    }
}

impl Link {
    #[inline]
    fn get(&self) -> Option<u32> {
        self.0.load(Relaxed).checked_sub(1)
    }

    #[inline]
    fn set(&self, place: Option<u32>) {
        self.0.store(place.map_or(0, |number| number + 1), Relaxed);
    }
}
