//! The objects that were destroyed last.

use std::any::Any;
use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::sync::Mutex;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::locked;

/// How many are remembered.
const GRAVES: usize = 1 << 14;
const MARKS: usize = 4 * GRAVES;

pub(super) struct Graveyard {
    /// How many graves have each hash. Every call asks about its objects, and few need the lock.
    marks: Box<[AtomicU32]>,
    graves: Mutex<Graves>,
}

#[derive(Default)]
struct Graves {
    kinds: FxHashMap<usize, &'static str>,
    /// Oldest first.
    remains: VecDeque<(usize, Box<dyn Any + Send>)>,
}

impl Default for Graveyard {
    fn default() -> Self {
        Self { marks: (0..MARKS).map(|_| AtomicU32::new(0)).collect(), graves: Mutex::default() }
    }
}

impl Graveyard {
    fn mark(&self, address: usize) -> &AtomicU32 {
        &self.marks[FxBuildHasher.hash_one(address) as usize % MARKS]
    }

    pub fn bury(&self, address: usize, kind: &'static str, remains: Box<dyn Any + Send>) {
        let oldest = locked(&self.graves, |graves| {
            if graves.kinds.insert(address, kind).is_none() {
                self.mark(address).fetch_add(1, Relaxed);
            }
            graves.remains.push_back((address, remains));
            (graves.remains.len() > GRAVES).then(|| graves.remains.pop_front())?
        });
        oldest.inspect(|&(address, _)| self.raise(address));
    }

    /// Forgets that there is a grave at `address`.
    pub fn raise(&self, address: usize) {
        if locked(&self.graves, |graves| graves.kinds.remove(&address)).is_some() {
            self.mark(address).fetch_sub(1, Relaxed);
        }
    }

    pub fn kind_at(&self, address: usize) -> Option<&'static str> {
        let is_marked = self.mark(address).load(Relaxed) != 0;
        is_marked.then(|| locked(&self.graves, |graves| graves.kinds.get(&address).copied()))?
    }
}

#[test]
fn the_oldest_grave_makes_room_and_gives_its_memory_back() {
    let (graveyard, memory) = (Graveyard::default(), std::sync::Arc::new(()));
    graveyard.bury(0, "first", Box::new(memory.clone()));
    (1..GRAVES).for_each(|address| graveyard.bury(address, "later", Box::new(())));
    assert_eq!(graveyard.kind_at(0), Some("first"));
    graveyard.bury(GRAVES, "later", Box::new(()));
    assert_eq!([0, 1].map(|address| graveyard.kind_at(address)), [None, Some("later")]);
    assert_eq!(std::sync::Arc::strong_count(&memory), 1);
}
