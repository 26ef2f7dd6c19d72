//! Requests that have found their listener's backlog full.
//!
//! Linux drops them, so a burst of connections gets in one backlog at a time, at the pace of its
//! repeats. Here they wait in order, and cost neither an ID nor an event until there is room.

use std::time::Duration;

use super::manager::{Arrival, Listener};
use super::{Id, Manager};
use crate::Time;
use crate::counters::Counter;

/// A peer that still wants its connection after this long is repeating its request.
const PATIENCE: Duration = Duration::from_secs(10);
/// Beyond this many on one host, a request is dropped.
pub(super) const CAPACITY: usize = 2048;

impl Manager {
    pub(super) fn keep_surplus(&mut self, listener: Id, arrival: &Arrival) {
        if self.surplus.iter().any(|(_, kept)| kept.origin() == arrival.origin()) {
            self.shared.count(arrival.device, Counter::CmDuplicates);
        } else if self.surplus.len() < CAPACITY {
            self.surplus.push_back((listener, arrival.clone()));
        } else {
            self.shared.count(arrival.device, Counter::CmBacklogFull);
        }
    }

    /// Lets in as many as a listener has room for, or refuses them all if it has gone.
    pub(super) fn admit_surplus(&mut self, listener: Id) {
        let has_room = |it: &Listener| it.queued < it.backlog;
        while self.listeners.get(&listener).is_none_or(has_room)
            && let Some(place) = self.surplus.iter().position(|(at, _)| *at == listener)
            && let Some((_, arrival)) = self.surplus.remove(place)
        {
            self.on_request(&arrival, false);
        }
    }

    pub(super) fn surplus_deadline(&self) -> Option<Time> {
        self.surplus.front().map(|(_, arrival)| arrival.now + PATIENCE)
    }

    pub(super) fn expire_surplus(&mut self, now: Time) {
        while self.surplus_deadline().is_some_and(|deadline| deadline <= now)
            && let Some((_, arrival)) = self.surplus.pop_front()
        {
            self.shared.count(arrival.device, Counter::CmBacklogFull);
        }
    }
}
