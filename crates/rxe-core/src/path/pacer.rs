//! Spreads packets out in time, so that no buffer on their way need hold a whole window.

use std::time::Duration;

use crate::Time;

/// A burst holds what the rate allows in this time. Shorter ones would cost more in timers and
/// system calls, and longer ones more in the bottleneck's buffer.
const BURST: f64 = 500e-6;
const MIN_BURST: u32 = 2 << 10;
/// About what one batch carries. A burst that is a little longer would cost a second one.
const BATCH: u32 = 60 << 10;
pub(crate) const MAX_BURST: u32 = 4 * BATCH;
/// A timer fires late, so a sender may catch up on this much time.
const SLACK: f64 = 500e-6;

/// Bytes per second.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(crate) struct Rate(pub(crate) f64);

impl Rate {
    /// How much to send at once, to a receiver that has `room` for so many bytes.
    #[inline]
    pub(crate) fn burst(self, room: u32) -> u32 {
        let bytes = ((self.0 * BURST) as u32).min(room).clamp(MIN_BURST, MAX_BURST);
        if bytes > BATCH { bytes - bytes % BATCH } else { bytes }
    }
}

#[derive(Default)]
pub(crate) struct Pacer {
    ready_at: Time,
}

impl Pacer {
    /// When the next burst may leave.
    #[inline]
    pub(crate) fn ready_at(&self) -> Time {
        self.ready_at
    }

    /// Notes a burst. What may follow at once, to catch up, fits the receiver's `room`.
    pub(crate) fn sent(&mut self, bytes: u32, Rate(rate): Rate, room: u32, now: Time) {
        let slack = SLACK.min(f64::from(room) / rate);
        let earliest = Time(now.0.saturating_sub((slack * 1e9) as u64));
        let takes = Duration::from_nanos((f64::from(bytes) / rate * 1e9) as u64);
        self.ready_at = self.ready_at.max(earliest) + takes;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROOM: u32 = 128 << 10;

    /// The bytes that leave in a second, and the most at one time, with timers that are `late`.
    fn run(rate: Rate, late: Duration) -> (f64, u32) {
        let (mut pacer, start) = (Pacer::default(), Time(1 << 40));
        let (mut now, mut total, mut most) = (start, 0.0, 0);
        while now - start < Duration::from_secs(1) {
            let mut at_once = 0;
            while pacer.ready_at() <= now {
                pacer.sent(rate.burst(ROOM), rate, ROOM, now);
                at_once += rate.burst(ROOM);
            }
            (total, most) = (total + f64::from(at_once), most.max(at_once));
            now = pacer.ready_at() + late;
        }
        (total, most)
    }

    #[test]
    fn the_rate_is_kept_despite_late_timers() {
        for rate in [1e6, 12.5e6, 1e9] {
            let (total, _) = run(Rate(rate), Duration::from_micros(100));
            assert!((total / rate - 1.0).abs() < 0.01, "{total} at {rate}");
        }
    }

    #[test]
    fn a_long_pause_is_not_made_up_for() {
        assert!(run(Rate(1e9), Duration::from_millis(50)).1 <= 2 * ROOM);
    }
}
