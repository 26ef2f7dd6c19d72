//! Shows a shard's busiest paths on its statistics page, now and then.

use std::cmp::Reverse;
use std::time::Duration;

use rxe_control::stats::{MAX_SHOWN_PATHS, PathRecord, StatsWriter};
use rxe_core::Time;
use rxe_core::path::PathReport;

/// The least time between two showings.
const INTERVAL: Duration = Duration::from_millis(250);
/// A path whose peer has been silent for this long has no rate.
const SILENCE: Duration = Duration::from_millis(500);

pub(super) struct Showcase {
    /// Whether the page may be out of date.
    stale: bool,
    /// The time of the latest pass, and the earliest for the next showing.
    now: Time,
    next: Time,
    busiest: Vec<PathReport>,
}

impl Showcase {
    pub(super) fn new() -> Self {
        let busiest = Vec::with_capacity(MAX_SHOWN_PATHS + 1);
        Self { stale: false, now: Time::default(), next: Time::default(), busiest }
    }

    /// Notes a pass, or a change to the shard, that may have `changed` its paths.
    #[inline]
    pub(super) fn note(&mut self, changed: bool, now: Time) {
        self.stale |= changed;
        self.now = now;
    }

    #[inline]
    pub(super) fn deadline(&self) -> Time {
        if self.stale { self.next } else { Time::NEVER }
    }

    #[inline]
    pub(super) fn is_due(&self) -> bool {
        self.deadline() <= self.now
    }

    #[cold]
    pub(super) fn show(&mut self, paths: impl Iterator<Item = PathReport>, page: &StatsWriter) {
        self.busiest.clear();
        for path in paths {
            let rate = if self.now - path.heard_at < SILENCE { path.rate } else { 0 };
            let path = PathReport { rate, ..path };
            // The standard library's sorts would take 3 KiB of the caller's stack.
            self.busiest.insert(self.busiest.partition_point(|it| rank(it) <= rank(&path)), path);
            self.busiest.truncate(MAX_SHOWN_PATHS);
        }
        page.show_paths(self.busiest.iter().copied().map(PathRecord::from));
        // A rate has yet to fall to nothing.
        self.stale = self.busiest.first().is_some_and(|path| path.rate > 0);
        self.next = self.now + INTERVAL;
    }
}

fn rank(path: &PathReport) -> Reverse<(u64, Time)> {
    Reverse((path.rate, path.heard_at))
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;

    use rxe_control::stats::StatsReader;
    use rxe_core::{Gid, Slot};

    use super::*;

    #[test]
    fn the_busiest_of_many_paths_are_shown_until_their_rates_have_lapsed() {
        let reader = StatsReader::create(true).unwrap();
        let page = StatsWriter::map(reader.as_fd()).unwrap();
        let paths = (0..1000).map(|number| PathReport {
            peer: Gid::default(),
            slot: Slot(1),
            shared_memory: false,
            queue_pairs: 1,
            round_trip: Duration::ZERO,
            window: 0,
            rate: number * 7 % 1000,
            losses: 0,
            heard_at: Time(0),
        });
        let mut showcase = Showcase::new();
        showcase.show(paths.clone(), &page);
        assert!(reader.paths().iter().map(|path| path.rate).eq((936..1000).rev()));
        assert!(!showcase.is_due());

        showcase.note(false, Time(0) + SILENCE);
        assert!(showcase.is_due());
        showcase.show(paths, &page);
        assert!(reader.paths().iter().all(|path| path.rate == 0));
        assert_eq!(showcase.deadline(), Time::NEVER);
    }
}
