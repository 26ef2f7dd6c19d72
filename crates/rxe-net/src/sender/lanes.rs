//! The lanes of the flows that have been used lately.

use std::ops::{Index, IndexMut};

use rustc_hash::FxHashMap;
use rxe_core::link::Flow;

use super::lane::Lane;

/// Bounds their memory to some 30 MiB. Beyond it, a packet may cost a look at the routing table.
const MAX_LANES: usize = 1 << 16;

/// A lane keeps its place until it is removed.
#[derive(Default)]
pub(super) struct Lanes {
    lanes: Vec<Option<Lane>>,
    places: FxHashMap<Flow, usize>,
    vacant: Vec<usize>,
    latest: usize,
}

impl Lanes {
    #[inline]
    pub fn find(&mut self, flow: &Flow) -> Option<usize> {
        if !matches!(self.lanes.get(self.latest), Some(Some(lane)) if lane.flow == *flow) {
            self.latest = *self.places.get(flow)?;
        }
        Some(self.latest)
    }

    pub fn is_full(&self) -> bool {
        self.places.len() >= MAX_LANES
    }

    pub fn insert(&mut self, flow: Flow, lane: impl FnOnce() -> Lane) -> usize {
        let place = self.vacant.pop().unwrap_or_else(|| {
            self.lanes.resize_with(self.lanes.len() + 1, || None);
            self.lanes.len() - 1
        });
        self.places.insert(flow, place);
        self.fill(place, lane);
        self.latest = place;
        place
    }

    /// Not inlined, so that the lane is off the stack while the tables grow.
    #[inline(never)]
    fn fill(&mut self, place: usize, lane: impl FnOnce() -> Lane) {
        self.lanes[place] = Some(lane());
    }

    pub fn remove(&mut self, place: usize) {
        if let Some(lane) = self.lanes[place].take() {
            self.places.remove(&lane.flow);
            self.vacant.push(place);
        }
        if self.places.is_empty() {
            *self = Self::default();
        }
    }

    /// Every place is below this.
    pub fn end(&self) -> usize {
        self.lanes.len()
    }

    pub fn get_mut(&mut self, place: usize) -> Option<&mut Lane> {
        self.lanes.get_mut(place)?.as_mut()
    }
}

impl Index<usize> for Lanes {
    type Output = Lane;

    #[inline]
    fn index(&self, place: usize) -> &Lane {
        self.lanes[place].as_ref().expect("a lane that is referred to is not removed")
    }
}

impl IndexMut<usize> for Lanes {
    #[inline]
    fn index_mut(&mut self, place: usize) -> &mut Lane {
        self.lanes[place].as_mut().expect("a lane that is referred to is not removed")
    }
}
