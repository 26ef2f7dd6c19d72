//! IDs that wait to hear whether their peer, or the router to it, is on the link.

use std::collections::HashMap;
use std::time::Duration;

use rxe_core::Time;
use rxe_core::cm::Id;
use rxe_net::NextHop;

/// A host that is there gets this long to answer, however short the caller's timeout.
const MIN_TIMEOUT: Duration = Duration::from_millis(20);
const MIN_WAIT: Duration = Duration::from_millis(1);
const MAX_WAIT: Duration = Duration::from_millis(100);
/// Beyond this many peers at once, one is taken to be there.
const MAX_SEARCHES: usize = 1024;

#[derive(Debug, Default)]
pub(super) struct Searches {
    under_way: HashMap<NextHop, Search>,
    /// Each ID whose search is over, and whether its peer was found.
    ended: Vec<(Id, NextHop, bool)>,
}

#[derive(Debug)]
struct Search {
    began: Time,
    due: Time,
    /// Each with its deadline.
    waiters: HashMap<Id, Time>,
}

impl Searches {
    pub fn begin(&mut self, now: Time, id: Id, hop: NextHop, timeout: Duration) {
        self.cancel(id);
        if self.under_way.len() >= MAX_SEARCHES && !self.under_way.contains_key(&hop) {
            return self.ended.push((id, hop, true));
        }
        let new = Search { began: now, due: now, waiters: HashMap::new() };
        let search = self.under_way.entry(hop).or_insert(new);
        search.due = search.due.min(now + MIN_WAIT);
        search.waiters.insert(id, now + timeout.max(MIN_TIMEOUT));
    }

    pub fn cancel(&mut self, id: Id) {
        self.under_way.retain(|_, Search { waiters, .. }| {
            waiters.remove(&id);
            !waiters.is_empty()
        });
    }

    pub fn deadline(&self) -> Option<Time> {
        self.under_way.values().map(|search| search.due).min()
    }

    /// Asks the kernel about the searches that are due, and returns those that have ended.
    pub fn advance(&mut self, now: Time) -> Vec<(Id, NextHop, bool)> {
        for (&hop, search) in self.under_way.iter_mut().filter(|(_, search)| search.due <= now) {
            let found = !hop.is_sought();
            let over = search.waiters.extract_if(|_, deadline| found || *deadline <= now);
            self.ended.extend(over.map(|(id, _)| (id, hop, found)));
            let next = now + ((now - search.began) / 4).clamp(MIN_WAIT, MAX_WAIT);
            search.due = search.waiters.values().copied().fold(next, Time::min);
        }
        self.under_way.retain(|_, search| !search.waiters.is_empty());
        std::mem::take(&mut self.ended)
    }
}
