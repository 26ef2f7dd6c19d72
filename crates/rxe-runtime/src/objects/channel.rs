//! Completion channels.
//!
//! A thread that posts or polls may announce a completion, so announcing takes no lock. A queue
//! that has fired links itself into a stack, which the readers, under their own lock, empty.

use std::collections::VecDeque;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock};

use rxe_core::Time;

use crate::events::Tokens;
use crate::{Context, Error, MAX_SOCKETS, Wait, lock, now, sys};

/// Ends the stack.
const NONE: u32 = u32::MAX;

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

pub(super) struct Channel {
    tokens: Tokens,
    /// The place of the member that fired last, of those that no reader has seen.
    top: AtomicU32,
    /// The announcements of all members, and one more once it is closed.
    unread: AtomicUsize,
    readers: Mutex<Readers>,
    /// The shard for its queues, which one thread is likely to serve.
    pub(super) home: OnceLock<usize>,
}

#[derive(Default)]
struct Readers {
    members: Vec<Option<Arc<Member>>>,
    vacant: Vec<u32>,
    /// Places that have no member, but may still be in the line.
    left: Vec<u32>,
    /// The places of members that have fired, oldest first.
    line: VecDeque<u32>,
    closed: bool,
}

struct Member {
    token: u64,
    place: u32,
    unread: AtomicU32,
    /// Whether it is in the stack or the line, or on its way there.
    listed: AtomicBool,
    below: AtomicU32,
}

/// A completion queue's part in a channel.
pub(super) struct Subscription {
    pub(super) channel: Arc<Channel>,
    member: Arc<Member>,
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

impl Readers {
    /// Takes the oldest announcement.
    fn next(&mut self) -> Option<u64> {
        while let Some(place) = self.line.pop_front() {
            let Some(member) = &self.members[place as usize] else { continue };
            member.listed.store(false, SeqCst);
            let Some(left) = member.take() else { continue };
            if left > 0 && !member.listed.swap(true, SeqCst) {
                self.line.push_back(place);
            }
            return Some(member.token);
        }
        // One thread can announce a queue again while another is stopped half-way to listing it.
        self.members.iter().flatten().find_map(|member| member.take().map(|_| member.token))
    }
}

impl Member {
    /// Takes one of its announcements, and says how many are left.
    fn take(&self) -> Option<u32> {
        Some(self.unread.fetch_update(SeqCst, SeqCst, |unread| unread.checked_sub(1)).ok()? - 1)
    }
}

impl AsFd for CompletionChannel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.shared.tokens.as_fd()
    }
}

impl Channel {
    pub(super) fn subscribe(self: &Arc<Self>, token: u64) -> Subscription {
        let mut readers = lock(&self.readers);
        let place = readers.vacant.pop().unwrap_or_else(|| {
            readers.members.push(None);
            readers.members.len() as u32 - 1
        });
        let member = Arc::new(Member {
            token,
            place,
            unread: 0.into(),
            listed: false.into(),
            below: NONE.into(),
        });
        readers.members[place as usize] = Some(Arc::clone(&member));
        Subscription { channel: Arc::clone(self), member }
    }

    /// Wakes every reader. Once the announcements are taken, readers get [`Error::DeviceLost`].
    pub(super) fn close(&self) {
        if !std::mem::replace(&mut lock(&self.readers).closed, true) {
            self.unread.fetch_add(1, SeqCst);
            self.tokens.flood();
        }
    }

    /// Moves the stack to the end of the line.
    fn collect(&self, Readers { members, line, .. }: &mut Readers) {
        let (mut place, start) = (self.top.swap(NONE, Acquire), line.len());
        while let Some(Some(member)) = members.get(place as usize) {
            line.push_back(place);
            place = member.below.load(Relaxed);
        }
        if line.len() > start + 1 {
            line.make_contiguous()[start..].reverse();
        }
    }
}

impl Subscription {
    /// Adds an announcement.
    pub(super) fn announce(&self) {
        let Self { channel, member } = self;
        channel.unread.fetch_add(1, SeqCst);
        member.unread.fetch_add(1, SeqCst);
        if !member.listed.swap(true, SeqCst) {
            _ = channel.top.fetch_update(AcqRel, Relaxed, |top| {
                member.below.store(top, Relaxed);
                Some(member.place)
            });
        }
        channel.tokens.add();
    }

    /// Withdraws the queue, which no longer announces, and what it has announced.
    pub(super) fn cancel(&self) {
        let Self { channel, member } = self;
        let mut readers = lock(&channel.readers);
        channel.collect(&mut readers);
        while member.take().is_some() {
            channel.unread.fetch_sub(1, SeqCst);
            channel.tokens.try_take();
        }
        let Readers { members, vacant, left, line, .. } = &mut *readers;
        members[member.place as usize] = None;
        left.push(member.place);
        // Sweeping only when half of the line may be gone keeps the cost of a queue constant.
        if 2 * left.len() >= line.len() {
            line.retain(|&place| members[place as usize].is_some());
            vacant.append(left);
        }
    }
}
