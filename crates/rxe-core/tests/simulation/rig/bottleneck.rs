//! A slow link with a tail-drop buffer, and a TCP flow that may compete for it.

use std::time::Duration;

use rxe_core::{Gid, Time};

use super::rival::{Rival, Segment};

/// Ethernet, IPv4 and UDP headers.
const FRAMING: usize = 42;
const TCP_FRAME: usize = 1514;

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
        let next = |rival: &Rival| {
            rival.flight.front().map_or(Time::default(), |segment| segment.heard_at)
        };
        self.rival.as_ref().map_or(Time::NEVER, next)
    }

    /// Lets the rival take its ACKs and fill its window.
    pub(super) fn turn(&mut self, round_trip: Duration, now: Time) {
        let Some(mut rival) = self.rival.take() else { return };
        rival.hear(now);
        while (rival.flight.len() as f64) < rival.window {
            let arrives = self.admit(TCP_FRAME - FRAMING, now).is_some();
            let heard_at = self.free_at.max(now) + round_trip;
            rival.flight.push_back(Segment { sent_at: now, heard_at, arrives });
        }
        self.rival = Some(rival);
    }
}
