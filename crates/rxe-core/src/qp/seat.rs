//! A requester's place on its path: in the line, and in the window.

use std::time::Duration;

use crate::Time;
use crate::path::{Path, PathId, Turn};

/// What a requester that has packets to send may do now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Allowance {
    /// About this many bytes.
    Burst(u32),
    /// One packet, past the line and the window, and nothing more until it is answered.
    Lone,
}

/// How far the lone packet of one wait has got.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Scout {
    Ready,
    Booked,
    Spent,
}

pub(super) struct Seat {
    pub(super) path: PathId,
    index: u16,
    in_line: bool,
    /// A queue pair that only waits in line would never find out that its peer is gone. So after
    /// as long as its timeout it sends a lone packet, once for each wait.
    scout_at: Time,
    scout: Scout,
    /// Its part of what is in flight on the path, and when it last added to that.
    charged: u32,
    charged_at: Time,
}

impl Seat {
    pub(super) fn new(path: PathId, index: u16) -> Self {
        let (scout_at, charged_at) = (Time::NEVER, Time::default());
        Self { path, index, in_line: false, scout_at, scout: Scout::Ready, charged: 0, charged_at }
    }

    /// Takes a turn if one is to be had, and otherwise waits in line. A requester that is `awaiting`
    /// an answer has its own timers, and needs no `patience`.
    #[inline]
    pub(super) fn ask(
        &mut self,
        awaiting: bool,
        patience: impl FnOnce(&Path) -> Option<Duration>,
        path: &mut Path,
        now: Time,
    ) -> Option<Allowance> {
        let first = path.first_in_line().is_none_or(|first| first == self.index);
        match first.then(|| path.turn(now)) {
            Some(Turn::Burst(bytes)) => {
                self.leave(path);
                self.scout = Scout::Ready;
                Some(Allowance::Burst(bytes))
            }
            Some(Turn::Scout) => {
                self.leave(path);
                if !awaiting && path.lane.is_crowded(now) {
                    path.lane.book(now);
                }
                (!awaiting).then_some(Allowance::Lone)
            }
            _ if awaiting => {
                self.join(path);
                self.scout_at = Time::NEVER;
                None
            }
            _ => {
                self.join(path);
                self.scouts(patience(path), path, now).then_some(Allowance::Lone)
            }
        }
    }

    /// Whether a requester that only waits in line sends its lone packet now.
    fn scouts(&mut self, patience: Option<Duration>, path: &mut Path, now: Time) -> bool {
        let Some(patience) = patience.filter(|_| self.scout != Scout::Spent) else { return false };
        if self.scout_at == Time::NEVER {
            (self.scout, self.scout_at) = (Scout::Ready, now + patience);
        } else if self.scout == Scout::Ready && self.scout_at <= now {
            (self.scout, self.scout_at) = match path.lane.book_within(patience, now) {
                Some(at) => (Scout::Booked, at),
                None => (Scout::Spent, Time::NEVER),
            };
        }
        let due = self.scout_at <= now;
        if due {
            (self.scout, self.scout_at) = (Scout::Spent, Time::NEVER);
        }
        due
    }

    #[inline]
    pub(super) fn join(&mut self, path: &mut Path) {
        if !std::mem::replace(&mut self.in_line, true) {
            path.join(self.index);
        }
    }

    #[inline]
    pub(super) fn leave(&mut self, path: &mut Path) {
        self.scout_at = Time::NEVER;
        if std::mem::take(&mut self.in_line) {
            path.leave(self.index);
        }
    }

    /// When it should [`ask`](Self::ask) again, even if its turn has not come.
    #[inline]
    pub(super) fn deadline(&self) -> Time {
        self.scout_at
    }

    #[inline]
    pub(super) fn charged(&self) -> u32 {
        self.charged
    }

    #[inline]
    pub(super) fn charged_at(&self) -> Time {
        self.charged_at
    }

    /// Makes the path count `charge` bytes for this requester.
    #[inline]
    pub(super) fn settle(&mut self, charge: u32, path: &mut Path, now: Time) {
        let before = std::mem::replace(&mut self.charged, charge);
        if charge > before {
            path.charge(charge - before, now);
            self.charged_at = now;
        } else {
            path.refund(before - charge);
        }
    }

    /// Whether all that it has in flight has left the network, since a later packet has.
    pub(super) fn is_overtaken(&self, path: &Path) -> bool {
        path.has_overtaken(self.charged_at)
    }
}
