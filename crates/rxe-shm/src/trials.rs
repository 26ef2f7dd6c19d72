//! Which stores put long frames into a ring.
//!
//! A ring's lines were last in its reader's cache. If the writer shares that cache, ordinary stores
//! are the quickest. If not, each waits for its line, and streaming past the caches is several
//! times as fast. Threads move, and a virtual machine is not told where its processors are, so
//! the writer now and then times one frame each way.

use std::time::Duration;

use rxe_core::memory::Stores;

/// Shorter frames are always cached: their reader would wait for memory longer than they take.
const LONG_LEN: usize = 8 << 10;
/// Of this many long frames, the last two are a trial.
const PERIOD: u8 = 128;
/// The reader takes about this many times as long to fetch a streamed frame as the writer does to
/// stream it, so only a cached write that is slower than that loses a trial.
const MARGIN: f32 = 3.0;
/// One trial that an interrupt has spoilt changes nothing.
const MAX_LEAD: u8 = 3;

#[derive(Default)]
pub(crate) struct Trials {
    frames: u8,
    /// The seconds for each byte of the last cached frame that was timed.
    cached: f32,
    /// How many more of the latest trials streaming has won than lost.
    lead: u8,
}

impl Trials {
    /// How to write the next frame, and whether to time it.
    #[inline]
    pub(crate) fn turn(&self, len: usize) -> (Stores, bool) {
        match PERIOD - self.frames {
            _ if len < LONG_LEN => (Stores::Cached, false),
            2 => (Stores::Cached, true),
            1 => (Stores::Streamed, true),
            _ if self.lead > MAX_LEAD / 2 => (Stores::Streamed, false),
            _ => (Stores::Cached, false),
        }
    }

    /// Notes that the frame was written, and how long that took if it was to be timed.
    #[inline]
    pub(crate) fn wrote(&mut self, len: usize, took: Option<Duration>) {
        let (stores, _) = self.turn(len);
        self.frames = (self.frames + u8::from(len >= LONG_LEN)) % PERIOD;
        let Some(cost) = took.map(|took| took.as_secs_f32() / len as f32) else { return };
        match stores {
            Stores::Cached => self.cached = cost,
            Stores::Streamed if self.cached > MARGIN * cost => {
                self.lead = MAX_LEAD.min(self.lead + 1)
            }
            Stores::Streamed => self.lead = self.lead.saturating_sub(1),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NEAR: u64 = 3;
    const FAR: u64 = 25;

    /// Writes a period's frames, which take 5 µs streamed, and tells how many were.
    fn streamed(trials: &mut Trials, len: usize, cached_micros: u64) -> usize {
        let is_streamed = |_: &u8| {
            let (stores, timed) = trials.turn(len);
            let micros = if stores == Stores::Cached { cached_micros } else { 5 };
            trials.wrote(len, timed.then(|| Duration::from_micros(micros)));
            stores == Stores::Streamed
        };
        (0..PERIOD).filter(is_streamed).count()
    }

    #[test]
    fn it_streams_while_the_reader_is_far_and_one_odd_trial_does_not_sway_it() {
        let mut trials = Trials::default();
        let costs = [NEAR, FAR, NEAR, FAR, FAR, FAR, NEAR, FAR, NEAR, NEAR, NEAR];
        let counts = costs.map(|cost| streamed(&mut trials, 64 << 10, cost));
        assert_eq!(counts, [1, 1, 1, 1, 1, 127, 127, 127, 127, 127, 1]);
    }

    #[test]
    fn a_small_gain_is_not_worth_the_readers_loss() {
        let mut trials = Trials::default();
        assert!((0..10).all(|_| streamed(&mut trials, 64 << 10, 12) == 1));
    }

    #[test]
    fn short_frames_are_never_streamed() {
        let mut trials = Trials { lead: MAX_LEAD, ..Trials::default() };
        assert_eq!(streamed(&mut trials, LONG_LEN - 1, FAR), 0);
    }
}
