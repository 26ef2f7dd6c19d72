//! The congestion controller: how many bytes may be in flight on a path.
//!
//! On a full path it is CUBIC. But much loss has other causes, such as a noisy link, or a receiver
//! that was off its CPU for a moment. So a loss counts as congestion only if a queue stood on the
//! path at the time, or if losses are too many to be chance.

use std::time::Duration;

use super::cubic::{BETA, Cubic};
use super::rtt::RoundTrip;
use crate::Time;

const MIN_WINDOW: f64 = (4 << 10) as f64;
const INITIAL_WINDOW: f64 = (64 << 10) as f64;
pub(super) const MAX_WINDOW: u32 = 256 << 20;

/// The mildest cut, for a path whose queue is too short for a deeper one to leave it busy.
const MILD_BETA: f64 = 0.85;
/// The share of the bytes that may be lost with no queue to explain it.
const TOLERATED: f64 = 0.02;
/// That allowance can be saved up to this part of a window, or this many bytes.
const MAX_SAVED: f64 = 0.25;
const MIN_SAVED: f64 = (5 << 10) as f64;
/// What a loss of unknown extent costs of the full allowance: one is forgiven, two in a row are not.
const UNKNOWN_LOSS: f64 = 0.6;
/// The growth in a round trip with no queue, after a cut for which none was seen either.
const BRISK: f64 = 1.0 / 32.0;
/// This many bytes may always stand in queues. A window that has too many more there shrinks by this
/// part in a round trip.
const MAX_QUEUED: f64 = (4 << 20) as f64;
const DRAIN: f64 = 1.0 / 8.0;
/// Doubling ends with this many times what the wire holds. The queue may be a rival's, so at least the
/// second part of the window is kept.
const LANDING: f64 = 1.6;
const HARDEST_LANDING: f64 = 0.6;

/// What has been lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Loss {
    Bytes(u32),
    /// At least one packet. A go-back-N peer says no more.
    Unknown,
}

/// How far the search for the path's capacity has got.
#[derive(Clone, Copy)]
enum Ascent {
    Doubling,
    /// A queue was seen then. The packets that leave later show how long it has become.
    Paused(Time),
    Landed,
}

pub(super) struct Controller {
    window: f64,
    /// Below this the window doubles in every round trip.
    threshold: f64,
    cubic: Option<Cubic>,
    brisk: bool,
    ascent: Ascent,
    /// How much of the allowance for loss is used up.
    spent: f64,
    /// Packets from before the last cut say nothing about the present window.
    cut_at: Time,
    grown_at: Time,
}

impl Default for Controller {
    fn default() -> Self {
        Self {
            window: INITIAL_WINDOW,
            threshold: f64::INFINITY,
            cubic: None,
            brisk: false,
            ascent: Ascent::Doubling,
            spent: 0.0,
            cut_at: Time::default(),
            grown_at: Time::default(),
        }
    }
}

impl Controller {
    #[inline]
    pub(super) fn window(&self) -> u32 {
        self.window as u32
    }

    /// Whether the path's capacity is still being sought by doubling.
    #[inline]
    pub(super) fn is_starting(&self) -> bool {
        self.window < self.threshold
    }

    #[inline]
    pub(super) fn limit_to(&mut self, ceiling: u32) {
        self.window = self.window.min(ceiling.into()).max(MIN_WINDOW);
    }

    /// Notes bytes that have arrived.
    #[inline]
    pub(super) fn delivered(&mut self, bytes: u32) {
        self.spent = (self.spent - f64::from(bytes) * TOLERATED).max(0.0);
    }

