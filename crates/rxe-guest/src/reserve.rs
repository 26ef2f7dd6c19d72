//! An allocator that outlasts the C library's.
//!
//! A program may use up its memory and then go on to post, to be refused and to tear down. The few
//! small allocations of those come from here. New objects [are refused](crate::has_room) meanwhile,
//! so they do not drain it.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

/// It takes address space from the start, and memory only as it is used.
const RESERVE_LEN: usize = 2 << 20;
const UNIT: usize = 256;
const UNITS: usize = RESERVE_LEN / UNIT;

/// The system's allocator, and a reserve for when that has nothing left.
#[repr(C, align(256))]
pub struct WithReserve {
    bytes: UnsafeCell<MaybeUninit<[u8; RESERVE_LEN]>>,
    taken: [AtomicBool; UNITS],
}

// SAFETY: a unit of the bytes is reached only by whoever has taken it.
unsafe impl Sync for WithReserve {}

impl WithReserve {
    /// One whose reserve is whole.
    #[expect(clippy::new_without_default, reason = "it is too large for a stack")]
    pub const fn new() -> Self {
        let taken = [const { AtomicBool::new(false) }; UNITS];
        Self { bytes: UnsafeCell::new(MaybeUninit::uninit()), taken }
    }

    #[cold]
    fn draw(&self, layout: Layout) -> *mut u8 {
        let (wanted, mut first) = (layout.size().div_ceil(UNIT), 0);
        while let Some(run) =
            self.taken.get(first..first + wanted).filter(|_| layout.align() <= UNIT)
        {
            let got = run.iter().take_while(|unit| !unit.swap(true, Acquire)).count();
            if got == wanted {
                return self.bytes.get().cast::<u8>().wrapping_add(first * UNIT);
            }
            give_back(&run[..got]);
            first += got + 1;
        }
        ptr::null_mut()
    }

    /// The units of a block, if it is from the reserve.
    #[inline]
    fn units(&self, block: *mut u8, layout: Layout) -> Option<&[AtomicBool]> {
        let first = block.addr().wrapping_sub(self.bytes.get().addr()) / UNIT;
        self.taken.get(first..)?.get(..layout.size().div_ceil(UNIT))
    }
}

fn give_back(units: &[AtomicBool]) {
    units.iter().for_each(|unit| unit.store(false, Release));
}

// SAFETY: a block is the system's, or a run of units that nobody else has until it is freed.
unsafe impl GlobalAlloc for WithReserve {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the contract is the same.
        let block = unsafe { System.alloc(layout) };
        if block.is_null() { self.draw(layout) } else { block }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // Queues are allocated this way, and their callers can take no for an answer.
        const MOST: usize = 16 * UNIT;
        // SAFETY: the contract is the same, and a block from the reserve has that size.
        unsafe {
            let mut block = System.alloc_zeroed(layout);
            if block.is_null() && layout.size() <= MOST {
                block = self.draw(layout);
                if !block.is_null() {
                    block.write_bytes(0, layout.size());
                }
            }
            block
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        match self.units(block, layout) {
            Some(units) => give_back(units),
            // SAFETY: the block is the system's.
            None => unsafe { System.dealloc(block, layout) },
        }
    }

    unsafe fn realloc(&self, old: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the system gets only its own blocks, and the caller vouches for the sizes.
        unsafe {
            if self.units(old, layout).is_none() {
                let resized = System.realloc(old, layout, size);
                if !resized.is_null() {
                    return resized;
                }
            }
            let new = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
            if !new.is_null() {
                new.copy_from_nonoverlapping(old, size.min(layout.size()));
                self.dealloc(old, layout);
            }
            new
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reserve_gives_each_byte_once_and_can_be_used_again() {
        static RESERVE: WithReserve = WithReserve::new();
        let layout = Layout::from_size_align(RESERVE_LEN / 4 - 1, 8).unwrap();
        let blocks = [(); 4].map(|()| RESERVE.draw(layout));
        assert!(blocks.windows(2).all(|two| two[1].addr() >= two[0].addr() + layout.size()));
        assert!(!blocks[0].is_null() && RESERVE.draw(Layout::new::<u8>()).is_null());
        // SAFETY: each block is live, and has that layout.
        unsafe {
            RESERVE.dealloc(blocks[2], layout);
            assert_eq!(RESERVE.draw(layout), blocks[2]);
            blocks[1].write(7);
            let moved = RESERVE.realloc(blocks[1], layout, 1);
            assert_eq!((moved.read(), RESERVE.draw(layout)), (7, blocks[1]));
            RESERVE.dealloc(moved, Layout::from_size_align(1, 8).unwrap());
        }
    }
}
