//! Tells `rxe-check` what the program does, in a process under the test options of `rxe run`.
//!
//! In any other process each of these is a load and a branch.

pub mod limits;
pub mod work;

use std::io;

use rxe_check::{Call, checker};

use crate::error::{Error, Result};

/// Refuses a call that is planned to fail.
#[inline]
pub fn admit(call: &Call) -> Result {
    match checker().and_then(|checker| checker.planned_error(call)) {
        None => Ok(()),
        Some(errno) => Err(planned(errno)),
    }
}

#[cold]
fn planned(errno: i32) -> Error {
    Error::new(errno, format!("fails as --fail-call asks: {}", io::Error::from_raw_os_error(errno)))
}

/// Hears of an error of the library's own.
pub fn refused(error: &Error) {
    if let (Some(checker), libc::EBUSY, Some(reason)) = (checker(), error.errno, &error.reason) {
        checker.busy(reason);
    }
}
