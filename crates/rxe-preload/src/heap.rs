//! Reports the memory that `free` and `realloc` give back to the system, which the C library does
//! by calls that nobody can stand in for.
//!
//! A freed block that stays in the heap is not reported. An adapter reaches that too, and
//! registration caches count on it.

use std::ffi::{c_int, c_void};
use std::mem::{MaybeUninit, transmute};
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};

use crate::mappings::Regions;
use crate::observer::reals;
use crate::{Pointer, next};

type Free = unsafe extern "C" fn(Pointer);

reals! {
    realloc: unsafe extern "C" fn(Pointer, usize) -> Pointer;
    malloc_trim: unsafe extern "C" fn(usize) -> c_int;
}

unsafe extern "C" {
    /// The end of the main heap.
    safe static __curbrk: AtomicUsize;
}

static FREE: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());
/// Whether the blocks are glibc's. Other allocators call `munmap`, or keep their addresses.
static IS_GLIBC: AtomicBool = AtomicBool::new(false);

pub fn prepare() {
    let library = |function: Pointer| {
        let mut info = MaybeUninit::<libc::Dl_info>::uninit();
        // SAFETY: the call fills in the structure unless it fails.
        unsafe {
            (libc::dladdr(function, info.as_mut_ptr()) != 0).then(|| info.assume_init().dli_fbase)
        }
    };
    IS_GLIBC.store(library(find_free()) == library(libc::gnu_get_libc_version as Pointer), Relaxed);
}

/// `dlsym` frees the last error, and this may be a call from within `dlerror`, which is using that.
/// So `free` is found last, and does nothing until then.
#[cold]
fn find_free() -> Pointer {
    static SEEKING: AtomicBool = AtomicBool::new(false);
    if SEEKING.swap(true, Relaxed) {
        return FREE.load(Relaxed);
    }
    real::prepare();
    crate::mappings::prepare();
    next(&FREE, "free\0")
}

#[inline]
fn regions(block: Pointer) -> Option<Regions> {
    Regions::so_far().filter(|_| IS_GLIBC.load(Relaxed) && !block.is_null())
}

/// Where the mapping ends, if the block has one to itself.
///
/// # Safety
///
/// It must be a live block of glibc's, which has its size and flags in the word before it.
#[inline]
unsafe fn own_mapping_end(block: Pointer) -> Option<usize> {
    const IS_MAPPED: usize = 2;
    const FLAGS: usize = 7;
    // SAFETY: the caller's promise.
    let word = unsafe { block.cast::<usize>().sub(1).read_volatile() };
    (word & IS_MAPPED != 0).then(|| header(block).wrapping_add(word & !FLAGS))
}

fn header(block: Pointer) -> usize {
    block.addr() - 2 * size_of::<usize>()
}

#[inline]
fn noting_trim<T>(regions: Regions, call: impl FnOnce() -> T) -> T {
    let (before, result, after) = (__curbrk.load(Relaxed), call(), __curbrk.load(Relaxed));
    if after < before {
        regions.lose(after..before);
    }
    result
}

#[unsafe(no_mangle)]
unsafe extern "C" fn free(block: Pointer) {
    let known = FREE.load(Relaxed);
    let real = if known.is_null() { find_free() } else { known };
    // SAFETY: that is the function's type, and the block is the caller's to free.
    unsafe {
        let Some(real) = transmute::<Pointer, Option<Free>>(real) else { return };
        let Some(regions) = regions(block) else { return real(block) };
        if let Some(end) = own_mapping_end(block) {
            regions.lose_around(block.addr()..end);
        }
        noting_trim(regions, || real(block));
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn realloc(old: Pointer, size: usize) -> Pointer {
    if FREE.load(Relaxed).is_null() {
        find_free();
    }
    let Some(real) = real::realloc() else { return crate::missing() };
    // SAFETY: the arguments are the caller's own, and a block is looked at only while it is live.
    unsafe {
        let Some(regions) = regions(old) else { return real(old, size) };
        let (end, new) = (own_mapping_end(old), noting_trim(regions, || real(old, size)));
        match end {
            Some(end) if new == old => regions.lose(own_mapping_end(new).unwrap_or(end)..end),
            Some(end) if !new.is_null() || size == 0 => regions.lose_around(old.addr()..end),
            _ => {}
        }
        new
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn malloc_trim(pad: usize) -> c_int {
    let Some(real) = real::malloc_trim() else { return 0 };
    // SAFETY: the argument is the caller's own.
    let call = || unsafe { real(pad) };
    Regions::so_far().map_or_else(call, |regions| noting_trim(regions, call))
}
