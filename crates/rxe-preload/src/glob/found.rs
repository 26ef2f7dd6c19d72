//! The structure that `glob` fills in.

use std::ffi::{c_char, c_int};

use crate::Pointer;

/// Every form of `glob_t`.
#[repr(C)]
pub struct Found {
    pub count: usize,
    pub paths: *mut *mut c_char,
    pub skipped: usize,
    flags: c_int,
    closedir: Pointer,
    pub readdir: Pointer,
    opendir: Pointer,
    pub lstat: Pointer,
    pub stat: Pointer,
}
