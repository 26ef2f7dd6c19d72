//! The clock that the engine runs by.

use nix::time::ClockId;
use rxe_core::Time;

/// The time on `CLOCK_MONOTONIC`, which is the clock of completion timestamps.
#[inline]
pub fn now() -> Time {
    let time = ClockId::CLOCK_MONOTONIC.now();
    Time(time.map_or(0, |time| time.tv_sec() as u64 * 1_000_000_000 + time.tv_nsec() as u64))
}
