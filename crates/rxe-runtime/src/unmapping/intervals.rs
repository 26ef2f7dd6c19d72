//! Ranges of addresses, which may overlap, in a tree that never allocates or frees.
//!
//! It is a treap by start, in which each node knows the highest end below it.

use std::cmp::Ordering;
use std::ops::Range;

/// A range's start, and a number that no other range has.
pub(super) type Key = (usize, u64);

pub(super) struct Intervals<T>(Option<Box<Node<T>>>);

pub(super) struct Node<T> {
    key: Key,
    end: usize,
    highest_end: usize,
    value: T,
    lower: Intervals<T>,
    higher: Intervals<T>,
}

impl<T> Node<T> {
    pub(super) fn new(range: Range<usize>, number: u64, value: T) -> Box<Self> {
        let (key, end, [lower, higher]) = ((range.start, number), range.end, Default::default());
        Box::new(Self { key, end, highest_end: end, value, lower, higher })
    }

    /// The number, well mixed, so that the tree is shallow in whatever order ranges come.
    fn priority(&self) -> u64 {
        let mix = |bits: u64| (bits ^ bits >> 31).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        mix(mix(self.key.1))
    }

    fn refresh(&mut self) {
        let ends = [&self.lower, &self.higher].map(|side| side.0.as_ref().map(|n| n.highest_end));
        self.highest_end = ends.into_iter().flatten().fold(self.end, usize::max);
    }

    fn into_tree(mut self: Box<Self>) -> Intervals<T> {
        self.refresh();
        Intervals(Some(self))
    }
}

impl<T> Default for Intervals<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T> Intervals<T> {
    pub(super) fn insert(&mut self, node: Box<Node<T>>) {
        let (lower, higher) = self.take().split(node.key);
        *self = lower.join(node.into_tree()).join(higher);
    }

    pub(super) fn remove(&mut self, key: Key) -> Option<Box<Node<T>>> {
        let node = self.0.as_mut()?;
        let removed = match key.cmp(&node.key) {
            Ordering::Less => node.lower.remove(key),
            Ordering::Greater => node.higher.remove(key),
            Ordering::Equal => {
                let rest = node.lower.take().join(node.higher.take());
                return std::mem::replace(self, rest).0;
            }
        };
        node.refresh();
        removed
    }

    /// Visits the number and the value of each range that overlaps `range`.
    pub(super) fn overlapping(&self, range: &Range<usize>, visit: &mut impl FnMut(u64, &T)) {
        let Some(node) = self.0.as_ref().filter(|node| node.highest_end > range.start) else {
            return;
        };
        node.lower.overlapping(range, visit);
        if node.key.0 < range.end {
            if node.end > range.start {
                visit(node.key.1, &node.value);
            }
            node.higher.overlapping(range, visit);
        }
    }

    fn take(&mut self) -> Self {
        std::mem::take(self)
    }

    /// Those below `key`, and the others.
    fn split(self, key: Key) -> (Self, Self) {
        let Some(mut node) = self.0 else { return Default::default() };
        let rest;
        if node.key < key {
            (node.higher, rest) = node.higher.take().split(key);
            (node.into_tree(), rest)
        } else {
            (rest, node.lower) = node.lower.take().split(key);
            (rest, node.into_tree())
        }
    }

    fn join(self, higher: Self) -> Self {
        match (self.0, higher.0) {
            (Some(mut low), Some(high)) if low.priority() > high.priority() => {
                low.higher = low.higher.take().join(Self(Some(high)));
                low.into_tree()
            }
            (low, Some(mut high)) if low.is_some() => {
                high.lower = Self(low).join(high.lower.take());
                high.into_tree()
            }
            (low, high) => Self(low.or(high)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn depth<T>(tree: &Intervals<T>) -> usize {
        tree.0.as_ref().map_or(0, |node| 1 + depth(&node.lower).max(depth(&node.higher)))
    }

    #[test]
    fn it_finds_what_a_search_of_every_range_does() {
        let range =
            |n: u64| (n * 7919 % 1000) as usize..(n * 7919 % 1000 + 1 + n * n % 97) as usize;
        let mut tree = Intervals::default();
        (0..600).for_each(|n| tree.insert(Node::new(range(n), n, ())));
        (0..600).step_by(3).for_each(|n| assert!(tree.remove((range(n).start, n)).is_some()));
        assert!(tree.remove((range(3).start, 3)).is_none());
        for asked in (600..900).map(range) {
            let mut found = Vec::new();
            tree.overlapping(&asked, &mut |n, ()| found.push(n));
            found.sort_unstable();
            let overlaps = |n: &u64| range(*n).start < asked.end && asked.start < range(*n).end;
            assert_eq!(found, Vec::from_iter((0..600).filter(|n| n % 3 != 0).filter(overlaps)));
        }
    }

    #[test]
    fn ranges_in_order_make_a_shallow_tree() {
        let mut tree = Intervals::default();
        (0..20_000).for_each(|n| tree.insert(Node::new(n..n + 1, n as u64, ())));
        assert!(depth(&tree) < 50, "{}", depth(&tree));
    }
}
