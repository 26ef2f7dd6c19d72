//! How much unreliable traffic may wait in the local transmit queue, and when to look again.
//!
//! Some queues drop what has waited for long, and tell nobody. A window keeps reliable traffic from
//! piling up there. This does the same for UC and UD: it lets in what drains in a few milliseconds.
//! Amounts are in the kernel's charge to the socket, which is all that it shows.

use std::time::{Duration, Instant};

/// How long the queue should be. CoDel starts to drop at 5 ms.
const TARGET: Duration = Duration::from_millis(3);
/// How long the queue is watched for one estimate of its rate.
const SAMPLE: Duration = Duration::from_millis(10);
/// How long packets that did not move are believed to wait for something other than the link.
const STUCK_MEMORY: Duration = Duration::from_secs(1);
const MIN_ALLOWANCE: usize = 8 << 10;
const FIRST_ALLOWANCE: usize = 256 << 10;
const MAX_ALLOWANCE: usize = 64 << 20;
const MIN_PAUSE: Duration = Duration::from_micros(50);
const MAX_PAUSE: Duration = Duration::from_millis(1);

pub(super) struct Gauge {
    allowance: usize,
    /// At least what our unreliable packets are charged.
    unreliable: usize,
    /// The part of the level that waits for a neighbour, and until when that is believed.
    stuck: (usize, Instant),
    read_at: Instant,
    /// What has drained while sending was paused, and in what time.
    sample: (usize, Duration),
    pause_len: Duration,
    pause: Option<Pause>,
}

#[derive(Clone, Copy)]
struct Pause {
    since: Instant,
    level: usize,
    /// Whether the kernel has no room for reliable packets either.
    full: bool,
}

impl Gauge {
    pub fn new(now: Instant) -> Self {
        Self {
            allowance: FIRST_ALLOWANCE,
            unreliable: 0,
            stuck: (0, now),
            read_at: now,
            sample: Default::default(),
            pause_len: 2 * MIN_PAUSE,
            pause: None,
        }
    }

    /// The most that one batch of unreliable packets should be charged.
    #[inline]
    pub fn allowance(&self) -> usize {
        self.allowance
    }

    /// How much more may be sent of unreliable packets. The last batch may go beyond it.
    #[inline]
    pub fn room(&self) -> usize {
        self.allowance.saturating_sub(self.unreliable)
    }

    #[inline]
    pub fn sent_unreliable(&mut self, charge: usize) {
        self.unreliable = self.unreliable.saturating_add(charge);
    }

    /// Whether such packets must wait until [`Gauge::due`].
    #[inline]
    pub fn holds(&self, unreliable: bool) -> bool {
        self.pause.is_some_and(|pause| unreliable || pause.full)
    }

    pub fn due(&self) -> Option<Instant> {
        self.pause.map(|pause| pause.since + self.pause_len)
    }

    /// Takes in the socket's level, and returns the part of it that is in the transmit queue.
    pub fn read(&mut self, level: usize, now: Instant) -> usize {
        self.stuck.0 = if now < self.stuck.1 { self.stuck.0.min(level) } else { 0 };
        let queued = level - self.stuck.0;
        if queued == 0 {
            // The link has been idle, so it takes at least this rate, unless that was a burst.
            let proven = in_target(self.unreliable, now - self.read_at);
            let proven = proven.min(self.unreliable.saturating_mul(2));
            self.allowance = proven.clamp(self.allowance, MAX_ALLOWANCE);
            self.sample = Default::default();
        }
        (self.unreliable, self.read_at) = (self.unreliable.min(queued), now);
        queued
    }

    /// Holds unreliable packets for a while, or with `full` all of them.
    pub fn pause(&mut self, level: usize, full: bool, now: Instant) {
        self.pause.get_or_insert(Pause { since: now, level, full }).full |= full;
    }

    /// Ends the pause, and learns from how far the level has fallen.
    pub fn resume(&mut self, level: usize, now: Instant) {
        let Some(pause) = self.pause.take() else { return };
        let (drained, took) = (pause.level.saturating_sub(level), now - pause.since);
        let unreliable = self.unreliable;
        let queued = self.read(level, now);
        self.unreliable = self.unreliable.min(unreliable.saturating_sub(drained));
        // The next look should come well before the queue runs dry.
        let next = if drained > queued { self.pause_len / 2 } else { self.pause_len * 3 / 2 };
        self.pause_len = next.clamp(MIN_PAUSE, MAX_PAUSE);
        if queued == 0 {
            return;
        }
        self.sample = (self.sample.0 + drained, self.sample.1 + took);
        if self.sample.1 < SAMPLE {
            return;
        }
        match std::mem::take(&mut self.sample) {
            (0, _) => (self.stuck, self.unreliable) = ((level, now + STUCK_MEMORY), 0),
            (drained, took) => {
                // Others who fill the socket hide how fast it drains.
                let least = if unreliable < queued / 2 { self.allowance } else { MIN_ALLOWANCE };
                self.allowance = in_target(drained, took).clamp(least, MAX_ALLOWANCE);
            }
        }
    }
}

/// What drains in [`TARGET`] at the rate of `bytes` in `time`.
fn in_target(bytes: usize, time: Duration) -> usize {
    usize::try_from(bytes as u128 * TARGET.as_nanos() / time.as_nanos().max(1))
        .unwrap_or(usize::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What the second half of a second of flooding came to.
    #[derive(Debug)]
    struct Flood {
        use_of_link: f64,
        longest_queue: Duration,
        looks: u32,
    }

    /// Floods a link that drains `rate` bytes a second, from a socket in which `stuck` never move.
    fn flood(rate: f64, stuck: usize) -> Flood {
        const PACKET: usize = 2304;
        let start = Instant::now();
        let (mut gauge, mut now, mut queued) = (Gauge::new(start), start, 0.0_f64);
        let (mut carried, mut longest, mut looks) = (0.0, 0.0_f64, 0);
        while now < start + Duration::from_secs(1) {
            while gauge.room() > 0 {
                gauge.sent_unreliable(PACKET);
                queued += PACKET as f64;
            }
            gauge.read(stuck + queued as usize, now);
            gauge.pause(stuck + queued as usize, false, now);
            let due = gauge.due().unwrap();
            let drained = queued.min(rate * (due - now).as_secs_f64());
            if now > start + Duration::from_millis(500) {
                (carried, longest, looks) = (carried + drained, longest.max(queued), looks + 1);
            }
            (now, queued) = (due, queued - drained);
            gauge.resume(stuck + queued as usize, now);
        }
        let longest_queue = Duration::from_secs_f64(longest / rate);
        Flood { use_of_link: carried / (rate / 2.0), longest_queue, looks }
    }

    #[test]
    fn links_of_any_rate_stay_busy_with_a_short_queue_and_few_looks() {
        for rate in [2.5e6, 25e6, 250e6, 2.5e9, 1e10] {
            let flood = flood(rate, 0);
            assert!(flood.use_of_link > 0.99, "{rate}: {flood:?}");
            assert!(flood.longest_queue < Duration::from_millis(5), "{rate}: {flood:?}");
            assert!(flood.looks < 1000, "{rate}: {flood:?}");
        }
    }

    #[test]
    fn packets_that_wait_for_a_neighbour_do_not_pass_for_a_long_queue() {
        for rate in [25e6, 2.5e9] {
            let flood = flood(rate, 1 << 20);
            assert!(flood.use_of_link > 0.95, "{rate}: {flood:?}");
            assert!(flood.longest_queue < Duration::from_millis(15), "{rate}: {flood:?}");
        }
    }
}
