//! The three ways in which a C call reports failure, each behind a panic barrier.
//!
//! All of them set `errno`, and give the error's reason, if it has one, on stderr.

use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::error::{Error, Result};
use crate::explain::explain;

/// For a call that returns zero, or the value of `errno`.
#[inline]
pub fn errno(name: &str, body: impl FnOnce() -> Result) -> c_int {
    run(name, body).err().unwrap_or(0)
}

/// For a call that returns a count or zero, or -1.
#[inline]
pub fn minus_one(name: &str, body: impl FnOnce() -> Result<c_int>) -> c_int {
    run(name, body).unwrap_or(-1)
}

/// For a call that returns a handle or pointer, or null: the type's default.
#[inline]
pub fn null<T: Default>(name: &str, body: impl FnOnce() -> Result<T>) -> T {
    run(name, body).unwrap_or_default()
}

/// For a call with a convention of its own. The error is the value of `errno`.
#[inline]
pub fn run<T>(name: &str, body: impl FnOnce() -> Result<T>) -> std::result::Result<T, c_int> {
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(error)) => Err(fail(name, error)),
        Err(_) => {
            Err(fail(name, Error::new(libc::EIO, "failed on a bug in rxe; please report it")))
        }
    }
}

#[cold]
fn fail(name: &str, Error { errno, reason }: Error) -> c_int {
    if let Some(reason) = reason {
        explain(format_args!("{name}: {reason}"));
    }
    set_errno(errno);
    errno
}

pub fn set_errno(errno: c_int) {
    // SAFETY: the C library gives each thread a valid `errno` of its own.
    unsafe { *libc::__errno_location() = errno };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_an_error_in_each_convention() {
        assert_eq!(errno("call", || panic!("bug")), libc::EIO);
        assert_eq!(minus_one("call", || panic!("bug")), -1);
        set_errno(0);
        assert!(null::<*mut u8>("call", || panic!("bug")).is_null());
        assert_eq!(std::io::Error::last_os_error().raw_os_error(), Some(libc::EIO));
    }
}
