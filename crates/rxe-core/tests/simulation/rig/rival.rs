//! A TCP flow that competes for a bottleneck.

use std::collections::VecDeque;
use std::time::Duration;

use rxe_core::Time;

const PAYLOAD: u64 = 1448;

/// CUBIC as RFC 9438 has it, with perfect knowledge of its losses. Sizes are in segments.
///
/// It starts as Linux does: it doubles until the round trip has grown by 4 ms or more, and then adds
/// 5% in each round trip until its first loss.
pub struct Rival {
    /// The payload bytes that have arrived.
    pub delivered: u64,
    pub(super) window: f64,
    pub(super) flight: VecDeque<Segment>,
    least: Duration,
    /// How many segments in a row have met a queue. Eight end the doubling.
    delayed: u32,
    /// The window before the last cut, what Reno would have made of it since, and when that was.
    epoch: Option<(f64, f64, Time)>,
    /// How many segments are left of the window that was last cut.
    recovering: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Segment {
    pub sent_at: Time,
    pub heard_at: Time,
    pub arrives: bool,
}

impl Default for Rival {
    fn default() -> Self {
        let (flight, least) = (VecDeque::new(), Duration::MAX);
        Self { delivered: 0, window: 10.0, flight, least, delayed: 0, epoch: None, recovering: 0 }
    }
}

impl Rival {
    pub(super) fn hear(&mut self, now: Time) {
        while let Some(&segment) = self.flight.front().filter(|segment| segment.heard_at <= now) {
            self.flight.pop_front();
            self.delivered += PAYLOAD * u64::from(segment.arrives);
            if self.recovering > 0 {
                self.recovering -= 1;
            } else if !segment.arrives {
                self.epoch = Some((self.window, 0.7 * self.window, now));
                (self.window, self.recovering) = ((0.7 * self.window).max(2.0), self.flight.len());
            } else if let Some((peak, reno, since)) = &mut self.epoch {
                let age = (now - *since).as_secs_f64() - (*peak * 0.3 / 0.4).cbrt();
                *reno += 0.53 / self.window;
                let target = (*peak + 0.4 * age.powi(3)).max(*reno);
                self.window += ((target - self.window) / self.window).clamp(0.0, 0.5);
            } else {
                self.window += if self.doubles(now - segment.sent_at) { 1.0 } else { 0.05 };
            }
        }
    }

    fn doubles(&mut self, round_trip: Duration) -> bool {
        self.least = self.least.min(round_trip);
        let enough = (self.least / 8).clamp(Duration::from_millis(4), Duration::from_millis(16));
        let counts = self.delayed >= 8 || self.window >= 16.0 && round_trip > self.least + enough;
        self.delayed = if counts { self.delayed + 1 } else { 0 };
        self.delayed < 8
    }
}
