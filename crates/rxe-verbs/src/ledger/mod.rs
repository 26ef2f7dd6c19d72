//! Keeps the buffers of posted work until the engine has finished with them.
//!
//! Soundness rests on one rule: a buffer is handed back only once the engine has named its entry's
//! ticket as finished, or after its queue pair has been reset. Leaking or dropping a ledger hands
//! nothing back, and so needs no care.
//!
//! Posting and settling wait for nobody. Resetting and dropping wait for them.

mod account;
mod gate;
mod slab;
mod ticket;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Mutex, MutexGuard};

pub(crate) use account::settle;
use account::{Account, Refusal};
use rxe_core::qp::Witness;
use rxe_core::work;
use rxe_runtime::Context;
pub(crate) use ticket::Ticket;

use crate::{Buffers, Error, PostError, Result, State, lock};

/// What is kept of a work request.
#[derive(Default)]
pub(crate) struct Entry {
    pub(crate) id: u64,
    pub(crate) buffers: Buffers,
}

/// The outstanding work of one queue.
pub(crate) struct Ledger {
    /// The first ticket of its account. A reset opens another, so earlier completions match nothing.
    account: AtomicU64,
    resetting: Mutex<()>,
    context: Context,
}

impl Ledger {
    pub(crate) fn new(context: &Context) -> Result<Self> {
        let account = AtomicU64::new(Account::open()?.0);
        Ok(Self { account, resetting: Mutex::default(), context: context.clone() })
    }

    /// Has `post` give the request to the engine under a new ticket, and keeps the entry if it did.
    ///
    /// As on an adapter, a request holds its place among the `depth` until its completion, or that
    /// of a later send, has been taken.
    #[inline]
    pub(crate) fn enter(
        &self,
        entry: Entry,
        depth: u32,
        post: impl FnOnce(Ticket) -> Result<(), rxe_runtime::Error>,
    ) -> Result<(), PostError> {
        account::enter(self.account(), entry, depth, post).map_err(|(refusal, entry)| {
            let error = match refusal {
                Refusal::Barred => Error::runtime(work::PostError::State(State::Reset)),
                Refusal::Full => Error::runtime(work::PostError::Full(depth)),
                Refusal::Engine(error) => Error::runtime(error),
            };
            PostError { error, buffers: entry.buffers }
        })
    }

    /// Waits for the posts that are under way and refuses others, so that the engine can be made to
    /// forget just what the ledger lists.
    pub(crate) fn pause(&self) -> Result<Paused<'_>> {
        let paused =
            Paused { _alone: lock(&self.resetting), ledger: self, spare: Account::open()? };
        Account::of(self.account()).gate.clear();
        Ok(paused)
    }

    #[inline]
    fn account(&self) -> Ticket {
        Ticket(self.account.load(Acquire))
    }
}

/// The engine's hold on a send queue's ledger also keeps the account from going to another queue.
impl Witness for Ledger {
    #[inline]
    fn finished(&self, id: u64, reported: bool) {
        Account::of(Ticket(id)).finished(Ticket(id), reported);
    }
}

impl Drop for Ledger {
    fn drop(&mut self) {
        // A forked child would wait for threads that are not there.
        if self.context.check_process().is_ok() {
            drop(account::close(self.account()));
        }
    }
}

/// A ledger that takes no posts until this is gone.
pub(crate) struct Paused<'a> {
    ledger: &'a Ledger,
    /// An empty account to go on with.
    spare: Ticket,
    _alone: MutexGuard<'a, ()>,
}

impl Paused<'_> {
    /// The buffers of all outstanding work, oldest first, for a queue that the engine has forgotten.
    pub(crate) fn into_buffers(mut self) -> Buffers {
        let old = self.ledger.account();
        self.ledger.account.store(self.spare.0, Release);
        self.spare = old;
        Account::of(old).empty()
    }
}

impl Drop for Paused<'_> {
    fn drop(&mut self) {
        drop(account::close(self.spare));
        Account::of(self.ledger.account()).gate.unbar();
    }
}

#[cfg(test)]
#[allow(unsafe_code)]
mod tests {
    use super::*;
    use crate::{Device, ErrorKind};

    fn ledger() -> Ledger {
        Ledger::new(&Device::options().embedded().open().unwrap().context).unwrap()
    }

    fn enter(ledger: &Ledger, id: u64) -> Result<Ticket, ErrorKind> {
        let mut given = None;
        let note = |ticket| {
            given = Some(ticket);
            Ok(())
        };
        let entered = ledger.enter(Entry { id, ..Entry::default() }, 2, note);
        entered.map(|()| given.unwrap()).map_err(|refused| refused.error.kind())
    }

    fn take(ticket: Ticket) -> Option<u64> {
        // SAFETY: no engine has the work, and each test settles a ticket once.
        unsafe { settle(ticket) }.map(|(entry, _)| entry.id)
    }

    #[test]
    fn a_ticket_from_before_a_reset_settles_nothing_when_its_account_is_used_again() {
        let ledger = ledger();
        let stale = enter(&ledger, 0).unwrap();
        for id in 1..5 {
            drop(ledger.pause().unwrap().into_buffers());
            let fresh = enter(&ledger, id).unwrap();
            assert_eq!((take(stale), take(fresh)), (None, Some(id)));
        }
    }

    #[test]
    fn a_poller_that_stops_before_it_settles_does_not_keep_a_send_queue_full() {
        let ledger = ledger();
        let tickets = [0, 1].map(|id| enter(&ledger, id).unwrap());
        tickets.iter().for_each(|ticket| ledger.finished(ticket.0, true));
        assert_eq!(enter(&ledger, 2).err(), Some(ErrorKind::QueueFull));
        assert_eq!(take(tickets[1]), Some(1));
        assert!(enter(&ledger, 2).is_ok() && enter(&ledger, 3).is_ok());
        assert_eq!(take(tickets[0]), Some(0));
        assert_eq!(enter(&ledger, 4).err(), Some(ErrorKind::QueueFull));
    }

    #[test]
    fn an_unsignalled_request_that_was_overtaken_does_not_come_back_with_its_overtaker() {
        let device = Device::options().embedded().open().unwrap();
        let (ledger, pd) = (Ledger::new(&device.context).unwrap(), device.create_pd().unwrap());
        let (mut slow, mut fast) = (None, None);
        let entry = Entry { id: 0, buffers: pd.create_buffer(1).unwrap().into() };
        let overtaken = |ticket| {
            (slow, fast) = (Some(ticket), enter(&ledger, 1).ok());
            Ok(())
        };
        ledger.enter(entry, 2, overtaken).unwrap();
        let unsignaled_before = |ticket: Ticket| {
            ledger.finished(ticket.0, true);
            // SAFETY: as in `take`.
            unsafe { settle(ticket) }.unwrap().1.count()
        };
        assert_eq!(unsignaled_before(fast.unwrap()), 0);
        ledger.finished(slow.unwrap().0, false);
        assert_eq!(unsignaled_before(enter(&ledger, 2).unwrap()), 1);
    }
}
