//! The lane for packets that pass the line and the window: retries and scouts.
//!
//! Each queue pair sends few of them, but hundreds together would swamp a slow path, and lose each
//! other's retries until none were left. So on a path that is losing packets they leave no faster
//! than answers come. Queue pairs whose peers are gone show no loss, and so still fail on time.

use std::time::Duration;

use crate::Time;

/// They never follow each other more closely than this.
const MIN_SPACING: Duration = Duration::from_micros(10);
/// For how long a loss is remembered.
const MEMORY: Duration = Duration::from_millis(500);
/// A longer pause between answers says nothing about the path's rate.
const MAX_GAP: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(crate) struct Lane {
    free_at: Time,
    /// The usual time between two answers.
    gap: Duration,
    crowded_until: Time,
}

impl Lane {
    /// Notes an answer that came `gap` after the one before.
    #[inline]
    pub(super) fn heard(&mut self, gap: Duration) {
        if gap < MAX_GAP {
            self.gap = (self.gap * 7 + gap) / 8;
        }
    }

    pub(super) fn lost(&mut self, now: Time) {
        self.crowded_until = now + MEMORY;
    }

    #[inline]
    pub(crate) fn is_crowded(&self, now: Time) -> bool {
        now < self.crowded_until
    }

    #[inline]
    pub(super) fn free_at(&self) -> Time {
        self.free_at
    }

    /// When one more packet may leave.
    pub(crate) fn book(&mut self, now: Time) -> Time {
        let spacing = if self.is_crowded(now) { self.gap } else { Duration::ZERO };
        let at = self.free_at.max(now);
        self.free_at = at + spacing.max(MIN_SPACING);
        at
    }

    /// The same for a packet that is not worth more than some `patience`.
    pub(crate) fn book_within(&mut self, patience: Duration, now: Time) -> Option<Time> {
        (self.free_at - now < patience).then(|| self.book(now))
    }
}
