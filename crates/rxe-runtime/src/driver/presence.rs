//! Whether the application can be left to drive a shard by itself.
//!
//! While a thread polls, a background thread that also watched the socket would be woken by every
//! packet, for nothing and at a cost of microseconds. But a thread may stop polling at any moment,
//! to spin on memory for instance, and then a packet waits for the next tick. So the background
//! thread stands by only after several wake-ups in a row were needless, and asks for more of them
//! each time that standing by has let work wait.
//!
//! All of this is a guess about speed. No promise depends on it, so no ordering is needed.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::Duration;

use rxe_core::Time;

/// A thread that was in the library this recently is still at it.
const RECENT: Duration = Duration::from_micros(150);
/// Polls this soon after arming a queue are the last look before blocking.
const AFTER_ARMING: Duration = Duration::from_millis(1);
/// An application that has made no call for this long is not waiting for the CPU.
const ABSENT: Duration = Duration::from_millis(2);
const STREAM: u32 = 8;
const RARE: u32 = 48;
const MIN_PROOF: u32 = 4;
const MAX_PROOF: u32 = 256;
/// Standing by for this many ticks was worth it, however it ended.
const WORTHWHILE: u32 = 3;

/// What the application's threads have been doing.
#[derive(Default)]
pub(super) struct Presence {
    called_at: AtomicU64,
    polled_at: AtomicU64,
    armed_at: AtomicU64,
    /// Whether the last poll found nothing, so that another is to be expected.
    expectant: AtomicBool,
    posts_since_poll: AtomicU32,
    last_burst: AtomicU32,
    posts_since_signal: AtomicU32,
}

impl Presence {
    /// Returns how many posts there have been since the shard was last polled in vain.
    #[inline]
    pub(super) fn posted(&self) -> u32 {
        let posts = self.posts_since_poll.load(Relaxed).wrapping_add(1);
        self.posts_since_poll.store(posts, Relaxed);
        posts
    }

    /// Notes whether a post was `signaled`, and returns whether it is the first of many that was.
    #[inline]
    pub(super) fn is_rare_signal(&self, signaled: bool) -> bool {
        let quiet = self.posts_since_signal.load(Relaxed);
        self.posts_since_signal.store(if signaled { 0 } else { quiet.saturating_add(1) }, Relaxed);
        signaled && quiet >= RARE
    }

    #[inline]
    pub(super) fn called(&self, now: Time) {
        self.called_at.store(now.0, Relaxed);
    }

    #[inline]
    pub(super) fn polled(&self, now: Time, in_vain: bool) {
        self.called(now);
        self.polled_at.store(now.0, Relaxed);
        self.expectant.store(in_vain, Relaxed);
        if let burst @ 1.. = self.posts_since_poll.load(Relaxed)
            && in_vain
        {
            self.last_burst.store(burst, Relaxed);
            self.posts_since_poll.store(0, Relaxed);
        }
    }

    /// Whether the last burst of posts was so long that the next post will not be alone either.
    #[inline]
    pub(super) fn is_streaming(&self) -> bool {
        self.last_burst.load(Relaxed) >= STREAM
    }

    pub(super) fn armed(&self, now: Time) {
        self.armed_at.store(now.0, Relaxed);
        self.called(now);
    }

    /// Whether a thread is busy posting and polling, and is not about to block.
    pub(super) fn is_active(&self, now: Time) -> bool {
        let polled_at = load(&self.polled_at);
        now - load(&self.called_at) < RECENT
            && now - polled_at < ABSENT
            && polled_at - load(&self.armed_at) > AFTER_ARMING
    }

    /// Whether a thread is driving the shard as it waits for a completion.
    pub(super) fn is_polling(&self, now: Time) -> bool {
        self.is_active(now) && self.expectant.load(Relaxed) && now - load(&self.polled_at) < RECENT
    }

    pub(super) fn is_absent(&self, now: Time) -> bool {
        now - load(&self.called_at) > ABSENT
    }
}

fn load(time: &AtomicU64) -> Time {
    Time(time.load(Relaxed))
}

/// The background thread's running judgement.
pub(super) struct Trust {
    /// Needless wake-ups in a row, and how many it takes to stand by.
    needless: u32,
    proof: u32,
}

impl Default for Trust {
    fn default() -> Self {
        Self { needless: 0, proof: MIN_PROOF }
    }
}

impl Trust {
    /// The application would have done without this wake-up.
    pub(super) fn needless(&mut self) {
        self.needless = self.needless.saturating_add(1);
    }

    /// The application is not driving. `stranded` says that work was found waiting for it.
    pub(super) fn needed(&mut self, stranded: bool) {
        if self.needless >= self.proof + WORTHWHILE {
            self.proof = MIN_PROOF;
        } else if stranded && self.stands_by() {
            self.proof = MAX_PROOF.min(self.proof * 2);
        }
        self.needless = 0;
    }

    pub(super) fn stands_by(&self) -> bool {
        self.needless >= self.proof
    }
}
