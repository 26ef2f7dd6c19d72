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

/// A thread that polled this recently counts as polling.
const RECENT: Duration = Duration::from_micros(150);
/// Polls this soon after arming a queue are the last look before blocking.
const AFTER_ARMING: Duration = Duration::from_millis(1);
/// An application that has made no call for this long is not waiting for the CPU.
const ABSENT: Duration = Duration::from_millis(2);
const MIN_PROOF: u32 = 4;
const MAX_PROOF: u32 = 256;

/// What the application's threads have been doing.
#[derive(Default)]
pub(super) struct Presence {
    called_at: AtomicU64,
    polled_at: AtomicU64,
    armed_at: AtomicU64,
    /// Whether the last call was one after which a program comes back to poll.
    expectant: AtomicBool,
    posts_since_poll: AtomicU32,
}

impl Presence {
    /// Returns how many posts there have been since the last poll.
    #[inline]
    pub(super) fn posted(&self) -> u32 {
        let posts = self.posts_since_poll.load(Relaxed).wrapping_add(1);
        self.posts_since_poll.store(posts, Relaxed);
        self.expectant.store(true, Relaxed);
        posts
    }

    #[inline]
    pub(super) fn called(&self, now: Time) {
        self.called_at.store(now.0, Relaxed);
    }

    #[inline]
    pub(super) fn polled_in_vain(&self, now: Time) {
        self.polled_at.store(now.0, Relaxed);
        self.expectant.store(true, Relaxed);
        self.posts_since_poll.store(0, Relaxed);
    }

    #[inline]
    pub(super) fn satisfied(&self) {
        self.expectant.store(false, Relaxed);
    }

    pub(super) fn armed(&self, now: Time) {
        self.armed_at.store(now.0, Relaxed);
        self.called(now);
    }

    pub(super) fn is_polling(&self, now: Time) -> bool {
        let polled_at = Time(self.polled_at.load(Relaxed));
        now - polled_at < RECENT && polled_at - Time(self.armed_at.load(Relaxed)) > AFTER_ARMING
    }

    pub(super) fn is_expectant(&self) -> bool {
        self.expectant.load(Relaxed)
    }

    pub(super) fn is_absent(&self, now: Time) -> bool {
        now - Time(self.called_at.load(Relaxed).max(self.polled_at.load(Relaxed))) > ABSENT
    }
}

/// The background thread's running judgement.
pub(super) struct Trust {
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
        if self.needless > self.proof + 16 {
            self.proof = MIN_PROOF.max(self.proof / 2);
            self.needless = self.proof;
        }
    }

    /// The application is not driving. `stranded` says that work was found waiting for it.
    pub(super) fn needed(&mut self, stranded: bool) {
        if stranded && self.stands_by() {
            self.proof = MAX_PROOF.min(self.proof * 2);
        }
        self.needless = 0;
    }

    pub(super) fn stands_by(&self) -> bool {
        self.needless >= self.proof
    }
}
