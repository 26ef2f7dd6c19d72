//! How long a path's round trip takes, and how much of that is spent in queues.

use std::time::Duration;

use crate::Time;

/// Below this, a silence says more about the peer's scheduler than about the network.
const MIN_PROBE_DELAY: u64 = 200_000;
/// A queue must last at least this long to count as standing. A peer that is a process leaves its
/// socket alone for a time slice now and then, which is no sign of a full path.
const MIN_SPELL: u64 = 5_000_000;
/// This many samples in a row show a delay that is more than jitter. Each is for a whole burst.
const GROUP: u8 = 4;
/// The most that a path's first sample counts for, if it may be for a later copy of its packet.
const FIRST_GUESS: u64 = 50_000_000;
/// A path that has not been measured may be this long, which is more than one by satellite.
const LONGEST: Duration = Duration::from_secs(1);
const UNKNOWN: u64 = u64::MAX;

/// The round-trip estimator. Its fields are in nanoseconds.
pub(crate) struct RoundTrip {
    /// A moving mean, which is 0 until there is a sample, and the mean deviation from it.
    smoothed: u64,
    deviation: u64,
    /// The least seen on the present route.
    least: u64,
    /// The least in this spell of about one round trip, and in the one before.
    recent: [u64; 2],
    spell_began: Time,
    /// The least in this group of samples, and in the one before.
    latest: [u64; 2],
    samples: u8,
    /// When a doubtful sample last stood in for the sure one that is lacking.
    guessed_at: Time,
}

impl Default for RoundTrip {
    fn default() -> Self {
        let (least, recent, latest) = (UNKNOWN, [UNKNOWN; 2], [UNKNOWN; 2]);
        let (spell_began, guessed_at) = Default::default();
        Self {
            smoothed: 0,
            deviation: 0,
            least,
            recent,
            spell_began,
            latest,
            samples: 0,
            guessed_at,
        }
    }
}

impl RoundTrip {
    /// Takes in the answer to a packet that was sent once, at `sent`.
    #[inline]
    pub(crate) fn measured(&mut self, sent: Time, now: Time) {
        let sample = elapsed(sent, now);
        self.smooth(sample);
        if elapsed(self.spell_began, now) > self.smoothed.max(MIN_SPELL) {
            (self.recent, self.spell_began) = ([UNKNOWN, self.recent[0]], now);
        }
        self.samples = (self.samples + 1) % GROUP;
        if self.samples == 0 {
            self.latest = [UNKNOWN, self.latest[0]];
        }
        self.latest[0] = self.latest[0].min(sample);
        self.recent[0] = self.recent[0].min(sample);
        self.least = self.least.min(sample);
    }

    /// Takes in an answer that ended a silence, and may be to a later copy of the packet than that
    /// from `sent`. Without these, a path that is slower than its timers would never be measured.
    /// But the silence may as well have been a loss, so each counts for at most twice the estimate.
    pub(crate) fn bounded(&mut self, sent: Time, now: Time) {
        let sample = elapsed(sent, now);
        if self.least != UNKNOWN {
            self.smooth(sample.min(2 * self.smoothed));
        } else if sent >= self.guessed_at {
            self.smooth(sample.min(FIRST_GUESS.max(2 * self.smoothed)));
            self.guessed_at = now;
        }
    }

    /// Takes what seemed a queue for the length of a new route.
    pub(super) fn lengthen(&mut self) {
        self.least = self.recent[0].min(self.recent[1]);
    }

    /// The gains are those of RFC 6298.
    #[inline]
    fn smooth(&mut self, sample: u64) {
        (self.smoothed, self.deviation) = match self.least {
            UNKNOWN => (sample, sample / 2),
            _ => (
                (self.smoothed * 7 + sample).div_ceil(8),
                (self.deviation * 3 + self.smoothed.abs_diff(sample)) / 4,
            ),
        };
    }

    /// The usual round trip, or zero if that is not known.
    #[inline]
    pub(crate) fn smoothed(&self) -> Duration {
        Duration::from_nanos(self.smoothed)
    }

    /// The round trip with empty queues, or zero if that is not known.
    #[inline]
    pub(crate) fn least(&self) -> Duration {
        known(self.least)
    }

    /// The round trip that no recent packet has beaten, or zero if that is not known.
    #[inline]
    pub(crate) fn standing(&self) -> Duration {
        known(self.recent[0].min(self.recent[1]))
    }

    /// The delay of a queue that does not drain.
    #[inline]
    pub(crate) fn queue(&self) -> Duration {
        self.standing().saturating_sub(self.least())
    }

    /// The delay that all of the last few packets have met. It shows sooner, but may not last.
    #[inline]
    pub(crate) fn latest_queue(&self) -> Duration {
        known(self.latest[0].min(self.latest[1])).saturating_sub(self.least())
    }

    /// What part of the last few packets' round trips was not spent in queues.
    pub(crate) fn unqueued(&self) -> f64 {
        self.least as f64 / self.latest[0].min(self.latest[1]) as f64
    }

    /// How long an answer may take.
    pub(crate) fn longest(&self) -> Duration {
        self.probe_delay().filter(|_| self.least != UNKNOWN).unwrap_or(LONGEST)
    }

    /// How long a silence must last to suggest a loss.
    #[inline]
    pub(crate) fn probe_delay(&self) -> Option<Duration> {
        let delay = MIN_PROBE_DELAY.max(2 * (self.smoothed + self.deviation));
        (self.smoothed > 0).then(|| Duration::from_nanos(delay))
    }
}

/// At least a nanosecond, and little enough to calculate with.
#[inline]
fn elapsed(from: Time, to: Time) -> u64 {
    to.0.saturating_sub(from.0).clamp(1, u64::MAX / 16)
}

#[inline]
fn known(nanoseconds: u64) -> Duration {
    Duration::from_nanos(if nanoseconds == UNKNOWN { 0 } else { nanoseconds })
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    /// Measures each of `samples`, in milliseconds, one millisecond after the other.
    fn feed(rtt: &mut RoundTrip, now: &mut Time, samples: impl IntoIterator<Item = u64>) {
        for sample in samples {
            *now = *now + MS;
            rtt.measured(Time(now.0 - sample * 1_000_000), *now);
        }
    }

    #[test]
    fn a_queue_counts_once_it_has_stood_and_a_pause_never_does() {
        let (mut rtt, mut now) = (RoundTrip::default(), Time(1 << 40));
        feed(&mut rtt, &mut now, [20; 50]);
        now = now + 100 * MS;
        feed(&mut rtt, &mut now, [120; 10]);
        assert_eq!(rtt.queue(), Duration::ZERO);
        feed(&mut rtt, &mut now, [30; 100]);
        assert_eq!((rtt.least(), rtt.queue()), (20 * MS, 10 * MS));
    }

    #[test]
    fn a_doubtful_sample_serves_until_there_is_a_sure_one() {
        let (mut rtt, mut now) = (RoundTrip::default(), Time(1 << 40));
        // The second is for a packet that left before the first answer, and so says nothing new.
        let guesses = [(0, 900), (0, 950), (1000, 1900), (2000, 2150)].map(|(sent, answered)| {
            rtt.bounded(now + sent * MS, now + answered * MS);
            rtt.smoothed().as_millis()
        });
        assert_eq!((guesses, rtt.least()), ([50, 50, 100, 150], Duration::ZERO));
        now = now + 3000 * MS;
        feed(&mut rtt, &mut now, [8]);
        rtt.bounded(now, now + 900 * MS);
        assert_eq!((rtt.smoothed(), rtt.least()), (9 * MS, 8 * MS));
    }
}
