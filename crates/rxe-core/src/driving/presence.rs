//! What the application's threads have been doing on a shard.
//!
//! An application works in turns: it takes what has come, posts, and then polls in vain or goes to
//! sleep. The posts of one turn can share a system call if the next turn is sure to come soon.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::Duration;

use super::{IDLE, Watch};
use crate::Time;

/// A thread that was in the library this recently is still at it.
const RECENT: Duration = Duration::from_micros(150);
/// Polls this soon after arming a queue are the last look before blocking.
const AFTER_ARMING: Duration = Duration::from_millis(1);
/// An application that has made no call for this long is not waiting for the CPU.
const ABSENT: Duration = Duration::from_millis(2);
/// A turn of an event loop lasts for as long as it keeps arming queues, but no longer than this.
const LONGEST_TURN: Duration = Duration::from_millis(100);
/// For how long an event loop's posts gather. The peer can work on them while the next ones do.
const GATHER: Duration = Duration::from_micros(140);
/// A program that sleeps may block anywhere after a post or two. Only turns of this many are worth
/// the risk that the last ones wait for the tick.
const FLOCK: u32 = 4;
/// How many posts in a row may wait to share a system call.
const BURST: u32 = 128;
/// After a turn with this many posts, the first of the next will not be alone either.
const STREAM: u32 = 8;
/// An application that signals one request after this many waits for that one.
const RARE: u32 = 48;
/// A request behind this many others is not one whose latency anyone is counting.
const LONG_QUEUE: u32 = 16;
/// A packet wakes everyone who sleeps on the socket. The steward wakes only whom it concerns, which
/// makes two wake-ups.
const SEATS: usize = 2;

/// How far the application can be left to drive a shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stance {
    /// A thread spins on an empty completion queue.
    Polling,
    /// A thread sleeps on the socket.
    Waiting,
    /// It is in the middle of a turn, and will poll or wait again.
    Busy,
    /// It does not drive, but may be waiting for the CPU.
    Away,
    /// It has made no call for a while.
    Absent,
}

/// A list of send requests that has just been queued.
#[derive(Clone, Copy, Debug)]
pub struct Post {
    /// How many requests of its queue pair were under way before it.
    pub earlier: u32,
    /// Whether any of it asks for a completion.
    pub signaled: bool,
}

/// Leave to sleep on a shard's socket. It runs out by itself, because a signal handler may jump out
/// of a wait and never come back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seat {
    place: usize,
    until: Time,
}

/// A shard's record of the application. Threads may overwrite each other's notes in it.
#[derive(Default)]
pub struct Presence {
    called_at: Moment,
    polled_at: Moment,
    armed_at: Moment,
    /// When a thread last began or ended a wait on the socket, unless that is long ago.
    waited_at: Moment,
    /// When the shard was last taken.
    taken_at: Moment,
    /// Until when some thread counts on the steward.
    relied_on_until: Moment,
    seats: [AtomicU64; SEATS],
    /// Whether the last poll found nothing, so that another is to be expected.
    expectant: AtomicBool,
    posts_this_turn: AtomicU32,
    posts_last_turn: AtomicU32,
    posts_since_signal: AtomicU32,
}

impl Presence {
    /// What the application is doing.
    pub fn stance(&self, now: Time) -> Stance {
        let polled_at = self.polled_at.get();
        let polls = now - polled_at < ABSENT && polled_at - self.armed_at.get() > AFTER_ARMING;
        let since_call = now - self.called_at.get();
        if now < self.relied_on_until.get() {
            Stance::Away
        } else if polls && self.expectant.load(Relaxed) && now - polled_at < RECENT {
            Stance::Polling
        } else if self.has_sleeper(now) {
            Stance::Waiting
        } else if since_call < RECENT && (polls || self.is_event_loop(now)) {
            Stance::Busy
        } else if since_call <= ABSENT {
            Stance::Away
        } else {
            Stance::Absent
        }
    }

    /// Notes a post whose doorbell has been rung, and says whether it may wait for the end of the
    /// turn, or behind a long queue for the next ACK. The clock is read only in an event loop.
    #[inline]
    pub fn may_hold(&self, post: Post, watch: Watch, clock: impl FnOnce() -> Time) -> bool {
        let in_turn = self.posts_this_turn.load(Relaxed).wrapping_add(1);
        self.posts_this_turn.store(in_turn, Relaxed);
        let unsignaled = self.posts_since_signal.load(Relaxed);
        let still_unsignaled = if post.signaled { 0 } else { unsignaled.saturating_add(1) };
        self.posts_since_signal.store(still_unsignaled, Relaxed);
        if post.signaled && unsignaled >= RARE || in_turn.is_multiple_of(BURST) {
            return false;
        }
        let last_turn = self.posts_last_turn.load(Relaxed);
        match watch {
            Watch::Asleep => false,
            Watch::Attentive => post.earlier >= LONG_QUEUE,
            Watch::Standby if self.waited_at.get() == Time::default() => {
                post.earlier > 0 || in_turn > 1 || last_turn >= STREAM
            }
            Watch::Standby => in_turn.max(last_turn) >= FLOCK && self.gathers(clock()),
        }
    }

