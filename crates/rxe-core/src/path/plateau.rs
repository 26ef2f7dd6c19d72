//! Tells a longer route from a queue.
//!
//! Both raise the round trip. But a queue follows the window, so a delay that stays the same while
//! the window halves or doubles is none.

use std::time::Duration;

use crate::Time;

/// By how much the delay may vary, as a part of itself.
const LEVEL: u32 = 16;
/// The round trips that a change of the window takes to show.
const LAG: u32 = 4;

/// A time in which the delay has not changed.
#[derive(Default)]
pub(super) struct Plateau {
    delay: Duration,
    window: u32,
    /// Since when the window has been far from what it was at first.
    moved_at: Option<Time>,
}

impl Plateau {
    /// Takes in the standing round trip through a `window` that is in use, and says whether it has
    /// shown itself to be the path's length.
    pub(super) fn is_length(&mut self, delay: Duration, window: u32, now: Time) -> bool {
        if delay.abs_diff(self.delay) > self.delay / LEVEL {
            *self = Self { delay, window, moved_at: None };
        }
        let moved = window.max(self.window) / 2 >= window.min(self.window);
        self.moved_at = moved.then(|| self.moved_at.unwrap_or(now));
        self.moved_at.take_if(|&mut since| now - since > delay * LAG).is_some()
    }
}
