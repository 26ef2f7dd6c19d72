//! What a steward does in the lulls of a bulk stream.
//!
//! With a CPU to itself it spins through them. But if another thread wants that CPU, each lull is
//! taken from that one, and so is a context switch for every batch. Then the steward sleeps instead.
//! While the sender shows that it is not waiting for an ACK, the steward even lets packets gather,
//! as an adapter moderates its interrupts.

use std::time::Duration;

use crate::Time;

/// A stream moves at least this much between two lulls, and has done so this recently.
const BULK: u64 = 32 << 10;
const RECENT: Duration = Duration::from_millis(1);
/// How often it finds out whether the CPU is wanted.
const CURIOSITY: Duration = Duration::from_millis(10);
/// For how long it then believes so, by how many more times it has found a rival than none. A thread
/// that only passes by must cost little. But one that keeps off a busy CPU needs a while to move in.
const BELIEFS: [Duration; 3] =
    [Duration::from_millis(8), Duration::from_millis(32), Duration::from_millis(128)];
/// For how long packets gather in a socket buffer of at least `ROOMY` bytes.
const GATHER: Duration = Duration::from_micros(250);
const ROOMY: usize = 1 << 20;

/// What to do after a pass that found nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lull {
    /// Whatever it would do without a stream.
    Usual,
    /// Yield, and tell [`Thrift::yielded`] whether another thread ran.
    Yield,
    /// Wait for the next packet, without spinning.
    Sleep,
    /// Leave the socket alone for this long.
    Gather(Duration),
}

/// One steward's record of its streams and its CPU.
#[derive(Debug)]
pub struct Thrift {
    gather: Duration,
    /// The shard's traffic at the last lull.
    moved: u64,
    bulk_at: Time,
    ask_at: Time,
    sightings: usize,
    crowded_until: Time,
}

impl Thrift {
    /// For a socket whose buffer holds this many bytes.
    pub fn new(receive_buffer: usize) -> Self {
        let gather = GATHER.mul_f64(receive_buffer.min(ROOMY) as f64 / ROOMY as f64);
        let never = Time::default();
        Self { gather, moved: 0, bulk_at: never, ask_at: never, sightings: 0, crowded_until: never }
    }

    /// Judges a lull. The shard has `moved` this many bytes in all, and last got a long run of
    /// packets that asked for no ACK at `unhurried_at`.
    pub fn lull(&mut self, moved: u64, unhurried_at: Time, now: Time) -> Lull {
        let bulk = moved - std::mem::replace(&mut self.moved, moved) >= BULK;
        if bulk {
            self.bulk_at = now;
        }
        if now - self.bulk_at > RECENT {
            Lull::Usual
        } else if now < self.crowded_until {
            if bulk && now - unhurried_at < RECENT {
                Lull::Gather(self.gather)
            } else {
                Lull::Sleep
            }
        } else if now >= self.ask_at {
            Lull::Yield
        } else {
            Lull::Usual
        }
    }

    /// Notes whether another thread ran when it yielded.
    pub fn yielded(&mut self, switched: bool, now: Time) {
        if switched {
            self.sightings = BELIEFS.len().min(self.sightings + 1);
            self.crowded_until = now + BELIEFS[self.sightings - 1];
        } else {
            (self.sightings, self.ask_at) = (self.sightings.saturating_sub(1), now + CURIOSITY);
        }
    }
}
