//! CUBIC's growth of a window (RFC 9438), which shares a bottleneck evenly with most TCP flows.

use std::time::Duration;

/// What a TCP segment takes of a window.
const SEGMENT: f64 = 1600.0;
/// The curve's steepness in segments per second cubed, for a window that is cut to [`BETA`].
const C: f64 = 0.4;
pub(super) const BETA: f64 = 0.7;

/// The way back to the window at which the path was last full, and beyond. Sizes are in bytes and
/// times in seconds.
pub(super) struct Cubic {
    peak: f64,
    /// How long the window has been growing, less the time that it takes to reach the peak.
    age: f64,
    steepness: f64,
    /// The window that Reno would have, and what it adds in a round trip.
    reno: f64,
    reno_step: f64,
}

impl Cubic {
    /// Starts from `window`, after a cut to `beta` of what it was. A flow that gives way less must
    /// come back more slowly, to end up with the same share.
    pub(super) fn new(window: f64, peak: f64, beta: f64) -> Self {
        let steepness = C * SEGMENT * (1.0 - beta) / (1.0 - BETA);
        let age = -((peak - window).max(0.0) / steepness).cbrt();
        let reno_step = SEGMENT * 3.0 * (1.0 - beta) / (1.0 + beta);
        Self { peak: peak.max(window), age, steepness, reno: window, reno_step }
    }

    pub(super) fn peak(&self) -> f64 {
        self.peak
    }

    /// What to add to `window` for `delivered` bytes, `elapsed` after the last such call.
    pub(super) fn growth(
        &mut self,
        window: f64,
        delivered: f64,
        elapsed: Duration,
        round_trip: Duration,
    ) -> f64 {
        let rounds = (delivered / window).min(1.0);
        // Time in which the window was not in use has shown nothing.
        self.age += elapsed.min(round_trip).as_secs_f64();
        self.reno += self.reno_step * rounds;
        let target = self.peak + self.steepness * (self.age + round_trip.as_secs_f64()).powi(3);
        let cubic = (target - window).clamp(0.0, window / 2.0) * rounds;
        cubic.max(self.reno - window)
    }
}
