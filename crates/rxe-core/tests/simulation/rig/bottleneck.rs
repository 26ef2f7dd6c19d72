//! A slow link with a tail-drop buffer, and a TCP flow that may compete for it.

use std::collections::VecDeque;
use std::time::Duration;

use rxe_core::{Gid, Time};

/// Ethernet, IPv4 and UDP headers.
const FRAMING: usize = 42;
const TCP_FRAME: usize = 1514;
const TCP_PAYLOAD: u64 = 1448;

pub struct Bottleneck {
    /// It lies in front of this host.
    pub to: Gid,
    pub bits_per_second: f64,
    pub buffer: usize,
    /// Packets that find more than this many bytes waiting are marked as congested.
    pub marks_above: usize,
    pub drops: u64,
    pub rival: Option<Rival>,
    free_at: Time,
}

impl Bottleneck {
    pub fn new(to: Gid, bits_per_second: f64, buffer: usize) -> Self {
        let (marks_above, free_at) = (usize::MAX, Time::default());
        Self { to, bits_per_second, buffer, marks_above, drops: 0, rival: None, free_at }
    }

    /// How long a UDP payload of `len` bytes takes to get through, and whether it is marked.
    pub(super) fn admit(&mut self, len: usize, now: Time) -> Option<(Duration, bool)> {
        let waiting = ((self.free_at - now).as_secs_f64() * self.bits_per_second / 8.0) as usize;
        if waiting + len + FRAMING > self.buffer {
            self.drops += 1;
            return None;
        }
        let takes = Duration::from_secs_f64((len + FRAMING) as f64 * 8.0 / self.bits_per_second);
        self.free_at = self.free_at.max(now) + takes;
        Some((self.free_at - now, waiting > self.marks_above))
    }

    pub(super) fn next_event(&self) -> Time {
        let next = |rival: &Rival| rival.flight.front().map_or(Time::default(), |&(at, _)| at);
        self.rival.as_ref().map_or(Time::NEVER, next)
    }

    /// Lets the rival take its ACKs and fill its window.
    pub(super) fn turn(&mut self, round_trip: Duration, now: Time) {
        let Some(mut rival) = self.rival.take() else { return };
        rival.hear(now);
        while (rival.flight.len() as f64) < rival.window {
            let arrives = self.admit(TCP_FRAME - FRAMING, now).is_some();
            rival.flight.push_back((self.free_at.max(now) + round_trip, arrives));
        }
        self.rival = Some(rival);
    }
}

/// CUBIC as RFC 9438 has it, with perfect knowledge of its losses. Sizes are in segments.
pub struct Rival {
    /// The payload bytes that have arrived.
    pub delivered: u64,
    window: f64,
    /// When each segment will be heard of, and whether it arrives.
    flight: VecDeque<(Time, bool)>,
    /// The window before the last cut, what Reno would have made of it since, and when that was.
    epoch: Option<(f64, f64, Time)>,
    /// How many segments are left of the window that was last cut.
    recovering: usize,
}

impl Default for Rival {
    fn default() -> Self {
        Self { delivered: 0, window: 10.0, flight: VecDeque::new(), epoch: None, recovering: 0 }
    }
}

impl Rival {
    fn hear(&mut self, now: Time) {
        while let Some(&(_, arrived)) = self.flight.front().filter(|(at, _)| *at <= now) {
            self.flight.pop_front();
            self.delivered += TCP_PAYLOAD * u64::from(arrived);
            if self.recovering > 0 {
                self.recovering -= 1;
            } else if !arrived {
                self.epoch = Some((self.window, 0.7 * self.window, now));
                (self.window, self.recovering) = ((0.7 * self.window).max(2.0), self.flight.len());
            } else if let Some((peak, reno, since)) = &mut self.epoch {
                let age = (now - *since).as_secs_f64() - (*peak * 0.3 / 0.4).cbrt();
                *reno += 0.53 / self.window;
                let target = (*peak + 0.4 * age.powi(3)).max(*reno);
                self.window += ((target - self.window) / self.window).clamp(0.0, 0.5);
            } else {
                self.window += 1.0;
            }
        }
    }
}