    /// Notes that `bytes`, the newest of them from `sent`, have arrived through a window that was in use.
    pub(super) fn grow(&mut self, bytes: u32, sent: Time, rtt: &RoundTrip, now: Time) {
        let elapsed = now - std::mem::replace(&mut self.grown_at, now);
        let (window, bytes) = (self.window, f64::from(bytes));
        if sent < self.cut_at {
            return;
        }
        if self.is_bloated(rtt) {
            self.brisk |= self.is_starting();
            (self.window, self.threshold, self.cubic) = (window - bytes * DRAIN, 0.0, None);
            return;
        }
        if self.is_starting() && !is_filling(rtt) {
            self.ascent = Ascent::Doubling;
            self.window = self.threshold.min(window + bytes);
            self.cubic.take_if(|cubic| cubic.peak() < window);
            return;
        }
        match self.ascent {
            Ascent::Doubling if self.is_starting() => self.ascent = Ascent::Paused(now),
            Ascent::Paused(since) if self.is_starting() && sent > since => {
                return self.land(rtt, now);
            }
            _ => {}
        }
        let cubic = self.cubic.get_or_insert_with(|| Cubic::new(window, window, BETA));
        let steady = cubic.growth(window, bytes, elapsed, rtt.smoothed());
        // CUBIC would leave a fast path part empty for half a minute.
        let brisk = (self.brisk || window > MAX_QUEUED) && !is_full(rtt);
        self.window += steady.max(if brisk { bytes * BRISK } else { 0.0 });
    }

    /// Notes a loss that a packet from `sent` has brought to light.
    pub(super) fn lost(&mut self, loss: Loss, sent: Time, rtt: &RoundTrip, now: Time) {
        if sent < self.cut_at {
            return;
        }
        let allowance = (self.window * MAX_SAVED).max(MIN_SAVED);
        self.spent += match loss {
            Loss::Bytes(bytes) => bytes.into(),
            Loss::Unknown => allowance * UNKNOWN_LOSS,
        };
        if is_full(rtt) || self.spent > allowance {
            self.cut(rtt, now);
            self.brisk = !is_full(rtt);
            self.spent = self.spent.min(self.window * MAX_SAVED);
        }
    }

    /// Notes that the network has marked a packet as congested.
    pub(super) fn marked(&mut self, rtt: &RoundTrip, now: Time) {
        if now - self.cut_at > rtt.smoothed() {
            self.cut(rtt, now);
            self.brisk = false;
        }
    }

    /// Notes that the whole path has been silent for a timeout.
    pub(super) fn silenced(&mut self, now: Time) {
        if !self.is_starting() {
            (self.threshold, self.cubic) = (self.window * BETA, None);
        }
        (self.window, self.cut_at) = (MIN_WINDOW, now);
    }

    /// Seeks the capacity of what has become another path.
    pub(super) fn start_again(&mut self) {
        *self = Self { window: self.window, cut_at: self.cut_at, ..Self::default() };
    }

    /// Gives back what doubling added while the news of the queue was on its way. A flow that starts
    /// next would find the buffer full, lose its first packets, and take many seconds to get its share.
    fn land(&mut self, rtt: &RoundTrip, now: Time) {
        let part = (rtt.unqueued() * LANDING).max(HARDEST_LANDING);
        if part < 1.0 {
            (self.window, self.cubic, self.cut_at) = (self.window * part, None, now);
        }
        self.ascent = Ascent::Landed;
    }

    /// Whether more of the window stands in queues than is of any use. Once a buffer has been seen
    /// to overflow there may be a rival, who gets a share in proportion to its own queue.
    fn is_bloated(&self, rtt: &RoundTrip) -> bool {
        if self.window <= MAX_QUEUED {
            return false;
        }
        let queued = self.window * rtt.queue().div_duration_f64(rtt.standing());
        let contested = !(self.is_starting() || self.brisk);
        queued > MAX_QUEUED.max((self.window - queued) * if contested { 1.0 } else { 0.25 })
    }

    /// Gives way by as much as drains the queue.
    fn cut(&mut self, rtt: &RoundTrip, now: Time) {
        let unqueued = rtt.least().div_duration_f64(rtt.standing().max(Duration::from_nanos(1)));
        let beta = unqueued.clamp(BETA, MILD_BETA);
        // A window that was doubling has run on for the round trip that the news took.
        let overshoot = if self.is_starting() && !is_filling(rtt) { 1.5 } else { 1.0 };
        let full = self.window / overshoot;
        // A peak below the last one means that another flow is growing, and needs room.
        let yields = self.cubic.as_ref().is_some_and(|cubic| full < cubic.peak());
        let peak = if yields { full * (1.0 + beta) / 2.0 } else { full };
        self.window = (full * beta).max(MIN_WINDOW);
        (self.threshold, self.cut_at) = (0.0, now);
        self.cubic = Some(Cubic::new(self.window, peak, beta));
    }
}

