//! Whether a thread that waits for an event spins before it sleeps.
//!
//! Waking an idle CPU takes several times as long as a round trip, so a short spin is quicker and
//! no dearer when the answer is that near. When it is not, or the peer needs this very CPU to give
//! it, the spin is wasted. Spins that fail are therefore tried ever more rarely.
//!
//! A signal that comes while the thread is awake may not interrupt its wait. So a wait whose packets
//! keep it awake without ending it is left to the steward, and becomes an ordinary sleep.

use std::time::Duration;

use super::SPIN;
use crate::Time;

/// At worst, one wait in this many spins for nothing.
const MAX_PAUSE: u8 = 64;
/// A peer's hiccup must not put both ends to sleep, where each would be too slow for the other.
const FORGIVEN: u8 = 3;

/// For how long one wait may be awake, once it has ended the program's turn.
const STAMINA: Duration = Duration::from_micros(100);

/// One thread's record of its spins.
#[derive(Clone, Copy, Debug, Default)]
pub struct Spinner {
    /// When the spin of the present wait ends, if it has one.
    until: Option<Time>,
    /// For how long it has been awake.
    awake: Duration,
    failures: u8,
    /// How many more waits go straight to sleep.
    pause: u8,
}

impl Spinner {
    /// A thread that has not waited yet.
    pub const fn new() -> Self {
        Self { until: None, awake: Duration::ZERO, failures: 0, pause: 0 }
    }

    /// Notes that a wait begins.
    pub fn begin(&mut self, now: Time) {
        self.until = (self.pause == 0).then(|| now + SPIN);
        (self.pause, self.awake) = (self.pause.saturating_sub(1), Duration::ZERO);
    }

    /// Notes time that was spent spinning or running the protocol.
    pub fn spent(&mut self, time: Duration) {
        self.awake += time;
    }

    /// Whether the steward should take over.
    pub fn is_tired(&self) -> bool {
        self.awake > STAMINA
    }

    /// Notes that a packet came which did not end the wait. What does may be right behind it.
    pub fn heard(&mut self, now: Time) {
        self.until = self.until.map(|_| now + SPIN);
    }

    /// Whether the thread should look again without sleeping.
    pub fn spins(&mut self, now: Time) -> bool {
        if self.until.take_if(|until| *until <= now).is_some() {
            self.failures = self.failures.saturating_add(1);
            let doublings = self.failures.saturating_sub(FORGIVEN).min(MAX_PAUSE.ilog2() as u8);
            self.pause = (1 << doublings) - 1;
        }
        self.until.is_some()
    }

    /// Notes that the wait has ended, perhaps after it `spun` at all.
    pub fn end(&mut self, spun: bool) {
        if self.until.take().is_some() && spun {
            self.failures = 0;
        }
    }
}
