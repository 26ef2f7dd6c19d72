//! The packets that are known to be lost, and the repairs that are on their way.

use std::collections::VecDeque;
use std::ops::Range;

use crate::Time;

/// A packet's place in the order of sending: when it left, and among those of that moment, which it is.
pub(super) type Departure = (Time, u64);

#[derive(Clone, Copy, PartialEq, Eq)]
struct Repair {
    sent: Time,
    /// What each packet takes of the path's window.
    cost: u32,
}

#[derive(Clone)]
struct Hole {
    packets: Range<u64>,
    /// Without one, the hole is due.
    repair: Option<Repair>,
}

impl Hole {
    fn len(&self) -> u64 {
        self.packets.end - self.packets.start
    }

    fn charge(&self) -> u32 {
        self.repair.map_or(0, |repair| self.len() as u32 * repair.cost)
    }
}

/// Holes are in order, and never empty or overlapping.
#[derive(Default)]
pub(super) struct Holes {
    list: VecDeque<Hole>,
    due: u64,
    charge: u32,
}

impl Holes {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    /// What the repairs take of their path's window.
    #[inline]
    pub(super) fn charge(&self) -> u32 {
        self.charge
    }

    /// The holes that no repair is on its way for.
    #[inline]
    pub(super) fn due(&self) -> impl Iterator<Item = Range<u64>> {
        let list = self.list.iter().take(if self.due > 0 { usize::MAX } else { 0 });
        list.filter(|hole| hole.repair.is_none()).map(|hole| hole.packets.clone())
    }

    #[inline]
    pub(super) fn is_due(&self, seq: u64) -> bool {
        self.due > 0 && self.around(seq).is_some_and(|hole| hole.repair.is_none())
    }

    /// When packet `seq` was sent again, if it is in a hole and has been.
    pub(super) fn repaired_at(&self, seq: u64) -> Option<Time> {
        Some(self.around(seq)?.repair?.sent)
    }

    /// Where the hole ends that `seq` is in.
    pub(super) fn end_of(&self, seq: u64) -> Option<u64> {
        self.around(seq).map(|hole| hole.packets.end)
    }

    /// Where the last hole before `limit` ends, or `limit` if it goes on.
    pub(super) fn end_before(&self, limit: u64) -> Option<u64> {
        let before = self.list.partition_point(|hole| hole.packets.start < limit);
        Some(self.list[before.checked_sub(1)?].packets.end.min(limit))
    }

    /// Makes those of `packets` due that are in no hole yet, and tells `opened` of them.
    pub(super) fn open(&mut self, packets: Range<u64>, mut opened: impl FnMut(Range<u64>)) {
        let (mut at, mut index) = (packets.start, self.index(packets.start));
        while at < packets.end {
            let next = self.list.get(index).map_or(u64::MAX..u64::MAX, |hole| hole.packets.clone());
            let fresh = at..next.start.min(packets.end);
            if !fresh.is_empty() {
                self.insert(index, Hole { packets: fresh.clone(), repair: None });
                opened(fresh);
                index = self.index(next.start);
            }
            (at, index) = (next.end, index + 1);
        }
    }

    /// Takes `packets` out of their holes. Returns whether there were any, and the newest repair
    /// that was among them.
    pub(super) fn close(&mut self, packets: Range<u64>) -> (bool, Option<Departure>) {
        let (places, mut newest) = (self.isolate(packets), None);
        let any = !places.is_empty();
        for hole in self.list.drain(places) {
            self.charge -= hole.charge();
            match hole.repair {
                Some(repair) => newest = newest.max(Some((repair.sent, hole.packets.end))),
                None => self.due -= hole.len(),
            }
        }
        (any, newest)
    }

    /// Notes that `packets` have been sent again. Only those that are in holes count.
    pub(super) fn repair(&mut self, packets: Range<u64>, cost: u32, now: Time) {
        for index in self.isolate(packets).rev() {
            self.change(index, Some(Repair { sent: now, cost }));
            self.join(index);
        }
    }

