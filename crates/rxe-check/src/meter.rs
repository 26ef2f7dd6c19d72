//! The count of a run's traffic.

use rxe_core::counters::Counters;

use crate::checker;
use crate::run::METERED;

/// Adds one shard's traffic to the board.
#[derive(Default)]
pub struct Meter([u64; METERED.len()]);

impl Meter {
    /// Adds what is new, if the process is in a run.
    #[inline]
    pub fn read(&mut self, counters: &Counters) {
        let Some(checker) = checker() else { return };
        for (place, (counter, last)) in METERED.into_iter().zip(&mut self.0).enumerate() {
            let now = counters.get(counter);
            if now != *last {
                let more = now.wrapping_sub(std::mem::replace(last, now));
                checker.board().count_traffic(place, more);
            }
        }
    }
}