    /// A thread that sleeps has had its turn: this post is another's.
    fn gathers(&self, now: Time) -> bool {
        self.called(now);
        now - self.taken_at.get() < GATHER && !self.has_sleeper(now)
    }

    /// Notes that a thread was in the library.
    #[inline]
    pub fn called(&self, now: Time) {
        self.called_at.set(now);
    }

    /// Notes a poll that found a completion, just after one that told the time.
    #[inline]
    pub fn rewarded(&self) {
        self.expectant.store(false, Relaxed);
    }

    /// Notes a poll. One that was `in_vain` ends the turn.
    #[inline]
    pub fn polled(&self, now: Time, in_vain: bool) {
        self.called(now);
        self.polled_at.set(now);
        self.expectant.store(in_vain, Relaxed);
        if in_vain {
            self.end_turn();
            if !self.is_event_loop(now) && !self.has_sleeper(now) {
                self.waited_at.set(Time::default());
            }
        }
    }

    /// Notes that a queue was armed, and says whether the steward must now watch the socket,
    /// because the thread is about to block in some way that the engine has no part in.
    pub fn armed(&self, now: Time) -> bool {
        let will_block = !self.is_event_loop(now);
        if will_block {
            self.dismissed();
        }
        self.armed_at.set(now);
        self.called(now);
        will_block
    }

    /// Whether an empty poll can leave the protocol to the wait that will soon end this turn. The
    /// arming just before it has read the clock.
    #[inline]
    pub fn will_wait(&self) -> bool {
        let now = self.called_at.get();
        self.is_event_loop(now) && now - self.taken_at.get() < RECENT
    }

    /// Whether the application's turns have lately ended in a wait on the socket.
    #[inline]
    fn is_event_loop(&self, now: Time) -> bool {
        let turn = now - self.waited_at.get();
        turn < ABSENT || turn < LONGEST_TURN && now - self.armed_at.get() < ABSENT
    }

    /// Ends the turn of a thread that would sleep on the socket `until` then, if there is room.
    pub fn take_seat(&self, now: Time, until: Time) -> Option<Seat> {
        self.end_turn();
        let take = |seat: &AtomicU64| {
            seat.fetch_update(SeqCst, SeqCst, |end| (end <= now.0).then_some(until.0)).is_ok()
        };
        if now >= self.relied_on_until.get() {
            if let Some(place) = self.seats.iter().position(take) {
                self.waited_at.set(now);
                return Some(Seat { place, until });
            }
            self.rely_on_steward(now);
        }
        None
    }

    /// Notes that a wait has ended, and a turn begins.
    pub fn rise(&self, seat: Seat, now: Time) {
        _ = self.seats[seat.place].compare_exchange(seat.until.0, 0, SeqCst, SeqCst);
        self.called(now);
        if now >= self.relied_on_until.get() {
            self.waited_at.set(now);
        }
    }

    /// Notes that a thread has gone to sleep without the socket.
    pub fn dismissed(&self) {
        self.waited_at.set(Time::default());
    }

    /// Notes that threads will leave the socket to the steward for a while, whatever else they do.
    pub fn rely_on_steward(&self, now: Time) {
        self.relied_on_until.set(now + IDLE);
        self.dismissed();
    }

    /// Whether a thread sleeps on the socket. Either this sees it, or it sees the doorbell.
    #[inline]
    pub fn has_sleeper(&self, now: Time) -> bool {
        self.seats.iter().any(|seat| seat.load(SeqCst) > now.0)
    }

    /// Notes that some thread has taken the shard, or is about to.
    #[inline]
    pub fn taken(&self, now: Time) {
        self.taken_at.set(now);
    }

    /// For a thread that found the shard taken: how long its owner has had it.
    pub fn held_for(&self, now: Time) -> Duration {
        now - self.taken_at.get()
    }

    #[inline]
    fn end_turn(&self) {
        if let posts @ 1.. = self.posts_this_turn.load(Relaxed) {
            self.posts_last_turn.store(posts, Relaxed);
            self.posts_this_turn.store(0, Relaxed);
        }
    }
}

/// A time that several threads note. At first it is long ago.
#[derive(Default)]
pub(super) struct Moment(AtomicU64);

impl Moment {
    #[inline]
    pub(super) fn get(&self) -> Time {
        Time(self.0.load(Relaxed))
    }

    #[inline]
    pub(super) fn set(&self, time: Time) {
        self.0.store(time.0, Relaxed);
    }
}
