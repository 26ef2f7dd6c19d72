//! Keeps floods out of the log.

use std::time::{Duration, Instant};

const LINES: u64 = 20;
const PERIOD: Duration = Duration::from_secs(10);

/// Allows a few lines in each period, and then says how many more there would have been.
#[derive(Default)]
pub(super) struct Throttle {
    period_end: Option<Instant>,
    wanted: u64,
}

impl Throttle {
    /// Whether one more line may be logged now.
    pub(super) fn allow(&mut self) -> bool {
        self.period_end.get_or_insert_with(|| Instant::now() + PERIOD);
        self.wanted += 1;
        self.wanted <= LINES
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.period_end
    }

    pub(super) fn tick(&mut self, now: Instant) {
        if self.period_end.is_some_and(|end| end <= now) {
            if self.wanted > LINES {
                tracing::warn!("left {} more warnings out of the log", self.wanted - LINES);
            }
            *self = Self::default();
        }
    }
}
