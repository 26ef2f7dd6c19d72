//! The preload library: it stands in for the C library's calls on [`paths`], for its [`waits`],
//! and for `dlopen`.
//!
//! It also tells an [`observer`] of the calls that unmap memory, install signal handlers or replace
//! standard error.
//!
//! It is apart from the verbs library so that linking to verbs never overrides the C library.

// Every function here stands in for one of the C library's.
#![allow(unsafe_code)]

/// The C library's function of that name and type, or else returns from the caller.
macro_rules! real {
    ($name:ident: $type:ty) => {{
        use std::sync::atomic::AtomicPtr;
        static REAL: AtomicPtr<std::ffi::c_void> = AtomicPtr::new(std::ptr::null_mut());
        let real = $crate::next(&REAL, concat!(stringify!($name), "\0"));
        // SAFETY: that is the function's type.
        match unsafe { std::mem::transmute::<$crate::Pointer, Option<$type>>(real) } {
            Some(real) => real,
            None => return $crate::missing(),
        }
    }};
}

mod detour;
mod glob;
mod handlers;
mod heap;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64", target_arch = "arm"))]
mod loading;
mod mappings;
mod netlink;
mod observer;
mod paths;
mod redirect;
mod sanitizers;
mod sharing;
mod stderr;
mod waits;

use std::ffi::{CStr, c_int, c_void};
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

/// A function that the verbs library has for us, if that is loaded.
///
/// # Safety
///
/// `F` must be the function's type.
unsafe fn from_verbs<F>(name: &CStr) -> Option<F> {
    // SAFETY: `name` is a C string, and the caller's promise makes `F` a pointer.
    unsafe {
        let function = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
        (!function.is_null()).then(|| std::mem::transmute_copy(&function))
    }
}

/// The result of calling a function that this C library does not have.
fn missing<T: Failure>() -> T {
    fail(libc::ENOSYS)
}

fn fail<T: Failure>(errno: c_int) -> T {
    // SAFETY: the C library gives each thread a valid `errno` of its own.
    unsafe { *libc::__errno_location() = errno };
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
