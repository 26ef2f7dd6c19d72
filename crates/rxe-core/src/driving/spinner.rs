//! Whether a thread that waits for an event spins before it sleeps.
//!
//! Waking an idle CPU takes several times as long as a round trip, so a short spin is quicker and
//! no dearer when the answer is that near. When it is not, or the peer needs this very CPU to give
//! it, the spin is wasted. Spins that fail are therefore tried ever more rarely.

use super::SPIN;
use crate::Time;

/// At worst, one wait in this many spins for nothing.
const MAX_PAUSE: u8 = 64;
/// A peer's hiccup must not put both ends to sleep, where each would be too slow for the other.
const FORGIVEN: u8 = 3;

/// One thread's record of its spins.
#[derive(Clone, Copy, Debug, Default)]
pub struct Spinner {
    /// When the spin of the present wait ends, if it has one.
    until: Option<Time>,
    failures: u8,
    /// How many more waits go straight to sleep.
    pause: u8,
}

impl Spinner {
    /// A thread that has not waited yet.
    pub const fn new() -> Self {
        Self { until: None, failures: 0, pause: 0 }
    }

    /// Notes that a wait begins.
    pub fn begin(&mut self, now: Time) {
        self.until = (self.pause == 0).then(|| now + SPIN);
        self.pause = self.pause.saturating_sub(1);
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
