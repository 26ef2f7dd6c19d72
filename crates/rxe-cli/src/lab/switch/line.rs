//! The way from the switch to one host: a queue that drains at some rate, and then a long cable.

use std::collections::VecDeque;
use std::io::Read;
use std::time::{Duration, Instant};

/// The queue holds what drains in this time, or else `LEAST_QUEUE` bytes.
const QUEUE_TIME: Duration = Duration::from_millis(20);
const LEAST_QUEUE: usize = 64 << 10;
/// The most that the queue and the cable hold together.
const MAX_BYTES: usize = 64 << 20;

pub struct Line {
    delay: Duration,
    /// In bits a second.
    rate: Option<f64>,
    /// When the last frame will have left the queue.
    drained: Instant,
    /// When each frame arrives, and its length.
    frames: VecDeque<(Instant, usize)>,
    bytes: VecDeque<u8>,
}

impl Line {
    pub fn new(delay: Duration, rate: Option<f64>, now: Instant) -> Self {
        Self { delay, rate, drained: now, frames: VecDeque::new(), bytes: VecDeque::new() }
    }

    /// Takes a frame, or drops it if there is no room.
    pub fn push(&mut self, frame: &[u8], now: Instant) {
        let start = self.drained.max(now);
        let queue_is_full = start - now > QUEUE_TIME.max(self.time_for(LEAST_QUEUE));
        if queue_is_full || self.bytes.len() + frame.len() > MAX_BYTES {
            return;
        }
        self.drained = start + self.time_for(frame.len());
        self.frames.push_back((self.drained + self.delay, frame.len()));
        self.bytes.extend(frame);
    }

    pub fn next_arrival(&self) -> Option<Instant> {
        self.frames.front().map(|&(arrival, _)| arrival)
    }

    /// The oldest frame, if it has arrived.
    pub fn pop<'a>(&mut self, now: Instant, room: &'a mut [u8]) -> Option<&'a [u8]> {
        self.next_arrival().filter(|&arrival| arrival <= now)?;
        let frame = &mut room[..self.frames.pop_front()?.1];
        self.bytes.read_exact(frame).ok().map(|()| &*frame)
    }

    fn time_for(&self, bytes: usize) -> Duration {
        self.rate.map_or(Duration::ZERO, |rate| Duration::from_secs_f64(bytes as f64 * 8.0 / rate))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MILLISECOND: Duration = Duration::from_millis(1);

    #[test]
    fn frames_arrive_in_order_after_their_turn_and_the_delay() {
        let (now, room) = (Instant::now(), &mut [0; 1000]);
        let mut line = Line::new(10 * MILLISECOND, Some(8e6), now);
        line.push(&[1; 1000], now);
        line.push(&[2; 1000], now);
        assert_eq!(line.pop(now + 10 * MILLISECOND, room), None);
        assert_eq!(line.pop(now + 11 * MILLISECOND, room), Some(&[1; 1000][..]));
        assert_eq!(line.pop(now + 11 * MILLISECOND, room), None);
        assert_eq!(line.pop(now + 12 * MILLISECOND, room), Some(&[2; 1000][..]));
        assert_eq!(line.next_arrival(), None);
    }

    #[test]
    fn a_full_queue_drops_frames_until_it_has_drained() {
        let now = Instant::now();
        let mut line = Line::new(Duration::ZERO, Some(80e6), now);
        (0..1000).for_each(|_| line.push(&[0; 1000], now));
        assert_eq!(line.frames.len(), 201);
        line.push(&[0; 1000], now + MILLISECOND);
        assert_eq!(line.frames.len(), 202);
    }
}
