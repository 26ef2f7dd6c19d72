//! The parts of a region that the program has given back to the system.
//!
//! An adapter would go on using the old pages there. The engine knows only addresses, which may by
//! now be something else's, so it keeps out. The rest of the region goes on working.

use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

const MAX_HOLES: usize = 4;

/// A few ranges of addresses. One too many is joined to the nearest, with what lies between.
///
/// They grow inside the program's allocator, so they have a fixed size. One thread adds at a time,
/// and then waits for the shards, so that no ordering is needed here.
#[derive(Default)]
pub(super) struct Holes([Hole; MAX_HOLES]);

/// It is unused while `end` is 0.
#[derive(Default)]
struct Hole {
    start: AtomicUsize,
    end: AtomicUsize,
}

impl Hole {
    fn get(&self) -> Range<usize> {
        self.start.load(Relaxed)..self.end.load(Relaxed)
    }
}

impl Holes {
    /// Adds a range that is not empty, and says whether any of it is new.
    pub(super) fn add(&self, new: Range<usize>) -> bool {
        let gap = |old: Range<usize>| old.start.max(new.start).saturating_sub(old.end.min(new.end));
        // Best is one that touches it, and next one that is unused.
        let rank = |hole: &&Hole| match hole.get() {
            old if old.start <= new.start && new.end <= old.end => (0, 0),
            old if old.end == 0 => (2, 0),
            old if gap(old.clone()) == 0 => (1, 0),
            old => (3, gap(old)),
        };
        let hole = self.0.iter().min_by_key(rank).unwrap_or(&self.0[0]);
        let old = hole.get();
        hole.start.store(if old.end == 0 { new.start } else { old.start.min(new.start) }, Relaxed);
        hole.end.store(old.end.max(new.end), Relaxed);
        hole.get() != old
    }

    #[inline(always)]
    pub(super) fn any(&self) -> bool {
        self.0[0].end.load(Relaxed) != 0
    }

    #[cold]
    pub(super) fn overlap(&self, range: Range<usize>) -> bool {
        self.0
            .iter()
            .map(Hole::get)
            .any(|hole| hole.start.max(range.start) < hole.end.min(range.end))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_fifth_hole_takes_memory_that_is_still_there() {
        let holes = Holes::default();
        assert!(!holes.any());
        for start in [100, 110, 200, 300, 400] {
            assert!(holes.add(start..start + 10) && holes.any());
        }
        assert!(!holes.add(105..115));
        assert!(holes.overlap(119..120) && holes.overlap(0..101) && holes.overlap(409..500));
        assert!(![0..100, 120..200, 210..300, 310..400].into_iter().any(|r| holes.overlap(r)));

        assert!(holes.add(330..340));
        assert!(holes.overlap(315..316) && holes.overlap(339..340) && !holes.overlap(340..400));
    }
}
