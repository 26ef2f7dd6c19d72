//! The rules, stepped through virtual time.

mod courtesy;
mod placement;
mod presence;
mod spinner;
mod steward;
mod thrift;
mod vigil;

use std::time::Duration;

use crate::Time;

/// That many microseconds into a test, which begins long after the clock's origin.
fn at(microseconds: u64) -> Time {
    Time(1 << 40) + us(microseconds)
}

fn us(microseconds: u64) -> Duration {
    Duration::from_micros(microseconds)
}
