//! Asks for memory beforehand, because a failed allocation in Rust aborts the process.

use std::cell::Cell;
use std::hint::black_box;
use std::ptr;
use std::thread::LocalKey;

/// From about here `malloc` maps a block, and freeing one would change how it treats later ones.
const MAPPED: usize = 64 << 10;

/// Whether the process could allocate `bytes` more just now.
pub fn has_room(bytes: usize) -> bool {
    // SAFETY: the block is new, and is given back at once.
    let can_allocate = || unsafe {
        let block = black_box(libc::malloc(bytes));
        libc::free(block);
        !block.is_null()
    };
    bytes >= MAPPED && can_map(bytes) || can_allocate()
}

pub(crate) fn can_map(bytes: usize) -> bool {
    let (rights, kind) = (libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: the mapping is new, and is given back at once.
    unsafe {
        let block = libc::mmap(ptr::null_mut(), bytes, rights, kind, -1, 0);
        block != libc::MAP_FAILED && libc::munmap(block, bytes) == 0
    }
}

/// Whether this thread may use a thread-local value that has a destructor. The C library allocates
/// at the first use of each, and aborts if it cannot. `used` belongs to the value.
#[inline]
pub fn has_room_for_local(used: &'static LocalKey<Cell<bool>>) -> bool {
    used.get() || has_room(4 << 10) && !used.replace(true)
}
