//! One deadline for each queue pair that has one, earliest first.

use crate::{Qpn, Time};

/// A binary heap that knows where each queue pair is in it, so it never holds a stale entry.
///
/// A deadline that moves later, as one does with nearly every acknowledgement, is left where it
/// is: the queue pair is woken early, finds nothing due, and sets it again.
pub(crate) struct Timers {
    heap: Vec<(Time, u16)>,
    /// For each queue pair index, its place in the heap plus one, or 0.
    places: Vec<u16>,
}

impl Default for Timers {
    fn default() -> Self {
        Self { heap: Vec::new(), places: vec![0; 1 << Qpn::INDEX_BITS] }
    }
}

impl Timers {
    #[inline]
    pub(crate) fn earliest(&self) -> Time {
        self.heap.first().map_or(Time::NEVER, |&(time, _)| time)
    }

    /// Makes sure that `index` is woken no later than `time`.
    #[inline]
    pub(crate) fn wake_by(&mut self, index: u16, time: Time) {
        let place = match usize::from(self.places[usize::from(index)]).checked_sub(1) {
            Some(place) if self.heap[place].0 > time => place,
            None if time != Time::NEVER => {
                self.heap.push((time, index));
                self.heap.len() - 1
            }
            _ => return,
        };
        self.settle(place, (time, index));
    }

    /// Removes and returns a queue pair whose time has come.
    #[inline]
    pub(crate) fn pop_due(&mut self, now: Time) -> Option<u16> {
        let &(_, index) = self.heap.first().filter(|(time, _)| *time <= now)?;
        self.cancel(index);
        Some(index)
    }

    pub(crate) fn cancel(&mut self, index: u16) {
        let place = usize::from(std::mem::take(&mut self.places[usize::from(index)]));
        if place != 0
            && let Some(last) = self.heap.pop()
            && place <= self.heap.len()
        {
            self.settle(place - 1, last);
        }
    }

    /// Puts `entry` in the hole at `place`, or as far above or below it as its time demands.
    fn settle(&mut self, mut place: usize, entry: (Time, u16)) {
        while place > 0 && self.heap[(place - 1) / 2] > entry {
            self.put(place, self.heap[(place - 1) / 2]);
            place = (place - 1) / 2;
        }
        while let Some(child) = (2 * place + 1..self.heap.len().min(2 * place + 3))
            .min_by_key(|&child| self.heap[child])
            .filter(|&child| self.heap[child] < entry)
        {
            self.put(place, self.heap[child]);
            place = child;
        }
        self.put(place, entry);
    }

    fn put(&mut self, place: usize, entry: (Time, u16)) {
        self.heap[place] = entry;
        self.places[usize::from(entry.1)] = place as u16 + 1;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn timers_fire_in_order_at_the_earliest_time_asked_for() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut timers, mut model) = (Timers::default(), BTreeMap::<u16, Time>::new());
        for _ in 0..20_000 {
            let (index, time) = (random.u16(..40), Time(random.u64(..1000)));
            match random.u8(..4) {
                0 => {
                    timers.cancel(index);
                    model.remove(&index);
                }
                1 => {
                    let due = model.iter().map(|(&i, &t)| (t, i)).min().filter(|due| due.0 <= time);
                    assert_eq!(timers.pop_due(time), due.map(|due| due.1));
                    model.retain(|&index, _| due.is_none_or(|due| due.1 != index));
                }
                _ => {
                    timers.wake_by(index, time);
                    model.entry(index).and_modify(|old| *old = time.min(*old)).or_insert(time);
                }
            }
            assert_eq!(timers.earliest(), model.values().copied().min().unwrap_or(Time::NEVER));
        }
    }
}
