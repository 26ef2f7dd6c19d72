//! When a pass reads the socket.
//!
//! A look at a ring is a load, and a look at the socket is a system call that takes longer than a
//! whole message does through a ring. So once a shard that has rings has been quiet on the wire for
//! a while, its passes leave the socket out, and the steward watches it even in standby. The first
//! packet then costs a wake-up, and puts the socket back in every pass.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::presence::Moment;
use super::{IDLE, TICK};
use crate::Time;

/// How often a quiet socket is read while the steward is not watching it.
const GLANCE: Duration = Duration::from_micros(250);
/// A steward's promise to watch lasts past its next tick, but runs out if it gets no CPU.
const PROMISE: Duration = TICK.saturating_mul(2);

/// A shard's record of its socket. Threads may overwrite each other's notes in it.
#[derive(Default)]
pub struct Vigil {
    has_rings: AtomicBool,
    /// When a packet last took the wire, either way.
    stirred_at: Moment,
    due_at: Moment,
}

impl Vigil {
    /// Whether a pass should read the socket.
    #[inline]
    pub fn is_due(&self, now: Time) -> bool {
        now >= self.due_at.get()
    }

    /// Whether, for all that is known without a clock, only rings are in use.
    #[inline]
    pub fn is_at_rest(&self) -> bool {
        self.due_at.get() != Time::default()
    }

    /// Notes that a pass has found the socket empty.
    #[inline]
    pub fn found_empty(&self, now: Time) {
        if self.is_quiet(now) {
            self.due_at.set(now + GLANCE);
        }
    }

    /// Notes that a packet has come or gone on the wire.
    #[inline]
    pub fn stirred(&self, now: Time) {
        self.stirred_at.set(now);
        self.alert();
    }

    /// Has the next pass read the socket, because something may be there.
    #[inline]
    pub fn alert(&self) {
        self.due_at.set(Time::default());
    }

    /// Notes whether the shard has rings. Without any, every pass reads the socket.
    pub fn set_rings(&self, any: bool) {
        self.has_rings.store(any, Relaxed);
        self.alert();
    }

    /// Whether the shard has rings.
    #[inline]
    pub fn has_rings(&self) -> bool {
        self.has_rings.load(Relaxed)
    }

    /// For the steward, before it waits: says whether it must watch the socket even in standby.
    pub fn take_over(&self, now: Time) -> bool {
        self.is_quiet(now).then(|| self.due_at.set(now + PROMISE)).is_some()
    }

    /// For the steward, after a wait that watched the socket and perhaps found it `readable`.
    pub fn hand_back(&self, now: Time, readable: bool) {
        match readable {
            true => self.stirred(now),
            false => self.due_at.set(self.due_at.get().min(now + GLANCE)),
        }
    }

    #[inline]
    fn is_quiet(&self, now: Time) -> bool {
        self.has_rings() && now - self.stirred_at.get() > IDLE
    }
}