    /// Makes the repairs due again that left before one that has `arrived`, and tells `lost` of them.
    pub(super) fn overtake(&mut self, arrived: Departure, mut lost: impl FnMut(Range<u64>)) {
        for index in 0..self.list.len() {
            let Hole { packets, repair } = self.list[index].clone();
            if repair.is_some_and(|repair| (repair.sent, packets.start) < arrived) {
                self.change(index, None);
                lost(packets);
            }
        }
    }

    pub(super) fn write_off(&mut self) {
        self.list.iter_mut().flat_map(|hole| &mut hole.repair).for_each(|repair| repair.cost = 0);
        self.charge = 0;
    }

    /// The place of the first hole that ends after `seq`.
    fn index(&self, seq: u64) -> usize {
        self.list.partition_point(|hole| hole.packets.end <= seq)
    }

    fn around(&self, seq: u64) -> Option<&Hole> {
        self.list.get(self.index(seq)).filter(|hole| hole.packets.start <= seq)
    }

    /// Splits holes at both ends of `packets`, and returns the places of those between.
    fn isolate(&mut self, packets: Range<u64>) -> Range<usize> {
        if packets.is_empty() {
            return 0..0;
        }
        let [start, end] = [packets.start, packets.end].map(|seq| {
            let index = self.index(seq);
            let Some(hole) = self.list.get_mut(index).filter(|hole| hole.packets.start < seq)
            else {
                return index;
            };
            let below = Hole { packets: hole.packets.start..seq, repair: hole.repair };
            hole.packets.start = seq;
            self.list.insert(index, below);
            index + 1
        });
        start..end
    }

    fn insert(&mut self, index: usize, hole: Hole) {
        self.due += hole.len();
        self.list.insert(index, hole);
        self.join(index);
    }

    fn change(&mut self, index: usize, repair: Option<Repair>) {
        let hole = &mut self.list[index];
        let due = |hole: &Hole| if hole.repair.is_none() { hole.len() } else { 0 };
        (self.due, self.charge) = (self.due - due(hole), self.charge - hole.charge());
        hole.repair = repair;
        (self.due, self.charge) = (self.due + due(hole), self.charge + hole.charge());
    }

    /// Merges a hole into the one before it, if they touch and are alike.
    fn join(&mut self, index: usize) {
        let Hole { packets, repair } = self.list[index].clone();
        if let Some(before) = index.checked_sub(1).map(|before| &mut self.list[before])
            && (before.packets.end, before.repair) == (packets.start, repair)
        {
            before.packets.end = packets.end;
            self.list.remove(index);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn holes_agree_with_a_list_of_every_packet() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut holes, mut model) = (Holes::default(), [None::<Option<Repair>>; 40]);
        for time in (0..20_000).map(|step| Time(step / 3)) {
            let start = random.u64(..40);
            let packets = start..random.u64(start..=40.min(start + 12));
            let cells = &mut model[packets.start as usize..packets.end as usize];
            match random.u8(..4) {
                0 => {
                    let mut opened = 0;
                    holes.open(packets, |fresh| opened += fresh.count());
                    assert_eq!(opened, cells.iter().filter(|cell| cell.is_none()).count());
                    cells.iter_mut().for_each(|cell| _ = cell.get_or_insert(None));
                }
                1 => {
                    assert_eq!(holes.close(packets).0, cells.iter().any(Option::is_some));
                    cells.fill(None);
                }
                2 => {
                    holes.repair(packets, 3, time);
                    let repair = Some(Repair { sent: time, cost: 3 });
                    cells.iter_mut().flatten().for_each(|hole| *hole = repair);
                }
                _ => {
                    let arrived = Time(time.0.saturating_sub(2));
                    holes.overtake((arrived, 0), |_| ());
                    let repairs = model.iter_mut().flatten();
                    repairs.for_each(|hole| _ = hole.take_if(|repair| repair.sent < arrived));
                }
            }
            let due = (0..40).filter(|&seq| model[seq as usize] == Some(None));
            assert!(holes.due().flatten().eq(due));
            assert_eq!(holes.charge() as usize, 3 * model.iter().flatten().flatten().count());
        }
    }
}
