//! The regions, and what is in the buffers that lie in them.

use std::collections::VecDeque;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use rxe_core::memory::{Access, Denied, Fingerprint, KeyTable, Pd, Region};
use rxe_core::work::Sge;
use rxe_core::{Lkey, Rkey};

use super::Ledger;
use crate::trace::Trace;

/// How many deregistered keys are remembered.
const RETIRED: usize = 4096;

#[derive(Default)]
pub(super) struct Memory {
    /// A table for each domain, because two devices may draw the same key.
    tables: FxHashMap<Pd, KeyTable>,
    /// How many buffers of unpolled work lie in each region.
    uses: FxHashMap<Lkey, u64>,
    retired: VecDeque<(u32, Trace)>,
}

impl Memory {
    /// Whether the engine could use the buffers now.
    pub fn admit(&self, pd: Pd, sges: &[Sge], needed: Access) -> Result<(), Denied> {
        let verdict = match (self.tables.get(&pd), sges.iter().find(|sge| sge.length != 0)) {
            (Some(keys), _) => keys.check(pd, sges, needed),
            (None, first) => first.map_or(Ok(()), |sge| Err(Denied::UnknownKey(sge.lkey.0))),
        };
        let is_known = |key| self.tables.values().any(|keys| keys.region(Lkey(key)).is_ok());
        verdict.map_err(|why| match why {
            Denied::UnknownKey(key) if is_known(key) => Denied::WrongPd,
            why => why,
        })
    }

    /// The buffers are read as the engine reads them, so they may be unmapped.
    pub fn fingerprint(&self, pd: Pd, sges: &[Sge]) -> Result<Fingerprint, Denied> {
        self.tables.get(&pd).ok_or(Denied::WrongPd)?.fingerprint(pd, sges)
    }

    pub fn hold(&mut self, sges: &[Sge]) {
        sges.iter().for_each(|sge| *self.uses.entry(sge.lkey).or_default() += 1);
    }

    pub fn let_go(&mut self, sges: &[Sge]) {
        for sge in sges {
            self.uses.entry(sge.lkey).and_modify(|uses| *uses = uses.saturating_sub(1));
        }
    }

    /// The key and the place of its deregistration, if that is `why` access was denied.
    pub fn deregistration(&self, why: Denied) -> Option<(u32, Trace)> {
        self.retired.iter().rev().find(|&&(key, _)| why == Denied::UnknownKey(key)).copied()
    }

    /// Says whether unpolled work uses the region.
    fn retire(&mut self, pd: Pd, key: Lkey, trace: Trace) -> bool {
        let keys = self.tables.entry(pd).or_default();
        keys.remove(Rkey(key.0));
        if keys.count() == 0 {
            self.tables.remove(&pd);
        }
        if self.retired.len() == RETIRED {
            self.retired.pop_front();
        }
        self.retired.push_back((key.0, trace));
        self.uses.remove(&key).is_some_and(|uses| uses > 0)
    }
}

impl Ledger {
    /// Notes a new region.
    pub fn registered(&self, region: &Arc<Region>) {
        self.with(|books, _| {
            books.memory.tables.entry(region.grant().pd).or_default().insert_region(region.clone());
        });
    }

    /// Notes that a region has taken the place and the keys of another. Unless it has all of that
    /// one's memory, and its domain, this is a deregistration for the work that is under way.
    pub fn reregistered(&self, old: &Region, new: &Arc<Region>) {
        self.with(|books, findings| {
            let (had, has) = (old.addresses(), new.addresses());
            if had.start < has.start || has.end < had.end || old.grant().pd != new.grant().pd {
                let (key, trace) = (old.lkey(), Trace::here());
                books.queues().for_each(|queue| queue.deregistered(key, trace, findings));
            }
            books.memory.tables.entry(old.grant().pd).or_default().remove(old.rkey());
        });
        self.registered(new);
    }

    /// Hears that a region is about to go.
    pub fn deregistered(&self, region: &Region) {
        self.with(|books, findings| {
            let (key, trace) = (region.lkey(), Trace::here());
            if books.memory.retire(region.grant().pd, key, trace) {
                books.queues().for_each(|queue| queue.deregistered(key, trace, findings));
            }
        });
    }
}
