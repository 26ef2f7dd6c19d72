//! A queue of events with a descriptor that `poll` and `epoll` can watch.

use std::collections::VecDeque;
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
        EventFd::from_flags(EfdFlags::EFD_SEMAPHORE | EfdFlags::EFD_CLOEXEC)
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
    events: VecDeque<T>,
    closed: bool,
}

impl<T> EventQueue<T> {
    /// An empty queue, whose descriptor blocks until its user says otherwise.
    pub fn new() -> Result<Self, Error> {
        let tokens = Tokens::new()?;
        Ok(Self { tokens, state: Mutex::new(State { events: VecDeque::new(), closed: false }) })
    }

    /// Adds an event.
    pub fn push(&self, event: T) {
        lock(&self.state).events.push_back(event);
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
    /// `take`, which runs before any [`retain`](Self::retain) can return. On `None`, read again.
    pub fn claim<R>(&self, take: impl FnOnce(T) -> R) -> Result<Option<R>, Error> {
        let mut state = lock(&self.state);
        match state.events.pop_front() {
            None if state.closed => Err(Error::DeviceLost),
            event => Ok(event.map(take)),
        }
    }

    /// Withdraws the events that `keep` rejects, and returns them.
    pub fn retain(&self, mut keep: impl FnMut(&T) -> bool) -> VecDeque<T> {
        let mut state = lock(&self.state);
        if state.events.iter().all(&mut keep) {
            return VecDeque::new();
        }
        let withdrawn: VecDeque<T>;
        (state.events, withdrawn) = state.events.drain(..).partition(keep);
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
