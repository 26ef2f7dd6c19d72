//! A queue of events with a descriptor that `poll` and `epoll` can watch.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Mutex;

use nix::sys::eventfd::{EfdFlags, EventFd};

use crate::sys::cancellation::add_to_counter;
use crate::{Error, lock, sys};

/// More tokens than anyone will take, so that a closed queue stays readable.
const ENDLESS: u64 = 1 << 62;

/// A descriptor that is readable while it holds tokens. It blocks until its user says otherwise.
pub(crate) struct Tokens(EventFd);

impl Tokens {
    pub(crate) fn new() -> Result<Self, Error> {
        Error::unless_room(0, "a queue of events")?;
        rxe_guest::above_stdio(|| {
            EventFd::from_flags(EfdFlags::EFD_SEMAPHORE | EfdFlags::EFD_CLOEXEC)
        })
        .map(Self)
        .map_err(Error::io("create an event descriptor"))
    }

    pub(crate) fn add(&self) {
        add_to_counter(self.as_fd(), 1);
    }

    /// Makes it readable for good.
    pub(crate) fn flood(&self) {
        add_to_counter(self.as_fd(), ENDLESS);
    }

    pub(crate) fn try_take(&self) -> bool {
        sys::try_take_token(self.as_fd())
    }
}

impl AsFd for Tokens {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Events in order. The descriptor holds one token for each, and signals afresh for each.
///
/// A reader first takes a token, then an event. A token whose event was withdrawn in between is
/// simply spent.
pub struct EventQueue<T> {
    tokens: Tokens,
    state: Mutex<State<T>>,
}

struct State<T> {
    /// Each event and its subject, by its turn.
    events: BTreeMap<u64, (Option<u64>, T)>,
    /// The subject and the turn of each, so that withdrawing some does not look at the others.
    subjects: BTreeSet<(Option<u64>, u64)>,
    closed: bool,
}

impl<T> State<T> {
    fn remove(&mut self, turn: u64) -> Option<T> {
        let (subject, event) = self.events.remove(&turn)?;
        self.subjects.remove(&(subject, turn));
        // An emptied tree would keep its last node.
        if self.events.is_empty() {
            (self.events, self.subjects) = Default::default();
        }
        Some(event)
    }
}

impl<T> EventQueue<T> {
    /// An empty queue, whose descriptor blocks until its user says otherwise.
    pub fn new() -> Result<Self, Error> {
        let (events, subjects, closed) = Default::default();
        Ok(Self { tokens: Tokens::new()?, state: Mutex::new(State { events, subjects, closed }) })
    }

    /// Adds an event, which can be [withdrawn](Self::withdraw) if it has a subject.
    pub fn push(&self, subject: Option<u64>, event: T) {
        let mut state = lock(&self.state);
        let turn = state.events.last_key_value().map_or(0, |(last, _)| last + 1);
        state.events.insert(turn, (subject, event));
        state.subjects.insert((subject, turn));
        drop(state);
        self.tokens.add();
    }

    /// How many events wait.
    pub fn waiting(&self) -> usize {
        lock(&self.state).events.len()
    }

    /// Wakes every reader. Once the events are taken, readers get [`Error::DeviceLost`].
    pub fn close(&self) {
        if !std::mem::replace(&mut lock(&self.state).closed, true) {
            self.tokens.flood();
        }
    }

    /// Takes an event if there is one.
    pub fn try_take(&self) -> Result<Option<T>, Error> {
        while self.tokens.try_take() {
            if let Some(event) = self.claim(|event| event)? {
                return Ok(Some(event));
            }
        }
        Ok(None)
    }

    /// For a caller that has read eight bytes from the descriptor itself: gives the oldest event to
    /// `take`, which runs before any [`withdraw`](Self::withdraw) can return. On `None`, read again.
    pub fn claim<R>(&self, take: impl FnOnce(T) -> R) -> Result<Option<R>, Error> {
        let mut state = lock(&self.state);
        let oldest = state.events.first_key_value().map(|(&turn, _)| turn);
        match oldest.and_then(|turn| state.remove(turn)) {
            None if state.closed => Err(Error::DeviceLost),
            event => Ok(event.map(take)),
        }
    }

    /// Withdraws the events about `subject`, and returns them in order.
    pub fn withdraw(&self, subject: u64) -> Vec<T> {
        let (mut state, mut withdrawn) = (lock(&self.state), Vec::new());
        let all = (Some(subject), 0)..=(Some(subject), u64::MAX);
        while let Some(&(_, turn)) = state.subjects.range(all.clone()).next() {
            withdrawn.extend(state.remove(turn));
        }
        drop(state);
        withdrawn.iter().for_each(|_| _ = self.tokens.try_take());
        withdrawn
    }
}

impl<T> AsFd for EventQueue<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.tokens.as_fd()
    }
}
