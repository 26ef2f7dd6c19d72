//! Reports the calls by which a program means to replace its standard error. A file that only
//! happens to get the number is not that.

use std::ffi::{c_char, c_int};

pub use self::real::prepare;
use crate::observer::{observer, reals};
use crate::{Pointer, missing, redirect};

reals! {
    dup2: unsafe extern "C" fn(c_int, c_int) -> c_int;
    dup3: unsafe extern "C" fn(c_int, c_int, c_int) -> c_int;
    freopen | freopen64: unsafe extern "C-unwind" fn(*const c_char, *const c_char, Pointer) -> Pointer;
}

fn report(descriptor: c_int) -> c_int {
    observer().filter(|_| descriptor == libc::STDERR_FILENO).inspect(|to| (to.redirected)());
    descriptor
}

#[unsafe(no_mangle)]
unsafe extern "C" fn dup2(old: c_int, new: c_int) -> c_int {
    // SAFETY: the arguments are the caller's own.
    report(real::dup2().map_or_else(missing, |real| unsafe { real(old, new) }))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn dup3(old: c_int, new: c_int, flags: c_int) -> c_int {
    // SAFETY: the arguments are the caller's own.
    report(real::dup3().map_or_else(missing, |real| unsafe { real(old, new, flags) }))
}

macro_rules! freopen {
    ($($name:ident),*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name(
            path: *const c_char, mode: *const c_char, stream: Pointer,
        ) -> Pointer {
            let Some(real) = real::$name() else { return missing() };
            // SAFETY: the arguments are the caller's own, and the result is null or an open stream.
            unsafe {
                let writes = || redirect::mode_writes(mode);
                let stream = redirect::with(path, writes, |path| real(path, mode, stream));
                if !stream.is_null() {
                    report(libc::fileno(stream.cast()));
                }
                stream
            }
        }
    )*};
}
freopen!(freopen, freopen64);
