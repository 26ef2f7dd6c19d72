//! One line on stderr that says why a call was refused or a queue pair failed.
//!
//! Nothing here takes a lock, so a forked child can still say why its calls fail.

use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::SystemTime;

const WINDOW_SECONDS: u64 = 10;
const LINES_PER_WINDOW: u64 = 10;

/// Prints `rxe: TEXT`, unless `RXE_QUIET` is set or the rate limit holds it back.
pub fn explain(text: fmt::Arguments<'_>) {
    static LIMIT: RateLimit = RateLimit::new();
    if is_quiet() {
        return;
    }
    let line = format!("rxe: {text}\n");
    let seconds = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    if LIMIT.admits(&line, seconds) {
        rxe_guest::stderr::say(&line);
    }
}

/// Not inlined, because it takes much of the stack.
#[inline(never)]
fn is_quiet() -> bool {
    std::env::var_os("RXE_QUIET").is_some_and(|value| !value.is_empty() && value != "0")
}

/// Admits a few lines in each window of time, and no line twice in a row.
struct RateLimit {
    window: AtomicU64,
    printed: AtomicU64,
    last_line: AtomicU64,
}

impl RateLimit {
    const fn new() -> Self {
        Self { window: AtomicU64::new(0), printed: AtomicU64::new(0), last_line: AtomicU64::new(0) }
    }

    #[inline(never)]
    fn admits(&self, line: &str, seconds: u64) -> bool {
        if seconds.abs_diff(self.window.load(Relaxed)) >= WINDOW_SECONDS {
            self.window.store(seconds, Relaxed);
            self.printed.store(0, Relaxed);
            self.last_line.store(0, Relaxed);
        }
        let mut hasher = DefaultHasher::new();
        line.hash(&mut hasher);
        let hash = hasher.finish();
        self.last_line.swap(hash, Relaxed) != hash
            && self.printed.fetch_add(1, Relaxed) < LINES_PER_WINDOW
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_prints_ten_lines_a_window() {
        let limit = RateLimit::new();
        let flood = |seconds| (0..1000).filter(|n| limit.admits(&n.to_string(), seconds)).count();
        assert_eq!([flood(100), flood(109), flood(110)], [10, 0, 10]);
    }

    #[test]
    fn a_repeated_line_leaves_room_for_the_next_reason() {
        let limit = RateLimit::new();
        assert_eq!((0..1000).filter(|_| limit.admits("same", 100)).count(), 1);
        assert!(limit.admits("other", 100));
    }
}
