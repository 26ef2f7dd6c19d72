//! When a thread that polls in vain lets others have its CPU.
//!
//! What it waits for may need that CPU: a peer on this host, or a thread of its own program. So
//! where threads outnumber cores it naps, and the steward wakes it. A nap beats a yield, after which
//! a thread that never yields keeps the CPU for its whole time slice.
//!
//! But the caller may hold a lock of its own around the poll, and whoever wants that gets it only
//! if the poller loses the CPU *outside* the call. So the poller gives way only while there is
//! traffic, and in between it stands firm until the scheduler has preempted it, as it would with
//! an adapter.

use std::time::Duration;

use super::IDLE;
use crate::Time;

/// The longest nap. The thread may be polling for other things as well, and each wake-up is a chance
/// for the scheduler to pick a thread that has work.
pub const NAP: Duration = Duration::from_micros(40);
/// How long a thread polls in vain before it finds out whether others want its CPU.
const PATIENCE: Duration = Duration::from_micros(100);
/// How long it polls in vain before a nap, once it knows that they do.
const HASTE: Duration = Duration::from_micros(2);
/// A thread that stays away for longer than this between polls has work of its own.
const ERRAND: Duration = Duration::from_micros(20);
/// A thread that loses the CPU for this long has lost it to one that wants a whole time slice.
const SLICE: Duration = Duration::from_micros(300);
/// For how long it naps before it stands firm.
const SPELL: Duration = Duration::from_millis(100);
/// It stands firm until others have had its CPU for this long.
const CONCESSION: Duration = Duration::from_millis(1);
/// A thread that has stood firm for this long and not been preempted has no rival.
const UNRIVALLED: Duration = Duration::from_millis(30);
/// An owner that has had a shard for this long may have been preempted by the very thread that
/// wants it.
const STUCK: Duration = Duration::from_micros(200);

/// What a poll of an empty completion queue found.
#[derive(Clone, Copy, Debug)]
pub enum Look {
    /// It ran the protocol, which last had work at this time.
    Ran(Time),
    /// Another thread has had the shard for this long.
    Taken(Duration),
}

/// What the thread does before it returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    /// Nothing.
    Keep,
    /// It yields, and tells [`Courtesy::yielded`] whether another thread ran.
    Yield,
    /// It sleeps for a [`NAP`], or until a queue that it polls has a completion.
    Nap,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Mode {
    /// It has the CPU to itself, though perhaps the last yield `met` another thread.
    Alone {
        met: bool,
    },
    Crowded {
        until: Time,
    },
    /// It has `lost` the CPU for so long, and was certainly `preempted` if that was inside a poll.
    Firm {
        until: Time,
        lost: Duration,
        preempted: bool,
    },
}

impl Mode {
    /// The mode after an empty poll that ended `now`, and the time `away` before it.
    #[inline]
    fn after(self, away: Duration, inside: Duration, now: Time) -> Self {
        match self {
            Self::Crowded { until } if now >= until => {
                Self::Firm { until: now + UNRIVALLED, lost: Duration::ZERO, preempted: false }
            }
            Self::Firm { until, lost, preempted } => {
                let gaps = [away, inside].into_iter().filter(|&gap| gap > ERRAND);
                let (lost, preempted) = (lost + gaps.sum(), preempted || inside > ERRAND);
                match lost >= CONCESSION {
                    true if preempted => Self::Crowded { until: now + SPELL },
                    false if now < until => Self::Firm { until, lost, preempted },
                    _ => Self::Alone { met: false },
                }
            }
            _ => self,
        }
    }
}

/// One thread's manners.
#[derive(Clone, Copy, Debug)]
pub struct Courtesy {
    mode: Mode,
    /// When its last vain poll returned.
    left_at: Time,
    /// Since when it has done nothing but poll in vain.
    vain_since: Time,
    /// The latest work on any shard that it polls.
    traffic_at: Time,
}

impl Default for Courtesy {
    fn default() -> Self {
        Self::new()
    }
}

impl Courtesy {
    /// A thread that has not polled yet.
    pub const fn new() -> Self {
        let never = Time(0);
        let mode = Mode::Alone { met: false };
        Self { mode, left_at: never, vain_since: never, traffic_at: never }
    }

    /// Whether the thread naps, so that stewards must watch the sockets of all that it polls.
    #[inline]
    pub fn naps(&self, now: Time) -> bool {
        matches!(self.mode, Mode::Crowded { until } if now < until)
    }

    /// Judges a poll that `began` then, and has found nothing. The clock is read only if the poll
    /// may have been long.
    #[inline]
    pub fn polled(&mut self, began: Time, look: Look, clock: impl FnOnce() -> Time) -> Way {
        let worked = matches!(look, Look::Ran(worked_at) if worked_at >= began);
        let ended =
            if worked || !matches!(self.mode, Mode::Alone { .. }) { clock() } else { began };
        let away = began - std::mem::replace(&mut self.left_at, ended);
        if away > ERRAND {
            self.vain_since = began;
        }
        match look {
            Look::Taken(held) if held > STUCK => return Way::Nap,
            Look::Taken(_) => {}
            Look::Ran(worked_at) => self.traffic_at = self.traffic_at.max(worked_at),
        }
        if worked {
            self.vain_since = ended;
            return Way::Keep;
        }
        self.mode = self.mode.after(away, ended - began, ended);
        match (self.mode, ended - self.vain_since) {
            _ if ended - self.traffic_at > IDLE => Way::Keep,
            (Mode::Alone { .. }, vain) if vain > PATIENCE => Way::Yield,
            (Mode::Crowded { .. }, vain) if vain > HASTE => Way::Nap,
            _ => Way::Keep,
        }
    }

    /// Notes the end of a yield, in which another thread ran if it `switched`. One brief meeting
    /// may have been with the steward.
    pub fn yielded(&mut self, now: Time, switched: bool) {
        let crowded =
            switched && (self.mode == Mode::Alone { met: true } || now - self.left_at > SLICE);
        self.mode = if crowded {
            Mode::Crowded { until: now + SPELL }
        } else {
            Mode::Alone { met: switched }
        };
        self.resumed(now);
    }

    /// Notes a poll that found a completion.
    #[inline]
    pub fn satisfied(&mut self, now: Time) {
        self.traffic_at = now;
        self.resumed(now);
    }

    /// Notes the end of a nap.
    pub fn resumed(&mut self, now: Time) {
        (self.left_at, self.vain_since) = (now, now);
    }
}
