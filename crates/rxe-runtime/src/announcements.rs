//! The announcements of a completion channel's queues.
//!
//! A thread that posts or polls may announce a completion, so announcing takes no lock. A queue
//! that has fired links itself into a stack, which the readers, under their own lock, empty.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock};

use crate::events::Tokens;
use crate::lock;

/// Ends the stack.
pub(crate) const NONE: u32 = u32::MAX;

pub(crate) struct Channel {
    pub(crate) tokens: Tokens,
    /// The place of the member that fired last, of those that no reader has seen.
    pub(crate) top: AtomicU32,
    /// The announcements of all members, and one more once it is closed.
    pub(crate) unread: AtomicUsize,
    pub(crate) readers: Mutex<Readers>,
    /// The shard for its queues, which one thread is likely to serve.
    pub(crate) home: OnceLock<usize>,
}

#[derive(Default)]
pub(crate) struct Readers {
    members: Vec<Option<Arc<Member>>>,
    vacant: Vec<u32>,
    /// Places that have no member, but may still be in the line.
    left: Vec<u32>,
    /// The places of members that have fired, oldest first.
    line: VecDeque<u32>,
    pub(crate) closed: bool,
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
pub(crate) struct Subscription {
    pub(crate) channel: Arc<Channel>,
    member: Arc<Member>,
}

impl Readers {
    /// Takes the oldest announcement.
    pub(crate) fn next(&mut self) -> Option<u64> {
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

impl Channel {
    pub(crate) fn subscribe(self: &Arc<Self>, token: u64) -> Subscription {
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

    /// Wakes every reader. Once the announcements are taken, readers get
    /// [`Error::DeviceLost`](crate::Error::DeviceLost).
    pub(crate) fn close(&self) {
        if !std::mem::replace(&mut lock(&self.readers).closed, true) {
            self.unread.fetch_add(1, SeqCst);
            self.tokens.flood();
        }
    }

    /// Moves the stack to the end of the line.
    pub(crate) fn collect(&self, Readers { members, line, .. }: &mut Readers) {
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
    pub(crate) fn announce(&self) {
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
    pub(crate) fn cancel(&self) {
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
