//! What the engine needs to live in someone else's process.
//!
//! An adapter takes no thread, descriptor, signal or allocation from a program. The engine takes
//! all four, and takes each through here, in a way that the program need not know about.
//!
//! This crate is internal to rxe; applications use `rxe-verbs`.

// Nearly all of it is dealings with the C library.
#![allow(unsafe_code)]

pub mod sanitizers;
pub mod signals;
pub mod stderr;

mod descriptors;
mod memo;
mod reserve;
mod room;
mod threads;

pub use descriptors::{above_stdio, lift};
pub use memo::Memo;
pub use reserve::WithReserve;
pub use room::{has_room, has_room_for_local};
pub use threads::{Thread, spawn_thread};

use std::ffi::{CStr, c_void};

/// The address of a symbol that the process may or may not have, or null.
pub fn find(name: &CStr) -> *mut c_void {
    // SAFETY: the name is a C string.
    let address = unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) };
    if address.is_null() {
        // The program must not take our error for its own. The second call frees the message.
        // SAFETY: the call has no arguments, and its result is not used.
        (0..2).for_each(|_| _ = unsafe { libc::dlerror() });
    }
    address
}