/// Whether a queue stands on the path that is too long to be noise.
pub(super) fn is_full(rtt: &RoundTrip) -> bool {
    rtt.queue() > (rtt.least() / 16).max(Duration::from_micros(500))
}

/// Whether a queue has formed that is long enough to pause doubling for, by the measure of HyStart++ (RFC 9406).
fn is_filling(rtt: &RoundTrip) -> bool {
    rtt.latest_queue().max(rtt.queue())
        > (rtt.least() / 8).clamp(Duration::from_millis(4), Duration::from_millis(16))
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);
    const PACKET: Loss = Loss::Bytes(1152);

    /// A path of 20 ms, and a controller whose window has grown to a megabyte on it.
    struct Bench {
        controller: Controller,
        rtt: RoundTrip,
        now: Time,
    }

    impl Bench {
        fn new() -> Self {
            let (controller, rtt) = Default::default();
            let mut bench = Self { controller, rtt, now: Time(1 << 40) };
            (0..4).for_each(|_| bench.round(20 * MS));
            assert_eq!(bench.controller.window(), 1 << 20);
            bench
        }

        fn round(&mut self, round_trip: Duration) {
            let (sent, window) = (self.now, self.controller.window());
            self.now = sent + round_trip + Duration::from_micros(1);
            self.rtt.measured(sent, self.now);
            self.controller.delivered(window);
            self.controller.grow(window, sent, &self.rtt, self.now);
        }

        /// What is left of the window after a loss.
        fn lose(&mut self, loss: Loss) -> f64 {
            let (before, sent) = (self.controller.window, self.now);
            self.now = sent + MS;
            self.controller.lost(loss, sent, &self.rtt, self.now);
            self.controller.window / before
        }
    }

    #[test]
    fn scattered_losses_on_an_empty_path_cost_nothing() {
        let mut bench = Bench::new();
        assert!((0..100).all(|_| bench.lose(PACKET) == 1.0));
        assert!(bench.controller.is_starting());
    }

    #[test]
    fn heavy_loss_cuts_the_window_even_with_no_queue() {
        assert!(Bench::new().lose(Loss::Bytes(300_000)) < BETA);
    }

    #[test]
    fn a_go_back_n_peer_is_forgiven_one_loss_but_not_two() {
        let mut bench = Bench::new();
        assert!(bench.lose(Loss::Unknown) == 1.0 && bench.lose(Loss::Unknown) < 1.0);
    }

    #[test]
    fn one_loss_behind_a_standing_queue_cuts_the_window_once_for_its_round_trip() {
        let mut bench = Bench::new();
        (0..3).for_each(|_| bench.round(60 * MS));
        let sent = bench.now;
        assert!((bench.lose(PACKET) - BETA).abs() < 1e-9);
        let window = bench.controller.window();
        bench.controller.lost(PACKET, sent, &bench.rtt, bench.now + MS);
        assert_eq!(bench.controller.window(), window);
    }

    #[test]
    fn a_bottomless_buffer_is_not_filled() {
        const BYTES_PER_SECOND: f64 = 1e9;
        let mut bench = Bench::new();
        let mut round = || {
            let takes = Duration::from_secs_f64(bench.controller.window / BYTES_PER_SECOND);
            bench.round(takes.max(20 * MS));
            takes
        };
        assert!(
            (0..500).map(|_| round()).skip(50).all(|takes| (15 * MS..30 * MS).contains(&takes))
        );
    }

    #[test]
    fn after_a_silence_the_window_doubles_back_to_most_of_what_it_was() {
        let mut bench = Bench::new();
        bench.controller.marked(&bench.rtt, bench.now);
        let before = bench.controller.window;
        bench.controller.silenced(bench.now);
        assert_eq!(bench.controller.window, MIN_WINDOW);
        (0..8).for_each(|_| bench.round(20 * MS));
        assert!((BETA..0.75).contains(&(bench.controller.window / before)));
    }
}
