//! Keeps our descriptors off 0, 1 and 2, which a program that has closed them may still print to,
//! or replace.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

fn is_stdio(descriptor: &impl AsFd) -> bool {
    descriptor.as_fd().as_raw_fd() <= libc::STDERR_FILENO
}

/// Repeats `open` until it gives a descriptor above standard error, and closes the others.
pub fn above_stdio<T: AsFd, E>(mut open: impl FnMut() -> Result<T, E>) -> Result<T, E> {
    let mut too_low = Vec::new();
    loop {
        match open()? {
            opened if is_stdio(&opened) => too_low.push(opened),
            opened => return Ok(opened),
        }
    }
}

/// Moves a descriptor above standard error, unless it is there.
pub fn lift(descriptor: OwnedFd) -> io::Result<OwnedFd> {
    // The standard library's copies start from 3.
    if is_stdio(&descriptor) { descriptor.try_clone() } else { Ok(descriptor) }
}
