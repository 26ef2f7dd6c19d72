//! Striking the completions of one queue pair or XRC queue from a queue that is in use.
//!
//! Nothing moves, so no poll and no push waits. A struck entry stays in its cell until a reader
//! passes over it, and meanwhile does not count against the queue's capacity.

use super::growable::Growable;
use super::packed::Packed;
use crate::sync::AtomicU64;
use crate::{Qpn, Slot, Srqn};

/// Where each [key's](Doomed::key) entries were when a long queue was last read through. Without
/// it, destroying the queue pairs of a queue that nobody polls would take quadratic time.
#[derive(Default)]
pub(super) struct Census {
    /// A key, a ring's number and a position, in order.
    places: Vec<(u32, u32, u64)>,
    /// For each ring, the first position that is not listed.
    ends: Vec<u64>,
}

/// Which entries to strike. Their queue pairs must add none meanwhile.
#[derive(Clone, Copy)]
pub(super) enum Doomed {
    /// A queue pair's, or only those of its sends.
    Qp { qpn: Qpn, receives: bool },
    /// Those of an XRC queue's receives that the queue pairs of one shard took.
    Xrc { number: Srqn, shard: Slot },
}

impl Doomed {
    /// Queue pairs and XRC queues both have numbers of 24 bits.
    const XRC: u32 = 1 << 24;

    fn key(self) -> u32 {
        match self {
            Self::Qp { qpn, .. } => qpn.get(),
            Self::Xrc { number, .. } => Self::XRC | number.0,
        }
    }

    fn covers(self, owner: Qpn, cell: &[AtomicU64]) -> bool {
        match self {
            Self::Qp { qpn, receives } => owner == qpn && (receives || !Packed::is_receive(cell)),
            Self::Xrc { number, shard } => {
                owner.slot() == shard && Packed::xrc_queue(cell) == Some(number)
            }
        }
    }
}

pub(super) fn purge(queue: &Growable, census: &mut Option<Box<Census>>, doomed: Doomed) {
    let strike = |cell: &[AtomicU64]| {
        if let Some(owner) = Packed::owner(cell).filter(|&owner| doomed.covers(owner, cell)) {
            queue.excuse(|| Packed::strike(cell, owner));
        }
    };
    let none = Census::default();
    let Census { places, ends } = census.as_deref().unwrap_or(&none);
    let listed = &places[places.partition_point(|place| place.0 < doomed.key())..];
    for &(_, ring, position) in listed.iter().take_while(|place| place.0 == doomed.key()) {
        let cell = queue.rings().nth(ring as usize).and_then(|ring| ring.waiting(position));
        cell.inspect(|cell| strike(cell.list));
    }
    let mut unlisted = 0;
    for (number, ring) in queue.rings().enumerate() {
        for (_, cell) in ring.entries(ends.get(number).copied().unwrap_or(0)) {
            strike(cell.list);
            unlisted += 1;
        }
    }
    pass_struck(queue);
    queue.make_up_for_excused();

    // This many balance the cost of reading them at each purge against that of a new census.
    if unlisted > 256 + 16 * queue.len().isqrt() {
        *census = Census::take(queue);
    } else if queue.is_empty() {
        *census = None;
    }
}

/// Removes the struck entries that have nothing before them.
pub(super) fn pass_struck(queue: &Growable) {
    while let Some(Ok(())) = queue.pop_if(|cell| Packed::owner(cell).map_or(Ok(()), Err)) {
        queue.forget_excused();
    }
}

impl Census {
    /// Gives nothing if there is no memory for it, which costs only time.
    fn take(queue: &Growable) -> Option<Box<Self>> {
        let mut census = Self::default();
        for (number, ring) in queue.rings().enumerate() {
            let mut end = 0;
            for (position, cell) in ring.entries(0) {
                census.places.try_reserve(2).ok()?;
                let xrc = Packed::xrc_queue(cell.list).map(|number| Doomed::XRC | number.0);
                let keys = Packed::owner(cell.list).map(Qpn::get).into_iter().chain(xrc);
                census.places.extend(keys.map(|key| (key, number as u32, position)));
                end = position + 1;
            }
            census.ends.push(end);
        }
        census.places.sort_unstable();
        Some(Box::new(census))
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use std::collections::VecDeque;
    use std::sync::Arc;

    use crate::completion::{Completion, CompletionKind, Status};
    use crate::queue::CompletionQueue;
    use crate::{Qpn, Slot, Srqn, Time};

    #[test]
    fn an_xrc_queue_takes_along_only_its_own_receives_on_the_shard_that_is_held() {
        let cq = CompletionQueue::new(6000, Arc::new(|_| ())).unwrap();
        for id in 0..6000 {
            let qpn = Qpn::from_parts(Slot(1 + id as u16 % 2), 7);
            let done = Completion::new(id, Status::Success, CompletionKind::Receive, qpn, Time(0));
            cq.push_from([None, Some(Srqn(8)), Some(Srqn(9))][id as usize % 3], done, false)
                .unwrap();
        }
        // The first purge takes a census, and the second uses it.
        cq.purge_xrc(Srqn(8), Slot(1));
        cq.purge_xrc(Srqn(9), Slot(2));
        let left = std::iter::from_fn(|| cq.poll().unwrap()).map(|done| done.id);
        assert!(left.eq((0..6000).filter(|id| id % 6 < 4)));
    }

    #[test]
    fn a_queue_that_is_purged_at_random_keeps_the_rest_in_order_and_its_exact_capacity() {
        for (seed, mut capacity) in [1, 2, 7, 64, 3000].into_iter().enumerate() {
            let mut rng = fastrand::Rng::with_seed(seed as u64);
            let cq = CompletionQueue::new(capacity, Arc::new(|_| ())).unwrap();
            let (mut model, mut ids) = (VecDeque::new(), 0..);
            let mut fill = |rng: &mut fastrand::Rng, model: &mut VecDeque<_>, level| {
                for id in ids.by_ref().take((level as usize).saturating_sub(model.len())) {
                    let kind =
                        if rng.bool() { CompletionKind::Send } else { CompletionKind::Receive };
                    let qpn = Qpn::new(rng.u32(..8));
                    model.push_back(Completion::new(id, Status::Success, kind, qpn, Time(0)));
                    cq.push(model[model.len() - 1], false).unwrap();
                }
            };
            for _ in 0..400 {
                match rng.u8(..16) {
                    0 => {
                        capacity = rng.u32(model.len().max(1) as u32..=capacity + 9);
                        cq.resize(capacity).unwrap();
                    }
                    1..6 => fill(&mut rng, &mut model, capacity),
                    6..9 => (0..rng.u32(..=capacity / 2 + 1))
                        .for_each(|_| assert_eq!(cq.poll(), Ok(model.pop_front()))),
                    _ => {
                        let (qpn, receives) = (Qpn::new(rng.u32(..8)), rng.bool());
                        cq.purge(qpn, receives);
                        model.retain(|done| done.qpn != qpn || !receives && done.kind.is_receive());
                        assert_eq!(cq.is_empty(), model.is_empty());
                    }
                }
            }
            fill(&mut rng, &mut model, capacity);
            assert!(cq.push(model[0], false).is_err());
        }
    }
}
