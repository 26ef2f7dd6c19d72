//! Lets the verbs library stay in front of the signal handlers that the program installs, unseen.

use std::ffi::c_int;

use libc::{SIG_ERR, sighandler_t};

pub use self::real::prepare;
use crate::missing;
use crate::observer::{observer, reals};

reals! {
    sigaction: unsafe extern "C" fn(c_int, *const libc::sigaction, *mut libc::sigaction) -> c_int;
    signal | bsd_signal | sysv_signal | __sysv_signal | sigset:
        unsafe extern "C" fn(c_int, sighandler_t) -> sighandler_t;
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sigaction(
    signal: c_int,
    new: *const libc::sigaction,
    old: *mut libc::sigaction,
) -> c_int {
    // SAFETY: the arguments are the caller's own.
    let result = real::sigaction().map_or_else(missing, |real| unsafe { real(signal, new, old) });
    if let Some(observer) = observer().filter(|_| result == 0) {
        // SAFETY: the call has filled in `old`, unless that is null.
        let (handler, flags) = match unsafe { old.as_mut() } {
            Some(old) => (&mut old.sa_sigaction, &mut old.sa_flags),
            None => (&mut 0, &mut 0),
        };
        (observer.acted)(signal, handler, flags, !new.is_null());
    }
    result
}

macro_rules! signal {
    ($($name:ident),*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(signal: c_int, handler: sighandler_t) -> sighandler_t {
            // SAFETY: the arguments are the caller's own.
            let mut old = real::$name().map_or(SIG_ERR, |real| unsafe { real(signal, handler) });
            if let Some(observer) = observer().filter(|_| old != SIG_ERR) {
                (observer.acted)(signal, &mut old, &mut 0, true);
            }
            old
        }
    )*};
}
signal!(signal, bsd_signal, sysv_signal, __sysv_signal, sigset);
