//! The completion queues that an XRC domain's queue pairs may have reported to.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use rxe_core::Qpn;
use rxe_core::queue::CompletionQueue;

use crate::lock;

/// Each by its address, with the number of shared receive queues that complete there.
#[derive(Default)]
pub(super) struct Outlets(Mutex<HashMap<usize, (Arc<CompletionQueue>, usize)>>);

impl Outlets {
    pub(super) fn add(&self, cq: &Arc<CompletionQueue>) {
        lock(&self.0).entry(Arc::as_ptr(cq).addr()).or_insert_with(|| (Arc::clone(cq), 0)).1 += 1;
    }

    pub(super) fn remove(&self, cq: &Arc<CompletionQueue>) {
        let (mut all, key) = (lock(&self.0), Arc::as_ptr(cq).addr());
        match all.get_mut(&key) {
            Some((_, users @ 2..)) => *users -= 1,
            _ => _ = all.remove(&key),
        }
    }

    /// Removes a queue pair's completions from all of them.
    pub(super) fn purge(&self, qpn: Qpn) {
        lock(&self.0).values().for_each(|(cq, _)| cq.purge(qpn, true));
    }
}
