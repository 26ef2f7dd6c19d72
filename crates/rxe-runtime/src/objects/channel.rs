//! Completion channels.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock};

use rxe_core::Time;

use crate::announcements::{Channel, NONE};
use crate::events::Tokens;
use crate::{Context, Error, MAX_SOCKETS, Wait, lock, now, sys};

/// Where armed completion queues announce themselves, each by its token.
///
/// The descriptor holds one token for each announcement, and signals afresh for each. A reader first
/// takes a token, then an announcement. A token whose queue has gone in between is simply spent.
/// Clones are the same channel.
#[derive(Clone)]
pub struct CompletionChannel {
    pub(super) context: Context,
    pub(super) shared: Arc<Channel>,
}

impl Context {
    /// Makes a completion channel.
    pub fn create_channel(&self) -> Result<CompletionChannel, Error> {
        self.check_process()?;
        let shared = Arc::new(Channel {
            tokens: Tokens::new()?,
            top: AtomicU32::new(NONE),
            unread: AtomicUsize::new(0),
            readers: Mutex::default(),
            home: OnceLock::new(),
        });
        let mut channels = lock(&self.listeners.channels);
        channels.retain(|channel| channel.strong_count() > 0);
        channels.push(Arc::downgrade(&shared));
        self.device.check().map(|()| CompletionChannel { context: self.clone(), shared })
    }
}

impl CompletionChannel {
    /// Whether the descriptor is readable, or about to be. It costs no system call.
    #[inline]
    pub fn has_news(&self) -> bool {
        self.shared.unread.load(SeqCst) > 0
    }

    /// Drives the shards whose queues this thread has lately armed, until there is news, and says
    /// whether there is. It gives up at the `deadline`, or once those shards are idle.
    pub fn await_news(&self, deadline: Time) -> bool {
        let Some(mut wait) = Wait::begin() else { return false };
        while let Some(doze) = wait.drive().filter(|_| !self.has_news() && now() < deadline) {
            if !doze.timeout.is_zero() {
                let watched = [self.as_fd().as_raw_fd()].into_iter().chain(doze.sockets);
                sys::sleep_on::<{ 1 + MAX_SOCKETS }>(watched, doze.timeout.min(deadline - now()));
            }
        }
        wait.end();
        self.has_news()
    }

    /// Whether no other clone, and no queue, is left.
    pub fn is_abandoned(&self) -> bool {
        Arc::strong_count(&self.shared) == 1
    }

    /// Takes an announcement if there is one.
    pub fn try_take(&self) -> Result<Option<u64>, Error> {
        while self.has_news() && self.shared.tokens.try_take() {
            if let Some(token) = self.claim(|token| token)? {
                return Ok(Some(token));
            }
        }
        Ok(None)
    }

    /// For a caller that has read eight bytes from the descriptor itself: gives the oldest
    /// announcement to `take`, whose queue lasts until that returns. On `None`, read again.
    pub fn claim<R>(&self, take: impl FnOnce(u64) -> R) -> Result<Option<R>, Error> {
        let channel = &self.shared;
        let mut readers = lock(&channel.readers);
        channel.collect(&mut readers);
        let Some(token) = readers.next() else {
            return if readers.closed { Err(Error::DeviceLost) } else { Ok(None) };
        };
        channel.unread.fetch_sub(1, SeqCst);
        Ok(Some(take(token)))
    }
}

impl AsFd for CompletionChannel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.shared.tokens.as_fd()
    }
}
