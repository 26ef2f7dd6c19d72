//! When a thread that polls in vain lets others have its CPU.
//!
//! What it waits for may need that CPU: a peer on this host, or a thread of its own program. It
//! yields to find out, and where threads outnumber cores it then naps. A nap beats a yield, after
//! which a thread that never yields keeps the CPU for its whole time slice.
//!
//! But the caller may hold a lock of its own around the poll, and whoever wants that gets it only
//! if the poller loses the CPU *outside* the call. So the poller gives way only while there is
//! traffic, and after each spell of naps it stands firm until the scheduler has preempted it, as
//! it would with an adapter.

use std::time::Duration;

use super::IDLE;
use crate::Time;

/// The longest nap. The thread may be polling for other things as well, and each wake-up is a chance
/// for the scheduler to pick a thread that has work.
pub const NAP: Duration = Duration::from_micros(40);
/// How long a thread polls in vain before it finds out whether others want its CPU.
const PATIENCE: Duration = Duration::from_micros(100);
/// A thread that takes the CPU for longer than this is a rival. A steward's errands are shorter, and
/// another poller's patience is longer.
const RIVALRY: Duration = Duration::from_micros(90);
/// How long it polls in vain before a nap, once it knows that they do.
const HASTE: Duration = Duration::from_micros(2);
/// A thread that stays away for longer than this between polls has work of its own, or no CPU.
const ERRAND: Duration = Duration::from_micros(20);
/// Spells of naps grow fourfold while the crowd stays, because one meeting may be chance.
const FIRST_SPELL: Duration = Duration::from_millis(2);
const LONGEST_SPELL: Duration = Duration::from_millis(128);
/// It stands firm until others have had its CPU for this long.
const CONCESSION: Duration = Duration::from_millis(1);
/// A thread that has stood firm for this long and not been preempted has no rival.
const UNRIVALLED: Duration = Duration::from_millis(30);
/// An owner that has had a shard for this long may have been preempted by the very thread that
/// wants it.
const STUCK: Duration = Duration::from_micros(200);
/// A round trip leaves the completions of a send and of a receive.
const FRESH_HARVESTS: u8 = 2;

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
    /// For all it knows, it has the CPU to itself.
    Alone,
    Crowded {
        until: Time,
    },
    /// So far others have had its CPU for the time `lost`.
    Firm {
        until: Time,
        lost: Duration,
    },
}

/// One thread's manners.
#[derive(Clone, Copy, Debug)]
pub struct Courtesy {
    mode: Mode,
    /// How long its next spell of naps will be.
    spell: Duration,
    /// When it was last seen in a poll.
    seen_at: Time,
    /// Since when it has done nothing but poll in vain.
    vain_since: Time,
    /// The latest work on any shard that it polls.
    traffic_at: Time,
    /// How many polls in a row have found a completion.
    harvests: u8,
}

impl Default for Courtesy {
    fn default() -> Self {
        Self::new()
    }
}

impl Courtesy {
    /// A thread that has not polled yet.
    pub const fn new() -> Self {
        let (mode, never) = (Mode::Alone, Time(0));
        let (seen_at, vain_since, traffic_at) = (never, never, never);
        Self { mode, spell: FIRST_SPELL, seen_at, vain_since, traffic_at, harvests: 0 }
    }

    /// Whether the thread naps, so that stewards must watch the sockets of all that it polls.
    #[inline]
    pub fn naps(&self, now: Time) -> bool {
        matches!(self.mode, Mode::Crowded { until } if now < until)
    }

    /// Notes a poll that began `now`, ran the protocol, and then had a completion.
    #[inline]
    pub fn reaped(&mut self, now: Time) {
        self.harvests = 0;
        self.satisfied(now);
    }

    /// Judges a poll that began `now`, and has found nothing. If it did some work, the clock tells
    /// when that ended.
    #[inline]
    pub fn polled(&mut self, now: Time, look: Look, clock: impl FnOnce() -> Time) -> Way {
        let gap = Some(now - std::mem::replace(&mut self.seen_at, now)).filter(|&gap| gap > ERRAND);
        if gap.is_some() {
            self.vain_since = now;
        }
        self.mode = self.mode.after(gap.unwrap_or_default(), now);
        match look {
            Look::Taken(held) if held > STUCK => return Way::Nap,
            Look::Taken(_) => {}
            Look::Ran(worked_at) if worked_at >= now => self.satisfied(clock()),
            Look::Ran(worked_at) => self.traffic_at = self.traffic_at.max(worked_at),
        }
        match (self.mode, now - self.vain_since) {
            _ if now - self.traffic_at > IDLE => Way::Keep,
            (Mode::Alone, vain) if vain > PATIENCE => Way::Yield,
            (Mode::Crowded { .. }, vain) if vain > HASTE => Way::Nap,
            _ => Way::Keep,
        }
    }

    /// Notes a poll that found a completion, and returns the time if it is worth reading. The first
    /// few after a pass take what that has left, in a moment, and a reply may be waiting on them.
    #[inline]
    pub fn harvested(&mut self, clock: impl FnOnce() -> Time) -> Option<Time> {
        self.harvests = self.harvests.saturating_add(1);
        (self.harvests > FRESH_HARVESTS).then(clock).inspect(|&now| self.satisfied(now))
    }

    /// Notes a poll that had something to do.
    #[inline]
    pub fn satisfied(&mut self, now: Time) {
        self.traffic_at = now;
        self.resumed(now);
    }

    /// Notes the end of a yield, in which another thread ran if it `switched`.
    pub fn yielded(&mut self, now: Time, switched: bool) {
        let crowded = switched && now - self.seen_at > RIVALRY;
        if crowded {
            self.mode = Mode::Crowded { until: now + self.spell };
        }
        let spell = if crowded { self.spell * 4 } else { self.spell / 2 };
        self.spell = spell.clamp(FIRST_SPELL, LONGEST_SPELL);
        self.resumed(now);
    }

    /// Notes the end of a nap.
    #[inline]
    pub fn resumed(&mut self, now: Time) {
        (self.seen_at, self.vain_since) = (now, now);
    }
}

impl Mode {
    /// The mode at a poll that follows a `gap`.
    #[inline]
    fn after(self, gap: Duration, now: Time) -> Self {
        match self {
            Self::Crowded { until } if now >= until => {
                Self::Firm { until: now + UNRIVALLED, lost: Duration::ZERO }
            }
            Self::Firm { until, lost } if now >= until || lost + gap >= CONCESSION => Self::Alone,
            Self::Firm { until, lost } => Self::Firm { until, lost: lost + gap },
            _ => self,
        }
    }
}
