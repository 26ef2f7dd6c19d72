//! The preload library: it stands in for the C library's calls on [`paths`], for its [`waits`],
//! and for `dlopen`.
//!
//! It is apart from the verbs library so that linking to verbs never overrides the C library.

// Every function here stands in for one of the C library's.
#![allow(unsafe_code)]

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64", target_arch = "arm"))]
mod loading;
mod paths;
mod redirect;
mod waits;

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

type Pointer = *mut c_void;

/// The next definition of `name`, which ends in a NUL, or null if there is none.
fn next(cache: &AtomicPtr<c_void>, name: &str) -> Pointer {
    if cache.load(Relaxed).is_null() {
        // SAFETY: `name` is a C string.
        cache.store(unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr().cast()) }, Relaxed);
    }
    cache.load(Relaxed)
}

/// The result of calling a function that this C library does not have.
fn missing<T: Failure>() -> T {
    // SAFETY: the C library gives each thread a valid `errno` of its own.
    unsafe { *libc::__errno_location() = libc::ENOSYS };
    T::FAILURE
}

trait Failure {
    const FAILURE: Self;
}

impl Failure for c_int {
    const FAILURE: Self = -1;
}

impl Failure for isize {
    const FAILURE: Self = -1;
}

impl Failure for Pointer {
    const FAILURE: Self = std::ptr::null_mut();
}
