//! The verbs library's ear for what the program does to its process.

use std::ffi::c_int;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicU64};

use libc::sighandler_t;

/// What the verbs library offers. `rxe-abi` declares the same. The functions leave `errno` alone.
#[repr(C)]
pub struct Observer {
    /// How many regions the process has registered so far.
    pub registrations: &'static AtomicU64,
    /// These addresses no longer hold the memory that so many registrations found there.
    pub unmapped: extern "C" fn(start: usize, end: usize, registrations: u64),
    /// A call has reported a signal's former handler and flags, and has perhaps changed them.
    pub acted: extern "C" fn(signal: c_int, &mut sighandler_t, &mut c_int, changed: bool),
    /// The program has put another file in the place of standard error.
    pub redirected: extern "C" fn(),
}

static OBSERVER: AtomicPtr<Observer> = AtomicPtr::new(ptr::null_mut());

pub fn install(observer: &'static Observer) {
    OBSERVER.store(ptr::from_ref(observer).cast_mut(), Relaxed);
}

#[inline]
pub fn observer() -> Option<&'static Observer> {
    // SAFETY: it is null, or points to a constant.
    unsafe { OBSERVER.load(Relaxed).as_ref() }
}

/// Declares the C library's functions in a module `real`, where each gives the next definition.
///
/// `prepare` finds them all, because `dlsym` is not safe in an allocator, in a signal handler, or
/// on a thread that a plug-in's constructor is waiting for.
macro_rules! reals {
    ($($($name:ident)|+: $type:ty;)*) => {
        mod real {
            use super::*;
            $($(
                #[inline]
                pub fn $name() -> Option<$type> {
                    use std::sync::atomic::AtomicPtr;
                    static REAL: AtomicPtr<std::ffi::c_void> = AtomicPtr::new(std::ptr::null_mut());
                    let real = $crate::next(&REAL, concat!(stringify!($name), "\0"));
                    // SAFETY: that is the function's type.
                    unsafe { std::mem::transmute::<$crate::Pointer, Option<$type>>(real) }
                }
            )+)*

            pub fn prepare() {
                $($($name();)+)*
            }
        }
    };
}
pub(crate) use reals;
