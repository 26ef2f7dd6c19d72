//! Completion timestamps in wall-clock time.
//!
//! The two clocks run at one rate, so what parts them changes only when the wall clock is set. It is
//! kept until then, since measuring it afresh would give each reading an error of its own.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

use rxe_core::Time;
use rxe_runtime::now;

/// In nanoseconds. A difference beyond this means that the wall clock has been set.
const TOLERANCE: u64 = 1_000_000;

static OFFSET: AtomicU64 = AtomicU64::new(0);

/// The nanoseconds since 1970 at `time`.
pub(super) fn at(time: Time) -> u64 {
    let (kept, (least, doubt)) = (OFFSET.load(Relaxed), measure());
    if kept.wrapping_sub(least).wrapping_add(TOLERANCE) > doubt + 2 * TOLERANCE {
        let best = (0..4).map(|_| measure()).min_by_key(|&(_, doubt)| doubt);
        _ = OFFSET.compare_exchange(kept, best.map_or(least, |(least, _)| least), Relaxed, Relaxed);
    }
    time.0.wrapping_add(OFFSET.load(Relaxed))
}

/// The least that the offset can be, and how much more it may be.
fn measure() -> (u64, u64) {
    let (before, wall, after) = (now(), SystemTime::UNIX_EPOCH.elapsed(), now());
    ((wall.unwrap_or_default().as_nanos() as u64).wrapping_sub(after.0), after.0 - before.0)
}
