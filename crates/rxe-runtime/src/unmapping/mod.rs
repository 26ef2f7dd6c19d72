//! Keeps the engine out of registered memory that the program has unmapped.
//!
//! A fault shows that only until something else is mapped there. So `rxe-preload` reports the calls
//! that give memory back, and each region that one touches gets a hole.
//!
//! Those reports come from inside allocators, perhaps under their locks. So nothing is allocated or
//! freed while the index is locked.

#![allow(unsafe_code)]

mod intervals;

use std::ops::Range;
use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicU64};
use std::sync::{Arc, Mutex};

use rxe_core::memory::Region;
use rxe_guest::signals::Calm;

use self::intervals::{Intervals, Key, Node};
use crate::birth::Birth;
use crate::device::Device;
use crate::{Uncancellable, lock};

/// How many regions have been watched. Each has its place in that count for a number.
pub static REGISTRATIONS: AtomicU64 = AtomicU64::new(0);

static INDEX: AtomicPtr<Index> = AtomicPtr::new(ptr::null_mut());

/// One process's regions. A forked child makes its own, because this one may be locked for good.
struct Index {
    /// A child's allocator may run before our fork handler has.
    process: u32,
    birth: Birth,
    regions: Mutex<Intervals<(Arc<Region>, Arc<Device>)>>,
}

impl Index {
    /// The index at `pointer`, if it is this process's.
    fn at(pointer: *mut Self) -> Option<&'static Self> {
        // SAFETY: it is null, or leads to an index that has been leaked.
        let index = unsafe { pointer.as_ref() }?;
        (index.process == std::process::id() && index.birth.check().is_ok()).then_some(index)
    }

    fn own() -> &'static Self {
        loop {
            let known = INDEX.load(Acquire);
            if let Some(index) = Self::at(known) {
                return index;
            }
            let (process, birth) = (std::process::id(), Birth::now());
            let new = Box::into_raw(Box::new(Self { process, birth, regions: Mutex::default() }));
            if INDEX.compare_exchange(known, new, AcqRel, Acquire).is_err() {
                // SAFETY: no other thread has seen it.
                drop(unsafe { Box::from_raw(new) });
            }
        }
    }
}

/// A region's place in the index, until this is dropped.
pub(crate) struct Watch(&'static Index, Key);

impl Watch {
    pub(crate) fn new(region: &Arc<Region>, device: &Arc<Device>) -> Self {
        let (index, _calm) = (Index::own(), Calm::begin());
        let (range, number) = (region.addresses(), REGISTRATIONS.fetch_add(1, SeqCst));
        let node = Node::new(range.clone(), number, (Arc::clone(region), Arc::clone(device)));
        lock(&index.regions).insert(node);
        Self(index, (range.start, number))
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        if self.0.birth.check().is_ok() {
            let _calm = Calm::begin();
            let node = lock(&self.0.regions).remove(self.1);
            drop(node);
        }
    }
}

/// Says that `range` is, or is about to be, no longer the memory that the first so many
/// `registrations` found there. Once this returns, the engine does not touch it for them.
pub fn unmapped(range: Range<usize>, registrations: u64) {
    let calm = Calm::begin();
    // What the engine itself gives back was never registered, and it may be holding any lock.
    let is_news = !calm.is_nested() && !range.is_empty();
    let Some(index) = is_news.then(|| Index::at(INDEX.load(Acquire))).flatten() else { return };
    let (regions, mut any) = (lock(&index.regions), false);
    regions.overlapping(&range, &mut |number, (region, _)| {
        any |= number < registrations && region.lose(range.clone());
    });
    if any {
        let (_guard, mut last) = (Uncancellable::begin(), ptr::null());
        regions.overlapping(&range, &mut |_, (_, device)| {
            if std::mem::replace(&mut last, Arc::as_ptr(device)) != Arc::as_ptr(device) {
                device.drivers().for_each(|driver| driver.outwait_pass());
            }
        });
    }
}
