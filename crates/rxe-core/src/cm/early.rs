//! Requests that seem to have come just ahead of their listener.
//!
//! Programs tell a peer to connect and only then listen: qperf once it has bound the port, and
//! perftest over a first connection. So a request for a bound port, or from a peer that is
//! connected already, waits for a moment. Any other is refused at once.

use std::time::Duration;

use super::Manager;
use super::manager::Arrival;
use crate::{Qpn, Time};

const GRACE: Duration = Duration::from_secs(2);
/// Beyond this many, a request is refused at once.
const CAPACITY: usize = 256;

impl Manager {
    /// Keeps a request that found no listener, if one is likely to come. Returns whether it did.
    pub(super) fn keep_early(&mut self, arrival: &Arrival, service: u64) -> bool {
        // Nothing can listen on port 0, and `rxe doctor` counts on a prompt refusal.
        if service as u16 == 0 {
            return false;
        }
        let peer = arrival.route.destination;
        let mut connections =
            self.shared.by_peer_qp.range((peer, Qpn::new(0))..=(peer, Qpn::MULTICAST));
        if self.early.iter().any(|kept| kept.origin() == arrival.origin()) {
            return true;
        }
        let likely = self.ports.is_claimed(service) || connections.next().is_some();
        let keep = likely && self.early.len() < CAPACITY;
        self.early.extend(keep.then(|| arrival.clone()));
        keep
    }

    /// Offers the waiting requests to a new listener.
    pub(super) fn retry_early(&mut self) {
        for arrival in std::mem::take(&mut self.early) {
            self.on_request(&arrival, true);
        }
    }

    pub(super) fn early_deadline(&self) -> Option<Time> {
        self.early.front().map(|arrival| arrival.now + GRACE)
    }

    pub(super) fn expire_early(&mut self, now: Time) {
        while self.early_deadline().is_some_and(|deadline| deadline <= now)
            && let Some(arrival) = self.early.pop_front()
        {
            self.on_request(&arrival, false);
        }
    }
}
