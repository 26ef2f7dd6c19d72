//! A bounded set of sockets, one for each recent flow.
//!
//! Flows do not share a socket, for two reasons. Packets that wait for a neighbour's address stay
//! charged to their socket, so a dead neighbour would stall the others. And a receiver coalesces
//! packets from one source port, then steers the whole batch by its first.

use std::io;
use std::ops::{Index, IndexMut};

use rustc_hash::FxHashMap;
use rxe_core::link::Flow;

use super::lane::{Lane, Ledger};
use super::socket::FlowSocket;
use crate::Settings;

/// Leaves most of the usual 1,024 descriptors to the application.
pub(super) const MAX_SOCKETS: usize = 128;

#[derive(Default)]
pub(super) struct Pool {
    lanes: Vec<Lane>,
    places: FxHashMap<Flow, usize>,
    latest: usize,
    clock: u64,
}

impl Pool {
    /// The place of `flow`, which holds until the next [`Pool::open`].
    #[inline]
    pub fn find(&mut self, flow: &Flow) -> Option<usize> {
        if self.lanes.get(self.latest).is_some_and(|lane| lane.flow == *flow) {
            return Some(self.latest);
        }
        self.places.get(flow).copied().map(|place| self.touch(place))
    }

    /// Adds `flow`, if need be at the cost of the one that was idle longest.
    pub fn open(
        &mut self,
        flow: &Flow,
        settings: &Settings,
        ledger: &mut Ledger,
    ) -> io::Result<usize> {
        let socket = loop {
            match FlowSocket::open(&flow.route, settings) {
                Err(error) if is_exhaustion(&error) && !self.lanes.is_empty() => self.evict(ledger),
                outcome => break outcome?,
            }
        };
        if self.lanes.len() == MAX_SOCKETS {
            self.evict(ledger);
        }
        self.places.insert(*flow, self.lanes.len());
        self.lanes.push(Lane::new(*flow, socket));
        Ok(self.touch(self.lanes.len() - 1))
    }

    pub fn lanes(&mut self) -> &mut [Lane] {
        &mut self.lanes
    }

    fn touch(&mut self, place: usize) -> usize {
        self.clock += 1;
        self.lanes[place].last_used = self.clock;
        self.latest = place;
        place
    }

    fn evict(&mut self, ledger: &mut Ledger) {
        let worth = |&place: &usize| (self[place].has_backlog(), self[place].last_used);
        let Some(place) = (0..self.lanes.len()).min_by_key(worth) else { return };
        let mut evicted = self.lanes.swap_remove(place);
        evicted.abandon(ledger);
        self.places.remove(&evicted.flow);
        if let Some(moved) = self.lanes.get(place) {
            self.places.insert(moved.flow, place);
        }
    }
}

impl Index<usize> for Pool {
    type Output = Lane;

    #[inline]
    fn index(&self, place: usize) -> &Lane {
        &self.lanes[place]
    }
}

impl IndexMut<usize> for Pool {
    #[inline]
    fn index_mut(&mut self, place: usize) -> &mut Lane {
        &mut self.lanes[place]
    }
}

fn is_exhaustion(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}
